"""Downloads the media of a stream of rows, far ahead of the row in hand, and holds each file until then."""

import asyncio
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from datasets import config

from ..errors import Dropped, Reject
from ..limits import current_limits
from ..options import using
from ..record import Media, Record
from ..storage.web_rules import DeadLink, WebRules, is_transient
from .download_cache import CACHE_NAME, CacheEntry
from .finder import InlineMedia
from .remote import Downloaded, RemoteMedia, with_media

if TYPE_CHECKING:
    from ..storage.web import WebClient

D = TypeVar("D", bound=Dropped)

ROWS_AHEAD = 3000
"""About as many photos as a core resizes while one address times out."""
_AT_FIRST, _AT_ONCE = 16, 128
# Waking the thread for each would cost as much as the request.
_STARTED_TOGETHER = 32
_BYTES_AHEAD = 1 << 30
_BYTES_IN_MEMORY = 96 << 20


@dataclass(frozen=True)
class DownloadRules(WebRules):
    keeps_files: bool = False
    keeps_recordings: bool = False
    """Those of which a row takes only a part."""
    forgets_failures: bool = False
    """Those that the cache has kept."""
    cache: Path = field(default_factory=lambda: Path(config.HF_DATASETS_CACHE, CACHE_NAME))

    def shared_by(self, workers: int) -> "DownloadRules":
        return replace(self, per_host=max(1, self.per_host // max(1, workers)))


_rules_of_listing: ContextVar[DownloadRules] = ContextVar("download_rules")
using_download_rules = partial(using, _rules_of_listing)


@dataclass(eq=False)
class _Download:
    remote: RemoteMedia
    is_recording: bool
    last_row: int = 0
    result: Media | BaseException | None = None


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
        self._fetcher: _Fetcher | None = None
        self._by_address: dict[str, _Download] = {}
        self._given: deque[tuple[int, list[_Download]]] = deque()
        self._finished: SimpleQueue[tuple[_Download, Media | BaseException]] = SimpleQueue()
        self._unfinished = self._bytes = self._inline_bytes = 0
        self._finishes = self._arrivals = self._bytes_arrived = 0

    def of(self, rows: Iterable[Record | D]) -> Iterator[tuple[Record | D, Record | D | Reject]]:
        """Each row, with the same that has files in place of its addresses, or else with its reject."""
        waiting: deque[tuple[int, Record | D, list[_Download], int]] = deque()
        later, lead = enumerate(rows), 2 * _AT_ONCE
        while True:
            while not self._finished.empty():
                self._take_one()
            is_held_up = bool(waiting) and any(one.result is None for one in waiting[0][2])
            # Files that wait cost memory or disk, so the lead grows only as far as slow servers need.
            if is_held_up:
                lead = min(ROWS_AHEAD, max(lead, len(waiting) + _STARTED_TOGETHER))
            if not waiting or (
                self._unfinished + _STARTED_TOGETHER <= _AT_ONCE and len(waiting) + _STARTED_TOGETHER <= lead
            ):
                while (not waiting or (len(waiting) < lead and self._has_room())) and (
                    numbered := next(later, None)
                ):
                    waiting.append((*numbered, *self._start(*numbered)))
            if not waiting:
                return
            if any(download.result is None for download in waiting[0][2]):
                self._take_one()
                continue
            position, row, downloads, inline_bytes = waiting.popleft()
            self._inline_bytes -= inline_bytes
            self._given.append((position, downloads))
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

    def _has_room(self) -> bool:
        expected = self._bytes + self._unfinished * self._bytes_arrived // max(1, self._arrivals)
        has_space = expected < _BYTES_AHEAD and self._inline_bytes < _BYTES_IN_MEMORY
        # Few at first, until it is known how large the files are.
        at_once = min(_AT_ONCE, _AT_FIRST * (1 + self._finishes))
        return has_space and self._unfinished < at_once

    def _start(self, position: int, row: Record | Dropped) -> tuple[list[_Download], int]:
        """The row's downloads, and the bytes of the media that it holds itself."""
        downloads: dict[str, _Download] = {}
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
        return list(downloads.values()), inline_bytes

    def _begin(self, remote: RemoteMedia, is_recording: bool) -> _Download:
        if not self._fetcher:
            folder = tempfile.TemporaryDirectory(prefix="shardsmith-", dir=self._scratch)
            self._fetcher = _Fetcher(self._rules, Path(self.enter_context(folder)), self._finished)
            self.callback(self._fetcher.close)
        self._by_address[remote.path] = download = _Download(remote, is_recording)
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


def _with_files(row: Record, downloads: list[_Download]) -> Record | Reject:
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


class _Fetcher:
    """A thread with an event loop, which puts each download's result on `finished`."""

    def __init__(
        self,
        rules: DownloadRules,
        folder: Path,
        finished: SimpleQueue[tuple[_Download, Media | BaseException]],
    ) -> None:
        self._rules, self._finished, self._limits = rules, finished, current_limits()
        self._paths = (folder / str(number) for number in count())
        self._loop, self._tasks = asyncio.new_event_loop(), set[asyncio.Task[None]]()
        # Names are resolved in threads, and one that is slow must not hold up the rest.
        self._loop.set_default_executor(ThreadPoolExecutor(_AT_ONCE))
        # Of the files in memory. Each is written by one thread.
        self._bytes_held = self._bytes_discarded = 0
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._client = asyncio.run_coroutine_threadsafe(self._new_client(), self._loop).result()

    def begin(self, download: _Download) -> None:
        self._loop.call_soon_threadsafe(self._begin, download)

    def discard(self, file: Downloaded) -> None:
        if file.content:
            self._bytes_discarded += file.size
        else:
            Path(file.path).unlink()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _new_client(self) -> "WebClient":
        from ..storage.web import WebClient

        return WebClient(self._rules, self._limits)

    def _begin(self, download: _Download) -> None:
        self._tasks.add(task := self._loop.create_task(self._finish(download)))
        task.add_done_callback(self._tasks.remove)

    async def _cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    async def _finish(self, download: _Download) -> None:
        try:
            is_kept = self._rules.keeps_files or (download.is_recording and self._rules.keeps_recordings)
            fetch = self._kept if is_kept else self._held
            self._finished.put((download, await fetch(download)))
        except Reject as reject:
            # A copy, since its traceback holds the response.
            self._finished.put((download, reject.at("", "")))
        except Exception as error:  # it is raised when its row's turn comes
            self._finished.put((download, error))

    async def _held(self, download: _Download) -> Media:
        remote, path = download.remote, next(self._paths)
        try:
            content = await self._client.fetch(remote.path, remote.name, path)
        except Reject:
            path.unlink(missing_ok=True)
            raise
        has_room = self._bytes_held - self._bytes_discarded < _BYTES_IN_MEMORY
        # The decoders' caches outlive a recording's rows, and would keep its bytes.
        if content and has_room and not download.is_recording:
            self._bytes_held += len(content)
            return Downloaded(str(path), remote.name, len(content), remote.stamp, content)
        size = path.write_bytes(content) if content else path.stat().st_size
        return Downloaded(str(path), remote.name, size, remote.stamp)

    async def _kept(self, download: _Download) -> Media:
        remote, rules = download.remote, self._rules
        if file := (entry := CacheEntry(rules.cache, remote, rules)).file():
            self._limits.check("max_download_bytes", file.size, file.name)
            return file
        link = None if rules.forgets_failures else entry.failure()
        if link and not (link.is_transient and rules.retries):
            raise link
        rules.cache.mkdir(parents=True, exist_ok=True)
        try:
            content = await self._client.fetch(remote.path, remote.name, entry.draft)
            return await asyncio.to_thread(entry.keep_file, content)
        except DeadLink as link:
            await asyncio.to_thread(entry.keep_failure, link)
            raise
        finally:
            entry.draft.unlink(missing_ok=True)
