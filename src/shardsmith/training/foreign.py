"""Other people's tars as a source. A sample has a field for each suffix, as in `webdataset`."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from datasets import Audio

from ..corpus.tar_index import Expansion, Places, index_tars
from ..corpus.tar_values import member_kind, member_value
from ..dataset.rows import locate
from ..errors import Damage, Reject, ShardsmithError, logger
from ..limits import current_limits, using_limits
from ..media.audio import decode_stored
from ..media.images import stored_pixels
from ..storage.columns import Sample
from ..storage.open_files import changed
from ..storage.paths import is_remote
from ..storage.stamps import StampedFile
from ..storage.tar import RECORD
from .order import Shape
from .ranges import Located, OpenFiles, read_local, read_remote

_BASE_256 = 0x80
# Members are read in one piece unless this much lies between them, on average.
_MAX_GAP = 8 * RECORD
_decode_json = json.JSONDecoder().raw_decode


class ForeignTars:
    stored = None

    def __init__(self, name: str, tars: Sequence[Path], expansion: Expansion | None, decode: bool) -> None:
        self._expansion, self._decode, self._limits = expansion, decode, current_limits()
        indexes = index_tars(tars, expansion)
        if rejects := [(index.tar, *reject) for index in indexes for reject in index.rejects]:
            tar, _, detail, key = rejects[0]
            # A member's name need not be text that a log file can take.
            first = f"{key} in {tar}: {detail}".encode(errors="backslashreplace").decode()
            count = f"{len(rejects):,} entries were" if rejects[1:] else "1 entry was"
            logger.warning("Source %s: %s left out when it was indexed. The first is %s.", name, count, first)
        self._indexes = [index for index in indexes if len(index)]
        self._starts = [0, *accumulate(map(len, self._indexes))]
        self.shape = Shape(self._starts[-1])
        fingerprints = "".join(index.fingerprint for index in self._indexes)
        self.fingerprint = hashlib.sha256(fingerprints.encode()).hexdigest()

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        has_remote = any(is_remote(index.content.path) for index in self._indexes)
        return (read_remote if has_remote else read_local)(partial(self._locate, files), planned, files)

    def _locate(self, files: OpenFiles, row: int) -> Located:
        number, at = locate(self._starts, row)
        index = self._indexes[number]
        start, stop = index.line_starts[at : at + 2].tolist()
        (key, part, places), _ = _decode_json(files.read(index.file, start, stop - start).decode())
        # Each member is read with its header, which shows whether the tar is still the one that was indexed.
        first, end = min(places.values())[0] - RECORD, sum(max(places.values()))
        if end - first <= sum(size + _MAX_GAP for _, size in places.values()):
            ranges = [(first, end - first)]
        else:
            ranges = [(offset - RECORD, size + RECORD) for offset, size in places.values()]
        return index.content, ranges, lambda read: self._restore(index.tar, key, part, places, first, read)

    def _restore(
        self, tar: StampedFile, key: str, part: int, places: Places, first: int, pieces: list[bytes]
    ) -> Sample:
        contents = {}
        for number, (suffix, (offset, size)) in enumerate(places.items()):
            piece, at = (pieces[0], offset - first) if len(pieces) == 1 else (pieces[number], RECORD)
            if not _states_size(piece[at - RECORD + 124 : at - RECORD + 136], size):
                raise changed(tar)
            contents[suffix] = piece[at : at + size]
        if self._decode or self._expansion is not None:
            contents = self._decoded(tar, key, part, contents)
        if self._expansion is None and "key" in contents:
            contents["_key"] = contents.pop("key")
        return {"key": key, **contents}

    def _decoded(self, tar: StampedFile, key: str, part: int, contents: dict[str, bytes]) -> Sample:
        try:
            with using_limits(self._limits):
                if self._expansion is not None:
                    return self._expansion.load(key, contents, part)
                return {suffix: _decoder(suffix)(own, f"{key}.{suffix}") for suffix, own in contents.items()}
        except Reject as reject:
            other_way = "pass decode=False" if self._expansion is None else f"add {key} to exclude_keys"
            raise ShardsmithError(
                f"In {tar}, {reject}. Leave such samples out with `shardsmith build`, or {other_way}."
            ) from None


def _states_size(field: bytes, size: int) -> bool:
    """Whether a header's size field has this value, or a 0 that an extended header overrides."""
    if field[:11] == b"%011o" % size or field[0] == _BASE_256:
        return True
    digits = field.strip(b" \0")
    return bool(digits) and digits.lstrip(b"0") in (b"%o" % size, b"")


@lru_cache(1024)
def _decoder(suffix: str) -> Callable[[bytes, str], Any]:
    if (kind := member_kind(suffix)) == "image":
        # A grey or CMYK photo is a photo like the rest, but a PNG may be a mask or a depth map.
        return partial(stored_pixels, mode="RGB" if suffix.endswith(("jpg", "jpeg")) else None)
    return _decoded_audio if kind == "audio" else member_value


def _decoded_audio(content: bytes, name: str) -> Any:
    try:
        return decode_stored(content, Audio())
    except (Damage, ValueError) as error:
        raise Reject("bad_audio", f"{name} cannot be decoded ({error})") from None
