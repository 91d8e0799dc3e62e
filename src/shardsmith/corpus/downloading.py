"""Media named by an http(s) address, which is downloaded while the corpus is listed.

The listing is made anew on every run, and only a whole file is kept. So an address that failed is asked
again next time, and if it answers then, the row's fingerprint changes and its shard is rebuilt.
"""

import hashlib
import re
import socket
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from weakref import WeakSet

import httpx2
import tenacity
from datasets import config

from ..errors import Reject
from ..limits import current_limits
from ..record import Media, Record
from ..storage.files import atomic_file

CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 30.0
# A server that drips never falls silent. After SILENCE_SECONDS it has to keep up this average.
SLOWEST_BYTES_A_SECOND = 10_000
ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 30.0
# Otherwise a host that is gone would cost every one of its rows a full set of time-outs.
UNREACHABLE_IN_A_ROW = 32
_CONCURRENT_DOWNLOADS = 16
_ROWS_AHEAD = 256
_BYTES_AHEAD = 64 << 20
_MAX_REDIRECTS = 20
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}


@dataclass(frozen=True, slots=True)
class RemoteMedia(Media):
    """An address that has not been downloaded. `path` is the address."""

    def read(self) -> bytes:
        raise Reject("remote_media", f"{self.name} is downloaded only with --allow-remote")


def download_media(rows: Iterable[Record | Reject]) -> Iterator[Record | Reject]:
    """`rows` in order, each with files in place of its addresses, or rejected. Only if the user agreed."""
    # Rows that are near each other often ask about the same picture.
    recent: dict[str, Future[Media]] = {}
    waiting: deque[tuple[Record | Reject, dict[str, Future[Media]], int]] = deque()
    held = 0
    with ThreadPoolExecutor(_CONCURRENT_DOWNLOADS) as threads, closing(Downloads()) as downloads:
        for row in rows:
            media: list[Media] = []
            _replaced(dict(row.fields) if isinstance(row, Record) else None, media.append)
            remote = {one.path: one for one in media if isinstance(one, RemoteMedia)}
            files = {url: recent.get(url) or threads.submit(downloads.fetch, remote[url]) for url in remote}
            recent |= files
            inline_bytes = sum(one.size for one in media if not one.path)
            waiting.append((row, files, inline_bytes))
            held += inline_bytes
            while len(waiting) > _ROWS_AHEAD or held > _BYTES_AHEAD:
                oldest, files, inline_bytes = waiting.popleft()
                held -= inline_bytes
                for url in files:
                    recent.pop(url, None)
                yield _with_files(oldest, files)
        yield from (_with_files(row, files) for row, files, _ in waiting)


def _with_files(row: Record | Reject, files: dict[str, Future[Media]]) -> Record | Reject:
    if isinstance(row, Reject) or not files:
        return row
    try:
        found = {url: file.result() for url, file in files.items()}
    except Reject as reject:
        return reject.at(row.key, row.source)
    return replace(row, fields=_replaced(dict(row.fields), lambda media: found.get(media.path, media)))


def _replaced(value: Any, function: Callable[[Media], Any]) -> Any:
    """`value` with what `function` makes of each `Media` in it."""
    if isinstance(value, list | tuple):
        return [_replaced(item, function) for item in value]
    if isinstance(value, dict):
        return {name: _replaced(item, function) for name, item in value.items()}
    return function(value) if isinstance(value, Media) else value


class _DownloadError(Exception):
    pass


class _TransientError(_DownloadError):
    def __init__(self, problem: str, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class _UnreachableError(_TransientError):
    pass


class Downloads:
    """Safe to use from several threads, and from several builds at once. Closing ends every download."""

    def __init__(self) -> None:
        self._cache = Path(config.HF_DATASETS_CACHE, "shardsmith-media")
        # Read here, because the threads that download do not share the caller's limits.
        self._limits = current_limits()
        self._client = httpx2.Client(
            timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
            headers={"User-Agent": f"shardsmith/{version('shardsmith')}", "Accept-Encoding": "identity"},
        )
        self._closed = threading.Event()
        self._unreachable: Counter[str] = Counter()
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self._sockets_lock = threading.Lock()

    def close(self) -> None:
        self._closed.set()
        # Closing a socket does not wake the thread that waits on it, so Ctrl-C would wait for the time-out.
        with self._sockets_lock:
            for connection in self._sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        self._client.close()

    def fetch(self, remote: RemoteMedia) -> Media:
        """The downloaded file, or a `Reject`. A full disk is the machine's error, and stays an OSError."""
        digest = hashlib.sha256(remote.path.encode(errors="surrogatepass")).hexdigest()
        path = self._cache / digest[:2] / digest[2:40] / _file_name(remote.name)
        if not path.is_file():
            self._download_with_retries(remote.path, remote.name, path)
        media = Media.at(str(path), remote.name)
        self._limits.check("max_download_bytes", media.size, media.name)
        return media

    def _download_with_retries(self, url: str, name: str, path: Path) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_seconds_to_wait,
            sleep=self._closed.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        host, failures = name.split("/")[2], 0
        try:
            if self._unreachable[host] >= UNREACHABLE_IN_A_ROW:
                raise _UnreachableError("cannot be reached")
            retrying(self._download, url, name, path)
        except _DownloadError as error:
            failures = self._unreachable[host] + 1 if isinstance(error, _UnreachableError) else 0
            remedy = "; the next run tries again" if isinstance(error, _TransientError) else ""
            raise Reject("download_failed", f"{name} {error}{remedy}") from None
        finally:
            self._unreachable[host] = failures

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise _DownloadError("is no longer wanted")

    def _download(self, url: str, name: str, path: Path) -> None:
        self._check_open()
        draft = self._cache / f"{uuid.uuid4().hex}.part"
        try:
            with atomic_file(path, draft) as file, closing(self._get(url)) as response:
                _check_headers(response)
                if (length := response.headers.get("Content-Length", "")).isdecimal():
                    self._limits.check("max_download_bytes", int(length), name)
                deadline = time.monotonic() + SILENCE_SECONDS
                for piece in response.iter_bytes():
                    self._check_open()
                    self._limits.check("max_download_bytes", file.tell() + len(piece), name)
                    file.write(piece)
                    if time.monotonic() > deadline + file.tell() / SLOWEST_BYTES_A_SECOND:
                        raise _TransientError("arrives too slowly")
                if not file.tell():
                    raise _DownloadError("is empty")
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise _UnreachableError("has a certificate that is not trusted") from None
            raise _UnreachableError("cannot be reached") from None
        except httpx2.TimeoutException:
            raise _TransientError("timed out") from None
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, OverflowError, ValueError):
            raise _DownloadError("is not a valid http(s) address, or redirects to one that is not") from None
        except httpx2.HTTPError:
            raise _TransientError("broke off") from None

    def _get(self, url: str) -> httpx2.Response:
        # The client could follow redirects itself, but would read their bodies without any limit.
        request = self._client.build_request("GET", url, extensions={"trace": self._note_socket})
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._client.send(request, stream=True)
            if response.next_request is None:
                return response
            response.close()
            request = response.next_request
        raise _DownloadError("redirects without end")

    def _note_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            with self._sockets_lock:
                self._sockets.add(details["return_value"].get_extra_info("socket"))
            self._check_open()


def _check_headers(response: httpx2.Response) -> None:
    if (status := response.status_code) in _TRANSIENT_STATUSES:
        wait = response.headers.get("Retry-After", "")
        raise _TransientError(f"answered HTTP {status}", float(wait) if wait.isdecimal() else 0)
    if status != 200:
        raise _DownloadError(f"answered HTTP {status}")
    # A log-in or error page must not be cached in the picture's place.
    if response.headers.get("Content-Type", "").lower().startswith("text/html"):
        raise _DownloadError("is a web page, not a media file")


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
    return float(min(max(asked, FIRST_WAIT_SECONDS * 2 ** (state.attempt_number - 1)), LONGEST_WAIT_SECONDS))


def _file_name(address: str) -> str:
    name = re.sub(r"[^\w.-]", "_", unquote(address.rpartition("/")[2]), flags=re.ASCII)
    return name[-100:].strip(".") or "file"
