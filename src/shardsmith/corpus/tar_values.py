"""What a member of someone else's tar holds, told by the end of its name. No pickle is ever run."""

import gzip
import json
import zlib
from io import BytesIO
from typing import Any

from ..errors import Reject
from ..limits import current_limits
from ..record import Media
from ..storage.arrays import parse_npy, parse_npz
from ..storage.pickles import parse_pickle
from .json_values import parse_json
from .text import LARGE

_PLAIN_JSON = json.JSONDecoder()
_EXTENSIONS = {
    "image": "jpg jpeg png webp gif bmp tif tiff ppm pgm pbm avif",
    "audio": "wav flac mp3 ogg opus m4a aac",
    "video": "mp4 webm mkv mov avi",
    "text": "txt text transcript caption",
    "pickle": "pyd pkl pickle npz",
    "label": "cls",
    "json": "json",
    "array": "npy",
}
_KIND_OF = {extension: kind for kind, listed in _EXTENSIONS.items() for extension in listed.split()}


def member_kind(suffix: str) -> str:
    """One of image, audio, video, text, pickle, label, json and array, or else empty."""
    kind = _KIND_OF.get(suffix.removesuffix(".gz").rpartition(".")[2], "")
    return kind if not suffix.endswith(".gz") or kind in ("text", "label", "pickle") else ""


def load_member(media: Media) -> Any:
    """A tar member as text, a number, JSON, arrays or plain pickled data, by its name. Raises Reject."""
    return member_value(media.read() if media.size else b"", media.name)


def member_value(content: bytes, name: str) -> Any:
    """As `load_member`, given the bytes. Media, and whatever has no known name, stay bytes."""
    stem, _, extension = name.rpartition(".")
    try:
        if extension == "gz":
            return member_value(_unpacked(content, name), stem)
        if extension == "npy":
            return parse_npy(content, name).copy()
        if extension == "npz":
            return {key: array.copy() for key, array in parse_npz(content, name).items()}
        if _KIND_OF.get(extension) == "pickle":
            return parse_pickle(content, name)
        if extension in ("json", "jsn"):
            return parse_json(content.decode(json.detect_encoding(content)), name, _PLAIN_JSON)
        if extension in ("cls", "cls2", "class", "index", "inx", "id"):
            return _class(content)
        return content.decode("utf-8-sig") if _KIND_OF.get(extension) == "text" else content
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
