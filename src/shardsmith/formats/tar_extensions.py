"""A media file's true extension. Tar readers pick a decoder by it, and files are often misnamed."""

import os
import re
from typing import Any

import datasets
from datasets.packaged_modules.webdataset.webdataset import WebDataset

UNKNOWN = "bin"

_IMAGES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "avif": rb"....ftypavi[fs]",
    "heic": rb"....ftyp(?:hei[cx]|mif1)",
    "jp2": rb"\0\0\0\x0cjP  ",
    "pbm": rb"P[14]\s",
    "pgm": rb"P[25]\s",
    "ppm": rb"P[36]\s",
}
_CONTAINERS = {"webm": rb"\x1aE\xdf\xa3.{,60}webm", "mkv": rb"\x1aE\xdf\xa3", "avi": rb"RIFF....AVI "}
_AUDIO = {
    "wav": rb"(?:RIF[FX]|RF64)....WAVE",
    "flac": rb"fLaC",
    "opus": rb"OggS.{24}OpusHead",
    "ogg": rb"OggS",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "mp3": rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "m4a": rb"....ftyp",
    "aiff": rb"FORM....AIF[FC]",
    "nist": rb"NIST_1A",
    **_CONTAINERS,
}
_VIDEOS = {
    "mov": rb"....(?:ftypqt  |moov|mdat|wide)",
    "mp4": rb"....ftyp",
    "gif": _IMAGES["gif"],
    "ogv": rb"OggS",
    "flv": rb"FLV\x01",
    "mpeg": rb"\0\0\x01[\xb3\xba]",
    **_CONTAINERS,
}


def _any_of(signatures: dict[str, bytes]) -> re.Pattern[bytes]:
    groups = (b"(?P<%b>%b)" % (extension.encode(), start) for extension, start in signatures.items())
    return re.compile(b"|".join(groups), re.DOTALL)


# For each feature: the signatures, and the extensions to take on trust from a file that has none of them.
# Any other could send a reader to the wrong decoder, and `.pkl` to the unpickler.
_KINDS = {
    datasets.Image: (_any_of(_IMAGES), {*WebDataset.IMAGE_EXTENSIONS} - {*_IMAGES, "jpeg"}),
    datasets.Audio: (_any_of(_AUDIO), {*WebDataset.AUDIO_EXTENSIONS, "amr", "sph", "wma"}),
    datasets.Video: (_any_of(_VIDEOS), {*WebDataset.VIDEO_EXTENSIONS, "mpg", "mts", "ts", "wmv"}),
}


def true_extension(content: bytes, name: str | None, feature: Any) -> str:
    signatures, trusted = next(kind for media, kind in _KINDS.items() if isinstance(feature, media))
    start = _after_id3_tag(content)
    if (found := signatures.match(content, start)) and found.lastgroup:
        return found.lastgroup
    named = os.path.splitext(name or "")[1][1:].lower()
    return named if named in trusted else "mp3" if start else UNKNOWN


def _after_id3_tag(content: bytes) -> int:
    if not content.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(content[6:10])))
