"""Media named by an http(s) address, which is downloaded while the corpus is listed.

The listing is made anew on every run, and only a whole file is kept. So an address that failed is asked
again next time, and if it answers then, the row's fingerprint changes and its shard is rebuilt.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import Reject
from ..record import Media, Record

_CONCURRENT_DOWNLOADS = 16
_ROWS_AHEAD = 256
_BYTES_AHEAD = 64 << 20
_URL = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#]*)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class RemoteMedia(Media):
    """An address that has not been downloaded. `path` is the address."""

    def read(self) -> bytes:
        raise Reject("remote_media", f"{self.name} is downloaded only with --allow-remote")


def from_url(reference: str) -> RemoteMedia | None:
    url = _URL.match(reference)
    # The name ends up in the published reject list, so it leaves out passwords and signed queries.
    return RemoteMedia(reference, url[1] + url[2], 0, (0, 0)) if url else None


def download_media(rows: Iterable[Record | Reject]) -> Iterator[Record | Reject]:
    """`rows` in order, each with files in place of its addresses, or rejected. Only if the user agreed."""
    from datasets import config

    from ..storage.downloads import Downloads

    with ExitStack() as cleanup:
        threads = cleanup.enter_context(ThreadPoolExecutor(_CONCURRENT_DOWNLOADS))
        downloads = cleanup.enter_context(
            closing(Downloads(Path(config.HF_DATASETS_CACHE, "shardsmith-media")))
        )
        cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        # Rows that are near each other often ask about the same picture.
        recent: dict[str, Future[Media]] = {}

        def start(media: Media) -> Future[Media]:
            if media.path not in recent:
                recent[media.path] = threads.submit(
                    lambda: Media.at(str(downloads.fetch(media.path, media.name)), media.name)
                )
            return recent[media.path]

        waiting: deque[_WaitingRow] = deque()
        held = 0
        for row in rows:
            waiting.append(_WaitingRow(row, start))
            held += waiting[-1].bytes
            while len(waiting) > _ROWS_AHEAD or held > _BYTES_AHEAD:
                held -= waiting[0].bytes
                for url in waiting[0].downloads:
                    recent.pop(url, None)
                yield waiting.popleft().finish()
        for last in waiting:
            yield last.finish()


class _WaitingRow:
    def __init__(self, row: Record | Reject, start: Callable[[Media], Future[Media]]) -> None:
        self._row, media = row, list[Media]()
        _replaced(dict(row.fields) if isinstance(row, Record) else None, media.append)
        self.downloads = {item.path: start(item) for item in media if isinstance(item, RemoteMedia)}
        self.bytes = sum(item.size for item in media if not item.path)

    def finish(self) -> Record | Reject:
        if isinstance(row := self._row, Reject) or not self.downloads:
            return row
        try:
            return replace(row, fields=_replaced(dict(row.fields), self._downloaded))
        except Reject as reject:
            return reject.at(row.key, row.source)

    def _downloaded(self, media: Media) -> Media:
        return self.downloads[media.path].result() if isinstance(media, RemoteMedia) else media


def _replaced(value: Any, function: Callable[[Media], Any]) -> Any:
    """`value` with what `function` makes of each `Media` in it."""
    if isinstance(value, list | tuple):
        return [_replaced(item, function) for item in value]
    if isinstance(value, dict):
        return {name: _replaced(item, function) for name, item in value.items()}
    return function(value) if isinstance(value, Media) else value
