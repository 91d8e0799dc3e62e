"""The thread that runs a worker's downloads, and puts each file in memory, on disk or in the cache."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from datasets import config

from ..errors import Reject
from ..limits import current_limits
from ..record import Media
from ..storage.web_rules import DeadLink, WebRules
from .download_cache import CACHE_NAME, CacheEntry
from .remote import Downloaded, RemoteMedia

if TYPE_CHECKING:
    from ..storage.web import WebClient

BYTES_IN_MEMORY = 96 << 20
_LOOK_UPS_AT_ONCE = 128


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


@dataclass(eq=False)
class Download:
    remote: RemoteMedia
    is_recording: bool
    last_row: int = 0
    result: Media | BaseException | None = None


class Fetcher:
    """A thread with an event loop, which puts each download's result on `finished`."""

    def __init__(
        self,
        rules: DownloadRules,
        folder: Path,
        finished: SimpleQueue[tuple[Download, Media | BaseException]],
    ) -> None:
        self._rules, self._finished, self._limits = rules, finished, current_limits()
        self._paths = (folder / str(number) for number in count())
        self._loop, self._tasks = asyncio.new_event_loop(), set[asyncio.Task[None]]()
        # Names are resolved in threads, and one that is slow must not hold up the rest.
        self._loop.set_default_executor(ThreadPoolExecutor(_LOOK_UPS_AT_ONCE))
        # Of the files in memory. Each is written by one thread.
        self._bytes_held = self._bytes_discarded = 0
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._client = asyncio.run_coroutine_threadsafe(self._new_client(), self._loop).result()

    def begin(self, download: Download) -> None:
        self._loop.call_soon_threadsafe(self._begin, download)

    def discard(self, file: Downloaded) -> None:
        if file.content:
            self._bytes_discarded += file.size
        else:
            # Windows keeps one that a decoder still has open. It goes with its folder.
            with suppress(PermissionError):
                Path(file.path).unlink()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _new_client(self) -> "WebClient":
        from ..storage.web import WebClient

        return WebClient(self._rules, self._limits)

    def _begin(self, download: Download) -> None:
        self._tasks.add(task := self._loop.create_task(self._finish(download)))
        task.add_done_callback(self._tasks.remove)

    async def _cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    async def _finish(self, download: Download) -> None:
        try:
            is_kept = self._rules.keeps_files or (download.is_recording and self._rules.keeps_recordings)
            fetch = self._kept if is_kept else self._held
            self._finished.put((download, await fetch(download)))
        except Reject as reject:
            # A copy, since its traceback holds the response.
            self._finished.put((download, reject.at("", "")))
        except Exception as error:  # it is raised when its row's turn comes
            self._finished.put((download, error))

    async def _held(self, download: Download) -> Media:
        remote, path = download.remote, next(self._paths)
        try:
            content = await self._client.fetch(remote.path, remote.name, path)
        except Reject:
            path.unlink(missing_ok=True)
            raise
        has_room = self._bytes_held - self._bytes_discarded < BYTES_IN_MEMORY
        # The decoders' caches outlive a recording's rows, and would keep its bytes.
        if content and has_room and not download.is_recording:
            self._bytes_held += len(content)
            return Downloaded(str(path), remote.name, len(content), remote.stamp, content)
        size = path.write_bytes(content) if content else path.stat().st_size
        return Downloaded(str(path), remote.name, size, remote.stamp)

    async def _kept(self, download: Download) -> Media:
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
