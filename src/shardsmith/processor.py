"""The base class of processors."""

from typing import Any, ClassVar

from datasets import Features

from .record import Media, Record


class Processor:
    """Turns one record into one sample, or raises `Reject` or `Filtered`.

    The same record and options must give the same sample. This base class is `--processor none`: it keeps
    every column, and stores media files as they are.
    """

    version: ClassVar[int] = 1
    """Raise it when samples change for a reason outside the processor's own file."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """Installed distributions whose versions shape the samples."""

    def prepare(self) -> None:
        """Check the options and load what `process` needs. It runs once; workers get a pickled copy."""

    def fingerprint(self) -> str:
        """Text that changes with any other input of the samples, such as a model's files."""
        return ""

    def features(self, columns: Features) -> Features:
        """The columns of a sample, given the builder's. The engine adds `key`."""
        return columns

    def process(self, record: Record) -> dict[str, Any]:
        return {name: _embed_media(value) for name, value in record.fields.items()}

    def estimate_bytes(self, record: Record) -> int:
        """About how large the sample is once compressed, judged without opening media. It sizes shards."""
        return _size(dict(record.fields))

    def padded_columns(self) -> dict[str, dict[str, Any]]:
        """Arrays that `read` restores from a compact form: see `manifest.Manifest.padded`."""
        return {}


def _embed_media(value: Any) -> Any:
    if isinstance(value, Media):
        return value.stored(value.read())
    if isinstance(value, list | tuple):
        return [_embed_media(item) for item in value]
    if isinstance(value, dict):
        return {name: _embed_media(item) for name, item in value.items()}
    return value


def _size(value: Any) -> int:
    if isinstance(value, Media):
        return value.size
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list | tuple | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 8
