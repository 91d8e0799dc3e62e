"""Media that a row names by an http(s) address, before and after it is downloaded."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from xxhash import xxh3_64_intdigest

from ..errors import Reject
from ..media import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from ..record import Media

_WEB_URL = re.compile(r"\s*(https?://)(?:[^/?#]*@)?([^?#]*)", re.IGNORECASE)
# They only size shards.
_USUAL_BYTES = {VIDEO_SUFFIXES: 5_000_000, AUDIO_SUFFIXES: 200_000}
_USUAL_PHOTO_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class RemoteMedia(Media):
    """An address that has not been downloaded. `path` is the address, and `size` a guess."""

    @classmethod
    def named_by(cls, reference: str) -> "RemoteMedia | None":
        if not (url := _WEB_URL.match(reference)):
            return None
        # The name ends up in the published reject list, so it leaves out passwords and signed queries.
        name, address = (url[1] + url[2]).strip(), reference.strip()
        sizes = (size for suffixes, size in _USUAL_BYTES.items() if name.lower().endswith(suffixes))
        # The stamp is what tells a shard that its media changed.
        stamp = xxh3_64_intdigest(address.encode(errors="surrogatepass")), 0
        return cls(address, name, next(sizes, _USUAL_PHOTO_BYTES), stamp)

    @property
    def local_path(self) -> None:
        return None

    def read(self) -> bytes:
        raise Reject("remote_media", f"{self.name} is downloaded only with --allow-remote")


@dataclass(frozen=True, slots=True)
class Downloaded(Media):
    """What an address gave, for as long as its row is in hand: as `content`, or else at `path`."""

    content: bytes | None = field(default=None, repr=False, compare=False)

    @property
    def local_path(self) -> str | None:
        return None if self.content else self.path

    def _read_content(self) -> bytes:
        return self.content or Media._read_content(self)

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": file_name(self.name)}


def file_name(address: str) -> str:
    name = re.sub(r"[^\w.-]", "_", unquote(address.rpartition("/")[2]), flags=re.ASCII)
    return name[-100:].strip(".") or "file"


def is_remote(media: Media) -> bool:
    """Whether it is an address, or is cut from one."""
    return isinstance(getattr(media, "recording", media), RemoteMedia)


def with_media(value: Any, function: Callable[[Media, bool], Media]) -> Any:
    """`value` with what `function` makes of each file in it, given whether the row takes just a part."""
    if isinstance(value, list | tuple):
        return [with_media(item, function) for item in value]
    if isinstance(value, dict):
        return {name: with_media(item, function) for name, item in value.items()}
    if not isinstance(value, Media):
        return value
    if isinstance(whole := getattr(value, "recording", None), RemoteMedia):
        return dataclasses.replace(value, recording=function(whole, True))  # type: ignore[call-arg]
    return function(value, False)
