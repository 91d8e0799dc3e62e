"""Media that is written out in the annotation itself, as base64."""

import base64
import binascii
import hashlib
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from ..errors import Reject
from ..record import Media

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
# How JPEG, PNG, GIF and RIFF (WebP, WAV) files start.
_BARE = re.compile(r"(?:/9j/|iVBORw0KGgo|R0lGOD|UklGR)[A-Za-z0-9+/_\r\n=-]{60,}\Z")
_NAME = "the base64 data"


@dataclass(frozen=True, slots=True)
class InlineMedia(Media):
    content: bytes | None = field(default=None, repr=False)
    """None if the text is not base64."""

    @property
    def local_path(self) -> None:
        return None

    def read(self) -> bytes:
        if self.content is None:
            raise Reject("unreadable_media", f"{self.name} is cut, or is not base64")
        if not self.content:
            raise Reject("empty_media", f"{self.name} is empty")
        return self.content

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": None}


def from_data_url(reference: str) -> InlineMedia | None:
    prefix = _DATA_URL.match(reference)
    return _decode(unquote(reference[prefix.end() :])) if prefix else None


def from_bare_base64(reference: str) -> InlineMedia | None:
    return _decode(reference) if _BARE.match(reference) else None


def _decode(text: str) -> InlineMedia:
    # Encoders differ in line breaks, padding, and the last two letters of the alphabet.
    letters = text.encode(errors="replace").translate(None, b" \t\r\n").rstrip(b"=")
    try:
        content = base64.b64decode(letters + b"=" * (-len(letters) % 4), altchars=b"-_", validate=True)
    except binascii.Error:
        return InlineMedia("", _NAME, 0, (0, 0))
    # The stamp is what tells a shard that its media changed.
    digest = hashlib.sha256(content).digest()
    stamp = int.from_bytes(digest[:8]), int.from_bytes(digest[8:16])
    return InlineMedia("", _NAME, len(content), stamp, content)
