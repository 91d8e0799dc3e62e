"""What a member of someone else's tar holds, told by the end of its name. No pickle is ever run."""

import gzip
import json
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import Any

from ..errors import Reject
from ..limits import current_limits
from ..record import Media
from .json_values import parse_json
from .npy import parse_npy
from .pickles import parse_npz, parse_pickle
from .text import LARGE

_PLAIN_JSON = json.JSONDecoder()


def load_member(media: Media) -> Any:
    return member_value(media.read() if media.size else b"", media.name)


def member_value(content: bytes, name: str) -> Any:
    """Text, a number, JSON, arrays or plain pickled data. Anything else, media too, stays bytes."""
    stem, _, extension = name.rpartition(".")
    try:
        if extension == "gz":
            return member_value(_unpacked(content, name), stem)
        if extension == "npy":
            return parse_npy(content, name).copy()
        if extension == "npz":
            return {key: array.copy() for key, array in parse_npz(content, name).items()}
        if extension in ("pyd", "pkl", "pickle"):
            return parse_pickle(content, name)
        if extension in ("json", "jsn"):
            return parse_json(content.decode(json.detect_encoding(content)), name, _PLAIN_JSON)
        return _PARSERS.get(extension, bytes)(content)
    except (ValueError, EOFError, RecursionError, gzip.BadGzipFile, zlib.error) as error:
        raise Reject("bad_member", f"{name} cannot be read as {extension}: {error}") from None


def _unpacked(content: bytes, name: str) -> bytes:
    """A large member is unpacked twice, so that its size is known before it is held."""
    file, chunks, size = gzip.GzipFile(fileobj=BytesIO(content)), [], 0
    while chunk := file.read(1 << 20):
        current_limits().check("max_unpacked_bytes", size := size + len(chunk), name)
        if size <= LARGE:
            chunks.append(chunk)
    if size <= LARGE:
        return b"".join(chunks)
    file.rewind()
    return file.read(size)


def _class(content: bytes) -> int | str:
    try:
        return int(content)
    except ValueError:
        return content.decode("utf-8-sig").strip()


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(["txt", "text", "transcript", "caption"], lambda content: content.decode("utf-8-sig")),
    **dict.fromkeys(["cls", "cls2", "class", "index", "inx", "id"], _class),
}
