"""What a builder lists: cheap records that point at media without opening it."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar

from .errors import Reject, ShardsmithError
from .limits import current_limits
from .options import using
from .storage.files import slashed
from .storage.paths import fetch, is_url, location, public_name
from .storage.stamps import local_stamp, remote_entry

# By identity, since not every kind of Media is hashable. An entry goes when its Media does.
Reads = dict[int, tuple[object, bytes]]
_reads: ContextVar[Reads] = ContextVar("media_reads")


def watching_reads(reads: Reads) -> AbstractContextManager[Reads]:
    """Within this, what a `Media` has read is kept in `reads`."""
    return using(_reads, reads)


def content_read(media: "Media") -> bytes | None:
    """Spares a second read of what a step has read."""
    return _reads.get({}).get(id(media), (None, None))[1]


def _watched(read: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    @wraps(read)
    def read_and_note(media: Any) -> bytes:
        content, reads, name = read(media), _reads.get({}), id(media)
        reads[name] = weakref.ref(media, lambda _: reads.pop(name, None)), content
        return content

    return read_and_note


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Media:
    """A media file, as it was when the corpus was listed. `Builder.find_media` makes these."""

    path: str
    name: str
    """What messages call it."""
    size: int = 0
    stamp: tuple[int, int] | None = None
    """Its modification and change times, or None if there is no such file."""
    is_decoded: ClassVar[bool] = False
    """Whether an earlier step handed it on as samples or pixels, which `read` would have to encode."""

    def __init_subclass__(cls) -> None:
        # A dataclass with slots is made twice, the second time from the first one's methods.
        if (read := vars(cls).get("read")) and not hasattr(read, "__wrapped__"):
            cls.read = _watched(read)  # type: ignore[method-assign]

    @classmethod
    def at(cls, path: str, name: str) -> "Media":
        if not is_url(path := slashed(path)):
            return cls(path, name, *local_stamp(path))
        entry = remote_entry(path)
        return cls(entry.path, name, entry.size, entry.stamp) if entry and entry.stamp else cls(path, name)

    @property
    def found(self) -> bool:
        return self.stamp is not None

    @property
    def local_path(self) -> str | None:
        """A file that holds just these bytes, for a reader that seeks. If None, call `read`."""
        # `read` is what rejects a missing, empty or forbidden file.
        return self.path if self.size and os.access(self.path, os.R_OK) else None

    @_watched
    def read(self) -> bytes:
        """The file's bytes. A missing, empty or forbidden file rejects the row; a failing disk does not."""
        if not self.found:
            raise Reject("missing_media", f"{self.name} does not exist")
        current_limits().check("max_record_bytes", self.size, self.name)
        if not (content := self._read_content()):
            raise Reject("empty_media", f"{self.name} is empty")
        return content

    def _read_content(self) -> bytes:
        try:
            if is_url(self.path):
                return fetch(self.path)
            with open(self.path, "rb", buffering=0) as file:
                return file.read()
        except FileNotFoundError:
            # Without its folder, it is more likely that a disk was unmounted than that one file was removed.
            if not location(self.path).parent.is_dir():
                raise ShardsmithError(
                    f"{public_name(self.path)} is gone with its folder since the corpus was listed. "
                    "Put it back, and run the same command again to continue."
                ) from None
            raise Reject("missing_media", f"{self.name} does not exist") from None
        except PermissionError:
            raise Reject("unreadable_media", f"{self.name} cannot be read: permission denied") from None

    def stored(self, content: bytes) -> dict[str, Any]:
        """`content` under this file's name, as `datasets` stores audio and images."""
        name = os.path.basename(self.path).encode(errors="replace").decode()
        return {"bytes": content, "path": name}


@dataclass(frozen=True, slots=True)
class Window:
    """What is said in a record that the engine has joined from cues or clips: see `WindowRules`."""

    cues: Sequence[tuple[float, float, str]]
    """The start, end and text of each, in seconds of the window. None overlap. Without speech it is empty."""
    is_timed: bool = False
    next_start: float | None = None
    """Of a cue that the window's end cuts off."""
    previous_text: str = ""


@dataclass(frozen=True, slots=True)
class Record:
    """One row of a corpus."""

    key: str
    """Its name in the corpus. The engine makes it unique within the split, and safe as a file name."""
    fields: Mapping[str, Any]
    """A value for each of the builder's columns: what JSON holds, with `Media` at any depth."""
    source: str = ""
    """Where it is written down, such as `hi/train.tsv line 812`."""
    speaker: str = ""
    """Who speaks in it, if the corpus says. It is no column: the report finds leaks between splits by it."""
    cells: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """The row as the corpus has it, so that `--where` and `--group-by` can name columns that are not kept."""
    window: Window | None = field(default=None, compare=False, repr=False)
    """For a processor that has `window_rules`."""
