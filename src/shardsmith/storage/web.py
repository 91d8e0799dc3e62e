"""Asks strangers' servers for files over http(s), and names each way in which that fails."""

import asyncio
import ipaddress
import math
import re
import socket
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from ..limits import Limits
from .web_rules import FAILED, PRIVATE, REFUSED, DeadLink, WebRules

# A server that drips never falls silent. After the time-out it has to keep up this average.
_SLOWEST_BYTES_A_SECOND = 10_000
# An answer that states no length may be a radio's, and have no end.
_TIMEOUTS_OF_A_STREAM = 60
WAITS_SECONDS = (0.1, 0.4)
"""Before each further attempt. Rows wait for each other, so longer outages are left to the next run."""
LONGEST_WAIT_SECONDS = 30.0
# Otherwise a host that is gone would cost every one of its rows a time-out.
UNREACHABLE_IN_A_ROW = 32
_MAX_REDIRECTS = 20
_SMALL_BYTES = 1 << 20
_REDIRECTS = {301, 302, 303, 307, 308}
# 520 to 524 are Cloudflare's words for a server behind it that is down.
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504, *range(520, 525)}
_OPTING_OUT = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_RULES_WITH_VALUES = {"max-image-preview", "max-snippet", "max-video-preview", "unavailable_after"}
_TYPES_OF_PAGES = ("text/html", "application/xhtml", "multipart/x-mixed-replace")
_WEB_PAGE = re.compile(
    rb"(?is)(\xef\xbb\xbf)?\s*(?=<)(?!.*<svg).*<(!doctype\s+html|html|head|body|script|meta|title|h1|div|p)\b"
)
_KEPT_IN_A_URL = "%/?:@!$&'()*+,;=[]|^"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass
class _Failure(Exception):
    problem: str
    reason: str = FAILED
    status: int | None = None
    is_transient: bool = False
    wait: float | None = None
    """The least seconds before another attempt. None if one in this run is not worth its time."""


class _PrivateAddress(OSError):
    pass


class WebClient:
    """It is made, used and closed in one event loop."""

    def __init__(self, rules: WebRules, limits: Limits) -> None:
        self._rules, self._limits, self._proxies = rules, limits, getproxies()
        self._slots = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, rules.per_host))
        self._unreachable: Counter[str] = Counter()
        # Checked as each socket is made, a name cannot resolve to one address now and to another later.
        self._direct = _session(rules.timeout, None if rules.reaches_private else _public_socket)
        self._proxied = _session(rules.timeout, None)

    async def close(self) -> None:
        await self._direct.close()
        await self._proxied.close()

    async def fetch(self, address: str, name: str, path: Path) -> bytes | None:
        """A small file's bytes; a large one is written to `path`. A full disk stays an OSError."""
        waits = list(WAITS_SECONDS if self._rules.retries else ())
        while True:
            try:
                return await self._attempt(address, name, path)
            except _Failure as failure:
                if failure.wait is None or not waits:
                    link = DeadLink(failure.reason, f"{name} {failure.problem}")
                    link.status, link.is_transient = failure.status, failure.is_transient
                    raise link from None
                await asyncio.sleep(min(max(failure.wait, waits.pop(0)), LONGEST_WAIT_SECONDS))

    async def _attempt(self, address: str, name: str, path: Path) -> bytes | None:
        try:
            # The session could follow redirects itself, but would know nothing of our rules for each hop.
            for _ in range(_MAX_REDIRECTS + 1):
                url = _as_url(address)
                async with self._slots[url.raw_host or ""], await self._get(url) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        self._check_headers(response, name)
                        return await self._body(response, name, path)
                    address = urljoin(str(url), response.headers["Location"])
        except (OverflowError, ValueError):
            raise _Failure("is not a valid http(s) address, or redirects to one that is not") from None
        except TimeoutError:
            raise _Failure("timed out", is_transient=True) from None
        except aiohttp.ClientResponseError:
            raise _Failure("gave an answer that is not valid HTTP") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise _Failure("broke off", is_transient=True, wait=0) from None
        raise _Failure("redirects without end")

    async def _get(self, url: URL) -> aiohttp.ClientResponse:
        host = f"{url.raw_host}:{url.port}"
        if self._unreachable[host] >= UNREACHABLE_IN_A_ROW:
            raise _Failure("cannot be reached", is_transient=True)
        try:
            # Once to connect and once for the headers, which may drip too.
            async with asyncio.timeout(2 * self._rules.timeout):
                proxy = await self._proxy_for(url)
                session = self._proxied if proxy else self._direct
                response = await session.get(url, allow_redirects=False, proxy=proxy)
        except (_PrivateAddress, socket.gaierror, aiohttp.ClientConnectorError) as error:
            failure = _not_connected(getattr(error, "os_error", error))
        except (aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError):
            failure = _Failure("cannot be reached", is_transient=True)
        else:
            del self._unreachable[host]
            return response
        self._unreachable[host] += failure.is_transient
        raise failure

    async def _proxy_for(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.raw_host}:{url.port}", self._proxies):
            return None
        if not self._rules.reaches_private:
            for *_, place in await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port):
                _check_public(str(place[0]))
        return proxy if "://" in proxy else f"http://{proxy}"

    def _check_headers(self, response: aiohttp.ClientResponse, name: str) -> None:
        if (status := response.status) != 200:
            asked, is_transient = response.headers.get("Retry-After", ""), status in _TRANSIENT_STATUSES
            wait = (float(asked) if asked.isdecimal() else 0) if is_transient else None
            raise _Failure(f"answered HTTP {status}", status=status, is_transient=is_transient, wait=wait)
        if self._rules.honours_robots and (rule := _opting_out(response.headers.getall("X-Robots-Tag", ()))):
            raise _Failure(f"opts out with X-Robots-Tag: {rule}, which --ignore-robots overrides", REFUSED)
        if response.headers.get("Content-Type", "").lower().startswith(_TYPES_OF_PAGES):
            raise _Failure("is a web page, not a media file")
        self._limits.check("max_download_bytes", response.content_length or 0, name)

    async def _body(self, response: aiohttp.ClientResponse, name: str, path: Path) -> bytes | None:
        now, timeout = asyncio.get_running_loop().time, self._rules.timeout
        started, held, size = now(), list[bytes](), 0
        last = started + (math.inf if response.content_length else _TIMEOUTS_OF_A_STREAM * timeout)
        file: BinaryIO | None = None
        # The session's own time-out never comes after a malformed chunk.
        async with asyncio.timeout(timeout) as clock, AsyncExitStack() as stack:
            async for piece in response.content.iter_any():
                self._limits.check("max_download_bytes", size := size + len(piece), name)
                clock.reschedule(min(timeout + min(now(), started + size / _SLOWEST_BYTES_A_SECOND), last))
                held.append(piece)
                if size > _SMALL_BYTES:
                    if not file:
                        _check_start(b"".join(held))
                        file = stack.enter_context(path.open("wb"))
                    file.writelines(held)
                    held.clear()
        return None if file else _check_start(b"".join(held))


def _session(timeout: float, socket_factory: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Most hosts of a list are asked once, and their idle sockets would use up the file descriptors.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=0.5, socket_factory=socket_factory),
        timeout=aiohttp.ClientTimeout(connect=timeout, sock_read=timeout),
        headers={"User-Agent": f"shardsmith/{version('shardsmith')}", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=1 << 16,
    )


def _as_url(address: str) -> URL:
    """With its escapes as they are, since a signature may cover them."""
    parts = urlsplit(address := address.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[\x00-\x1f]", address):
        raise ValueError(address)
    site = URL(f"{parts.scheme}://{parts.netloc}")
    rest = (parts.path or "/") + (parts.query and f"?{parts.query}")
    return URL(f"{site}{quote(rest, _KEPT_IN_A_URL, errors='surrogateescape')}", encoded=True)


def _check_start(content: bytes) -> bytes:
    if not content:
        raise _Failure("is empty")
    if _WEB_PAGE.match(content[:1024]):
        raise _Failure("is a web page, not a media file")
    return content


def _not_connected(error: OSError) -> _Failure:
    if isinstance(error, _PrivateAddress):
        return _Failure("leads to a private network, which --no-private-addresses forbids", PRIVATE)
    if hasattr(error, "verify_code"):
        return _Failure("has a certificate that is not trusted", is_transient=True)
    # A name that is gone looks the same as any name does while the network is down.
    if isinstance(error, socket.gaierror):
        return _Failure("names a host that is not known", is_transient=True)
    return _Failure("cannot be reached", is_transient=True, wait=0)


def _opting_out(headers: Iterable[str]) -> str | None:
    """The first rule that does. As in `googlebot: noindex`, rules may be for one crawler alone."""
    for header in headers:
        crawler = "shardsmith"
        for rule in map(str.strip, header.lower().split(",")):
            named, colon, rest = map(str.strip, rule.partition(":"))
            if colon and named not in _RULES_WITH_VALUES and " " not in named:
                crawler, rule = named, rest
            # People also part rules with spaces or semicolons.
            words = _OPTING_OUT.intersection(re.split(r"[\s;]+", re.sub(r":\s*", ":", rule)))
            if words and crawler in ("shardsmith", "*"):
                return min(words)
    return None


def is_public(host: str) -> bool:
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not address.is_multicast


def _check_public(host: str) -> None:
    if not is_public(host):
        raise _PrivateAddress("private")


def _public_socket(place: tuple[Any, ...]) -> socket.socket:
    family, kind, protocol, _, (host, *_) = place
    _check_public(host)
    return socket.socket(family, kind, protocol)
