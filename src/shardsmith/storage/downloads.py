"""Downloads one address into a cache, within limits of time and size."""

import hashlib
import re
import socket
import threading
import time
import uuid
from collections import Counter
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from weakref import WeakSet

import httpx2
import tenacity

from ..errors import Reject
from ..limits import current_limits
from .files import atomic_file

CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 30.0
# A server that drips never falls silent. After SILENCE_SECONDS it has to keep up this average.
SLOWEST_BYTES_A_SECOND = 10_000
ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 30.0
# Otherwise a host that is gone would cost every one of its rows a full set of time-outs.
UNREACHABLE_IN_A_ROW = 32
_MAX_REDIRECTS = 20
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}


class _DownloadError(Exception):
    pass


class _TransientError(_DownloadError):
    def __init__(self, problem: str, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class _UnreachableError(_TransientError):
    pass


class Downloads:
    """Safe to use from several threads, and from several builds at once."""

    def __init__(self, cache: Path) -> None:
        # Read here, because the threads that download do not share the caller's limits.
        self._cache, self._limits = cache, current_limits()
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

    def fetch(self, url: str, name: str) -> Path:
        """The file at `url`, or a `Reject`. A full disk is the machine's error, and stays an OSError."""
        digest = hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()
        path = self._cache / digest[:2] / digest[2:40] / _file_name(name)
        if not path.is_file():
            try:
                self._download_with_retries(url, name, path)
            except _DownloadError as error:
                remedy = "; the next run tries again" if isinstance(error, _TransientError) else ""
                raise Reject("download_failed", f"{name} {error}{remedy}") from None
        self._limits.check("max_download_bytes", path.stat().st_size, name)
        return path

    def _download_with_retries(self, url: str, name: str, path: Path) -> None:
        host = name.split("/")[2]
        if self._unreachable[host] >= UNREACHABLE_IN_A_ROW:
            raise _TransientError("cannot be reached")
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_seconds_to_wait,
            sleep=self._closed.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        failures = 0
        try:
            retrying(self._download, url, name, path)
        except _UnreachableError:
            failures = self._unreachable[host] + 1
            raise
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
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise _UnreachableError(
                "has a certificate that is not trusted" if untrusted else "cannot be reached"
            ) from None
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
