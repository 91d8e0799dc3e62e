"""What an error of the Hub's clients means: whose fault it is, whether to retry, and how long to wait."""

import json
import re

import httpx2
from huggingface_hub import constants, errors
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from ..errors import ShardsmithError

# 409 and 412 mean that another commit got in first. The attempt is made again, on top of that one.
_TRANSIENT_STATUSES = {408, 409, 412, 429}
_WINDOW_SECONDS = 300
# An hourly quota is waited out, and a daily one is not.
_MAX_WAIT_SECONDS = 2 * 3600
_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
# The quota of an action, such as committing, is told only in words.
_QUOTA = re.compile(r"rate limit for ([\w ]+(?:\(.*?\))?)")
_QUOTA_WAIT = re.compile(r"retry this action in \D*?(\d+|an?) (second|minute|hour|day)")
# hf_xet raises built-in exceptions, which have the status only in their text.
_XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3})")
_XET_DISK = re.compile(r"I/O error: .*\(os error \d+\)")
_AGAIN = "Run the same command again to continue."


class HubFailure(ShardsmithError):
    """A call failed. It is no OSError, so that nothing takes it for a fault of the dataset's folder."""

    def __init__(
        self, message: str, status: int | None = None, retry_notice: str = "", wait: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_notice = retry_notice
        """Empty if a retry would not help."""
        self.wait = wait
        """The seconds that the Hub asks for."""


def failure_of(raised: Exception, repo_id: str) -> Exception:
    """The error to raise for one that came out of the client."""
    error = _cause(raised)
    if isinstance(error, ShardsmithError) or not isinstance(
        error, httpx2.HTTPError | OSError | RuntimeError | ValueError
    ):
        return error
    stopped, detail = f"The push to {repo_id} stopped", " ".join(str(error).split()).rstrip(".")
    if (is_xet := bool(_XET_DISK.search(detail))) or _is_local(error):
        # hf_xet does not say which file it was, and keeps some of its own.
        cache = f", and that of {constants.HF_XET_CACHE}" if is_xet else ""
        return ShardsmithError(
            f"{stopped} at a file on your side: {detail}. Check the dataset's storage{cache}. {_AGAIN}"
        )
    response = getattr(error, "response", None)
    in_text = _XET_STATUS.search(detail)
    status = response.status_code if response is not None else int(in_text[1]) if in_text else None
    said = " ".join((getattr(error, "server_message", None) or "").split())
    if status == 401 or type(error).__name__ == "XetAuthenticationError":
        message = (
            "The Hub refused the token (401). Run `hf auth login` with a valid one, or correct HF_TOKEN."
        )
        # Xet's own token is short-lived, and the next attempt gets a new one.
        is_stale = response is None and "xet-write-token" not in detail
        return HubFailure(message, status, "The Hub's storage refused its token" if is_stale else "")
    if status == 403:
        message = (
            f"The token may not write to {repo_id} (403). Use one with write access to it, or check the "
            f"name and the storage quota. {said}"
        )
        return HubFailure(message.strip(), status)
    if status == 400 and response is not None and response.url.path.endswith("/validate-yaml"):
        return HubFailure(
            f"The Hub refuses the card for {repo_id}: {(said or detail).rstrip('.')}. Fix the header of "
            "README.md, in the dataset's folder or in the repo.",
            status,
        )

    if isinstance(error, httpx2.TimeoutException):
        detail = "no answer came in time"
    elif status and response is not None and said:
        detail = f"{said.rstrip('.')} ({status})"
    message = f"{stopped}, as a request to the Hub failed: {detail or type(error).__name__}. {_AGAIN}"
    notice, wait = _advice(status, httpx2.Headers() if response is None else response.headers, said)
    if not _is_transient(error, status) or (wait or 0) > _MAX_WAIT_SECONDS:
        return HubFailure(message, status)
    return HubFailure(message, status, notice, wait)


def _cause(error: Exception) -> Exception:
    """The client wraps some errors: that of an upload, of a download, and of a refused card."""
    is_wrapper = type(error) in (RuntimeError, ValueError, errors.LocalEntryNotFoundError)
    return _cause(error.__cause__) if is_wrapper and isinstance(error.__cause__, Exception) else error


def _is_local(error: Exception) -> bool:
    """A network disk can time out too, but its error has a number, and those of hf_xet have none."""
    if not isinstance(error, OSError) or type(error).__module__.startswith(("hf_xet", "huggingface_hub")):
        return False
    return error.errno is not None or not isinstance(error, ConnectionError | TimeoutError)


def _is_transient(error: Exception, status: int | None) -> bool:
    if status:
        return status >= 500 or status in _TRANSIENT_STATUSES
    # The client parses some answers before their status, so a gateway's error page is a JSON error.
    if isinstance(error, json.JSONDecodeError):
        return True
    return not isinstance(error, errors.OfflineModeIsEnabled | ValueError)


def _advice(status: int | None, headers: httpx2.Headers, said: str) -> tuple[str, float | None]:
    """What to tell the user, and how long the Hub wants us to wait."""
    asked = headers.get("Retry-After", "")
    retry_after = int(asked) if asked.isdecimal() else None
    if status != 429:
        return f"The Hub is busy ({status})" if status else "A request to the Hub failed", retry_after
    # This goes first: the RateLimit header beside it is about requests, which have a shorter window.
    if quota := _QUOTA.search(said):
        told = _QUOTA_WAIT.search(said)
        wait = (int(told[1]) if told[1].isdecimal() else 1) * _SECONDS_IN[told[2]] if told else 3600
        # The Hub rounds to the minute.
        return f"The Hub's quota for {quota[1].strip()} is used up", wait + 60
    notice, limit = "The Hub's rate limit is reached", parse_ratelimit_headers(headers)
    if limit and not limit.remaining:
        return notice, limit.reset_in_seconds + 1
    return notice, _WINDOW_SECONDS if retry_after is None else retry_after
