"""How addresses are asked for, and the reject for one that fails. `web`, the client, is slow to import."""

from dataclasses import dataclass
from typing import Self

from ..errors import Reject

FAILED, REFUSED, PRIVATE = DEAD_LINKS = ("download_failed", "download_refused", "private_address")
"""The reasons of a `DeadLink`."""


class DeadLink(Reject):
    """An address that gives no file."""

    status: int | None = None
    """HTTP's, if the server answered with another than 200."""
    is_transient = False
    """Whether asking again may help."""

    def at(self, key: str, source: str) -> Self:
        named = super().at(key, source)
        named.status, named.is_transient = self.status, self.is_transient
        return named


def is_transient(outcome: object) -> bool:
    return isinstance(outcome, DeadLink) and outcome.is_transient


@dataclass(frozen=True)
class WebRules:
    per_host: int = 64
    """Requests at once."""
    timeout: float = 10.0
    """Seconds to connect, and of silence."""
    retries: bool = True
    honours_robots: bool = False
    reaches_private: bool = True
