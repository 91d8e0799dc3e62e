"""What becomes of the media in a step's result: the next step gets `Media`, and a shard gets bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from datasets import ClassLabel, Features, Value

from ..corpus.finder import InlineMedia
from ..media.decoded import as_media
from ..processor import embed_media
from ..record import Media
from ..storage.columns import LIST_FEATURES, MEDIA_FEATURES, leaves_of


@dataclass(frozen=True, slots=True)
class _Read(InlineMedia):
    """A file that an earlier step has read. `path` is its name."""

    @property
    def local_path(self) -> None:
        return None

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": self.path or None}


def media_columns(features: Features) -> list[str]:
    return [name for name, feature in features.items() if any(map(_may_be_media, leaves_of(feature)))]


def for_next_step(value: Any, feature: Any) -> Any:
    return _map_leaves(_as_read, value, feature)


def for_shard(value: Any, feature: Any) -> Any:
    return _map_leaves(_as_stored, value, feature)


def _may_be_media(leaf: Any) -> bool:
    return leaf.dtype.endswith("binary") if isinstance(leaf, Value) else not isinstance(leaf, ClassLabel)


def _map_leaves(function: Callable[[Any, Any], Any], value: Any, feature: Any) -> Any:
    if isinstance(feature, LIST_FEATURES) and isinstance(value, list | tuple):
        return [_map_leaves(function, item, feature.feature) for item in value]
    if isinstance(feature, dict) and isinstance(value, dict):
        return {name: _map_leaves(function, item, feature.get(name)) for name, item in value.items()}
    return function(value, feature)


def _as_read(value: Any, feature: Any) -> Any:
    stored = {"bytes": value} if isinstance(value, bytes) else value
    if not (isinstance(feature, MEDIA_FEATURES) and isinstance(stored, dict) and stored.get("bytes")):
        return value
    name = stored.get("path") or ""
    return _Read(name, name or "the earlier step's file", len(stored["bytes"]), (0, 0), stored["bytes"])


def _as_stored(value: Any, feature: Any) -> Any:
    if isinstance(feature, MEDIA_FEATURES) and not (isinstance(value, dict) and value.get("bytes")):
        value = as_media(value)
    return embed_media(value, feature) if isinstance(value, Media) else value
