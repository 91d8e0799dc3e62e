"""Names that a release had, forwarded to where their code lives now. New code uses none of them.

Targets are looked up by name when they are used, since some lie in the builder scripts above this package.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from .errors import Reject, past_limit


def forward_decoders(processors: ModuleType) -> None:
    """They were modules of `shardsmith.processors`. This runs when that is imported."""
    for old, new in {
        "audio_decoding": "audio",
        "image_decoding": "images",
        "video_decoding": "video",
    }.items():
        sys.modules[f"{processors.__name__}.{old}"] = module = import_module(f"shardsmith.media.{new}")
        setattr(processors, old, module)


def _call(target: str, *arguments: Any) -> Any:
    return resolve_name(f"shardsmith.{target}")(*arguments)


class _Static:
    """A static method that is its target, and so has the target's signature."""

    def __init__(self, target: str) -> None:
        self._target = target

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return resolve_name(f"shardsmith.{self._target}")


class ReleasedMethods:
    """A base of `Builder`."""

    has_json = _Static("builders.sharegpt.files:has_json")
    json_text = _Static("corpus:json_text")
    list_folder = _Static("corpus:list_folder")
    load_member = _Static("corpus:load_member")
    read_audio_lists = _Static("builders.speech_table.lists:AudioLists")
    read_class_tree = _Static("builders.image_folder.image_folder:ClassTree")
    read_hf_dataset = _Static("builders.hf_dataset.stock:StockDataset")
    read_people = _Static("builders.people.people:read_people")
    segment = _Static("media:segment")
    tar_suffixes = _Static("corpus:tar_suffixes")

    def download_media(self, rows: Iterable[Any]) -> Any:
        return _call("corpus:download_media", rows)

    def find_json(self: Any, pattern: str) -> Any:
        return _call("builders.sharegpt.files:find_json", self.source, pattern)

    def find_tars(self: Any) -> Any:
        return _call("corpus:tars_by_split", self.source)

    def group_by_split(self: Any, places: Iterable[Path]) -> Any:
        return _call("corpus:group_by_split", places, self.source)

    def list_tar(self: Any, tar: Any) -> Any:
        media = tar if hasattr(tar, "stamp") else _call("record:Media.at", str(tar), self.label(tar))
        return _call("corpus:list_tar", media)

    def read_captions(self: Any, path: Path, tokenizer: str | None = None) -> Any:
        return _call("builders.video_features:Captions", path, self.encoding, tokenizer)

    def read_json_members(self: Any, path: Path) -> Iterator[tuple[str, Any]]:
        for name, value in _call("corpus:read_json_members", path, self.label(path), self.encoding):
            if isinstance(value, Reject):
                raise past_limit(value)
            yield name, value

    def tar_samples(self: Any, tars: Sequence[Path]) -> Any:
        return _call("corpus:tar_samples", tars, self.source)
