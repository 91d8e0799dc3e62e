"""What a member of someone else's tar holds, told by the end of its name. No pickle is ever run."""

import gzip
import json
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import Any

from ..errors import Reject
from ..record import Media
from .npy import parse_npy
from .pickles import parse_npz, parse_pickle

_MAX_UNPACKED = 1 << 30


def load_member(media: Media) -> Any:
    return member_value(media.read() if media.size else b"", media.name)


def member_value(content: bytes, name: str) -> Any:
    """Text, a number, JSON, arrays or plain pickled data. Anything else, media too, stays bytes."""
    stem, _, extension = name.rpartition(".")
    try:
        if extension == "gz":
            return member_value(_unpacked(content), stem)
        if extension == "npy":
            return parse_npy(content, name).copy()
        if extension == "npz":
            return {key: array.copy() for key, array in parse_npz(content, name).items()}
        if extension in ("pyd", "pkl", "pickle"):
            return parse_pickle(content, name)
        return _PARSERS.get(extension, bytes)(content)
    except (ValueError, EOFError, RecursionError, gzip.BadGzipFile, zlib.error) as error:
        raise Reject("bad_member", f"{name} cannot be read as {extension}: {error}") from None


def _unpacked(content: bytes) -> bytes:
    file, chunks, size = gzip.GzipFile(fileobj=BytesIO(content)), [], 0
    while chunk := file.read(1 << 20):
        chunks.append(chunk)
        if (size := size + len(chunk)) > _MAX_UNPACKED:
            raise ValueError(f"it unpacks to more than {_MAX_UNPACKED:,} bytes")
    return b"".join(chunks)


def _class(content: bytes) -> int | str:
    try:
        return int(content)
    except ValueError:
        return content.decode("utf-8-sig").strip()


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(["txt", "text", "transcript", "caption"], lambda content: content.decode("utf-8-sig")),
    **dict.fromkeys(["cls", "cls2", "class", "index", "inx", "id"], _class),
    **dict.fromkeys(["json", "jsn"], json.loads),
}
