"""A digest of the bytes of records' media, by which a shard is still known when their times have changed.

It is a sum over the records, so blocks can be hashed apart.
"""

import dataclasses
import hashlib
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from xxhash import xxh3_128, xxh3_128_hexdigest, xxh3_128_intdigest

from ..errors import Reject, ShardsmithError
from ..limits import current_limits
from ..record import Media, Record, content_read
from ..storage.paths import IN_ARCHIVE, is_url, open_stream

# The segments of one recording go to many workers, and only the first needs to read all of it.
_SHARED_BYTES = 1 << 20


class Content:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.total = 0
        self.vanished: set[str] = set()
        """The files that are gone since they were listed."""

    def add(self, record: Record, *, is_dropped: bool = False) -> None:
        files = _files_in(record.fields)
        digests = [self._of(media, is_dropped and not is_inner) for media, is_inner in files]
        if digests:
            self.total += xxh3_128_intdigest(ascii([record.key, digests]).encode())

    def add_unknown(self) -> None:
        """Then the total matches no other, and only unchanged times let the shard be reused."""
        self.total += uuid.uuid4().int

    def _of(self, media: Media, may_be_refused: bool) -> str:
        if not media.found or (is_url(media.path) and not media.path.startswith(IN_ARCHIVE)):
            # A store's stamp is made of its checksum.
            return str(media.stamp)
        if (content := content_read(media)) is not None:
            return xxh3_128_hexdigest(content)
        # A file that was refused for its size must not cost the time to read it. A recording never is.
        if may_be_refused and media.size > current_limits().max_record_bytes:
            return uuid.uuid4().hex
        if type(media) is Media:
            return self._of_unread_file(media)
        try:
            return xxh3_128_hexdigest(media.read())
        except Reject as reject:
            return reject.reason
        except Exception:  # no step needed it, so it fails no build
            return uuid.uuid4().hex

    def _of_unread_file(self, media: Media) -> str:
        note = self._scratch / f"content-{xxh3_128_hexdigest(ascii([media.path, media.stamp]).encode())}"
        is_shared, digest = media.size > _SHARED_BYTES, ""
        with suppress(OSError):
            # Another worker may be in the middle of writing it.
            if is_shared and (noted := note.read_text("ascii")).endswith("."):
                digest = noted[:-1]
        try:
            if not digest:
                with open_stream(media.path) as file:
                    digest = hashlib.file_digest(cast(Any, file), xxh3_128).hexdigest()
        except FileNotFoundError:
            pass
        except (OSError, ShardsmithError) as error:
            return type(error).__name__
        if (now := Media.at(media.path, media.name)) != media:
            # A step may have seen it as it was before.
            self.vanished |= {media.path} if not now.found else set()
            return uuid.uuid4().hex
        if is_shared:
            with suppress(OSError), open(note, "x", encoding="ascii") as new:
                new.write(f"{digest}.")
        return digest


def as_note(total: int) -> str:
    return f"{total % 2**128:032x}"


def _files_in(value: Any, is_inner: bool = False) -> Iterator[tuple[Media, bool]]:
    """Each `Media`; but for one that is made of others, such as a segment, those, which are inner."""
    if isinstance(value, Media):
        inner = (
            [] if type(value) is Media else [getattr(value, one.name) for one in dataclasses.fields(value)]
        )
        yield from list(_files_in(inner, True)) or [(value, is_inner)]
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str | int | float):
                yield from _files_in(item, is_inner)
