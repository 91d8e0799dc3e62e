"""Downloads the media of a stream of rows, far ahead of the row in hand, and holds each file until then."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Generic, TypeVar

from ..errors import Dropped, Reject
from ..options import using
from ..record import Media, Record
from ..storage.web_rules import is_transient
from .fetching import BYTES_IN_MEMORY, Download, DownloadRules, Fetcher
from .finder import InlineMedia
from .remote import Downloaded, RemoteMedia, with_media

D = TypeVar("D", bound=Dropped)

ROWS_AHEAD = 3000
"""About as many photos as a core resizes while one address times out."""
_AT_FIRST, _AT_ONCE = 16, 128
# Waking the thread for each would cost as much as the request.
_STARTED_TOGETHER = 32
_BYTES_AHEAD = 1 << 30


_rules_of_listing: ContextVar[DownloadRules] = ContextVar("download_rules")
using_download_rules = partial(using, _rules_of_listing)


@dataclass
class _Waiting(Generic[D]):
    position: int
    row: Record | D
    downloads: list[Download]
    inline_bytes: int
    """Of the media that the row holds itself."""

    @property
    def is_ready(self) -> bool:
        return all(download.result for download in self.downloads)


def download_media(rows: Iterable[Record | Reject]) -> Iterator[Record | Reject]:
    """`rows` in order, each with cached files in place of its addresses, or rejected.

    It is for a file that the listing itself reads. With `--allow-remote`, the workers fetch any others.
    """
    rules = _rules_of_listing.get(None) or DownloadRules()
    return cached_downloads(rows, replace(rules, honours_robots=False, forgets_failures=True))


def cached_downloads(rows: Iterable[Record | D], rules: DownloadRules) -> Iterator[Record | D | Reject]:
    with Downloads(replace(rules, keeps_files=True)) as downloads:
        for position, (_, row) in enumerate(downloads.of(rows)):
            downloads.release(position)
            yield row


class Downloads(ExitStack):
    """For one stream of rows. Leaving it ends every download, and deletes the files that are not kept."""

    def __init__(self, rules: DownloadRules, scratch: Path | None = None) -> None:
        super().__init__()
        self._rules, self._scratch = rules, scratch
        self._fetcher: Fetcher | None = None
        self._by_address: dict[str, Download] = {}
        self._given: deque[tuple[int, list[Download]]] = deque()
        self._finished: SimpleQueue[tuple[Download, Media | BaseException]] = SimpleQueue()
        self._unfinished = self._bytes = self._inline_bytes = 0
        self._finishes = self._arrivals = self._bytes_arrived = 0
        self._lead = 2 * _AT_ONCE

    def of(self, rows: Iterable[Record | D]) -> Iterator[tuple[Record | D, Record | D | Reject]]:
        """Each row, with the same that has files in place of its addresses, or else with its reject."""
        waiting, later = deque[_Waiting[D]](), enumerate(rows)
        while True:
            while not self._finished.empty():
                self._take_one()
            self._read_ahead(waiting, later)
            if not waiting:
                return
            if not waiting[0].is_ready:
                self._take_one()
                continue
            first = waiting.popleft()
            self._inline_bytes -= first.inline_bytes
            self._given.append((first.position, first.downloads))
            row, downloads = first.row, first.downloads
            yield row, _with_files(row, downloads) if downloads and isinstance(row, Record) else row

    def release(self, position: int) -> None:
        """The rows before this one are done with their files."""
        while self._given and self._given[0][0] < position:
            row, downloads = self._given.popleft()
            for download in (one for one in downloads if one.last_row == row):
                del self._by_address[download.remote.path]
                if self._fetcher and isinstance(file := download.result, Downloaded):
                    self._bytes -= file.size
                    self._fetcher.discard(file)

    def _read_ahead(self, waiting: deque[_Waiting[D]], later: Iterator[tuple[int, Record | D]]) -> None:
        if waiting:
            # Files that wait cost memory or disk, so the lead grows only as far as slow servers need.
            if not waiting[0].is_ready:
                self._lead = min(ROWS_AHEAD, max(self._lead, len(waiting) + _STARTED_TOGETHER))
            if min(_AT_ONCE - self._unfinished, self._lead - len(waiting)) < _STARTED_TOGETHER:
                return
        while not waiting or (len(waiting) < self._lead and self._has_room()):
            if not (numbered := next(later, None)):
                return
            waiting.append(self._start(*numbered))

    def _has_room(self) -> bool:
        expected = self._bytes + self._unfinished * self._bytes_arrived // max(1, self._arrivals)
        has_space = expected < _BYTES_AHEAD and self._inline_bytes < BYTES_IN_MEMORY
        # Few at first, until it is known how large the files are.
        at_once = min(_AT_ONCE, _AT_FIRST * (1 + self._finishes))
        return has_space and self._unfinished < at_once

    def _start(self, position: int, row: Record | D) -> _Waiting[D]:
        downloads: dict[str, Download] = {}
        inline_bytes = 0

        def start(media: Media, is_recording: bool) -> Media:
            nonlocal inline_bytes
            if isinstance(media, RemoteMedia):
                # Rows that are near each other often name the same file.
                download = self._by_address.get(media.path) or self._begin(media, is_recording)
                download.last_row, downloads[media.path] = position, download
            inline_bytes += media.size if isinstance(media, InlineMedia) else 0
            return media

        with_media(dict(row.fields) if isinstance(row, Record) else None, start)
        self._inline_bytes += inline_bytes
        return _Waiting(position, row, list(downloads.values()), inline_bytes)

    def _begin(self, remote: RemoteMedia, is_recording: bool) -> Download:
        if not self._fetcher:
            folder = tempfile.TemporaryDirectory(
                prefix="shardsmith-", dir=self._scratch, ignore_cleanup_errors=True
            )
            self._fetcher = Fetcher(self._rules, Path(self.enter_context(folder)), self._finished)
            self.callback(self._fetcher.close)
        self._by_address[remote.path] = download = Download(remote, is_recording)
        self._unfinished += 1
        self._fetcher.begin(download)
        return download

    def _take_one(self) -> None:
        download, result = self._finished.get()
        download.result = result
        self._unfinished -= 1
        self._finishes += 1
        if isinstance(result, Downloaded):
            self._arrivals += 1
            self._bytes_arrived += result.size
            self._bytes += result.size


def _with_files(row: Record, downloads: list[Download]) -> Record | Reject:
    files: dict[str, Media] = {}
    failures: list[Reject] = []
    for download in downloads:
        if isinstance(result := download.result, Media):
            files[download.remote.path] = result
        elif isinstance(result, Reject):
            failures.append(result)
        elif result:
            raise result
    if failures:
        # One file that is gone for good makes it useless to ask for the others again.
        return min(failures, key=is_transient).at(row.key, row.source)
    return replace(row, fields=with_media(dict(row.fields), lambda media, _: files.get(media.path, media)))
