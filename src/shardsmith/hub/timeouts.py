"""Time-outs for a push. `huggingface_hub` has one client for the whole process, which waits forever."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import get_session
from huggingface_hub.utils import _http

LIBRARY_NAME = "shardsmith"
# Of silence, not of a whole upload. The Hub gives up on a commit after 60 s, and should answer first.
_SECONDS = 120.0

_lock = threading.Lock()


def _add_timeout(request: httpx2.Request) -> None:
    """Other threads share the client. Only the requests that send an LFS file do not bear our name."""
    is_upload = request.method == "PUT" or "git-lfs" in request.headers.get("Content-Type", "")
    if is_upload or request.headers.get("User-Agent", "").startswith(LIBRARY_NAME):
        given = request.extensions.get("timeout", {})
        limits = {phase: given.get(phase) or _SECONDS for phase in ("connect", "read", "write", "pool")}
        request.extensions = {**request.extensions, "timeout": limits}


class _Factory:
    """Stands in for the user's, since the library makes a new client after a connection has failed."""

    def __init__(self) -> None:
        self.original, self.users = _http._GLOBAL_CLIENT_FACTORY, 0
        self.clients: list[httpx2.Client] = []

    def __call__(self) -> httpx2.Client:
        return self.adopt(self.original())

    def adopt(self, client: httpx2.Client) -> httpx2.Client:
        client.event_hooks["request"].append(_add_timeout)
        self.clients.append(client)
        return client


@contextmanager
def timing_out() -> Iterator[None]:
    """Afterwards the client is as it was. `set_client_factory` would close it under its other users."""
    with _lock:
        if not isinstance(factory := _http._GLOBAL_CLIENT_FACTORY, _Factory):
            (factory := _Factory()).adopt(get_session())
            _http._GLOBAL_CLIENT_FACTORY = factory
        factory.users += 1
    try:
        yield
    finally:
        with _lock:
            factory.users -= 1
            if not factory.users:
                if _http._GLOBAL_CLIENT_FACTORY is factory:
                    _http._GLOBAL_CLIENT_FACTORY = factory.original
                for client in factory.clients:
                    client.event_hooks["request"].remove(_add_timeout)
