"""A dataset repo on the Hub. Every call is retried after a transient error, and fails with a remedy."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import tenacity
from huggingface_hub import CommitOperationAdd, HfApi, RepoFile, errors, get_token
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from ..errors import ShardsmithError, UsageError, logger

T = TypeVar("T")

_ATTEMPTS = 8
_MAX_WAIT_SECONDS = 600
# 409 and 412 mean that another commit got in first. The attempt is made again, on top of that one.
_TRANSIENT_STATUSES = {408, 409, 412, 429}


class Repo:
    def __init__(self, repo_id: str, private: bool | None, revision: str | None, token: str | None) -> None:
        """Create the repo and the branch where they are missing, and prove that the token can write."""
        try:
            validate_repo_id(repo_id)
        except errors.HFValidationError:
            raise UsageError(f"{repo_id!r} is not a repo name such as user/dataset.") from None
        if not (token := token or get_token()):
            raise ShardsmithError("There is no Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")
        self.id, self.revision = repo_id, revision or "main"
        self._api = HfApi(token=token, library_name="shardsmith")
        self.with_retries(self._prepare, private)
        self.url = f"{self._api.endpoint}/datasets/{self.id}"
        self.commit = partial(self._api.create_commit, self.id, repo_type="dataset", revision=self.revision)

    def _prepare(self, private: bool | None) -> None:
        api = self._api
        created = api.create_repo(self.id, repo_type="dataset", private=private is not False, exist_ok=True)
        self.id = created.repo_id
        try:
            found = api.dataset_info(self.id, revision=self.revision)
        except errors.RevisionNotFoundError:
            api.create_branch(self.id, branch=self.revision, repo_type="dataset", exist_ok=True)
            found = api.dataset_info(self.id, revision=self.revision)
        if private and found.private is False:
            raise ShardsmithError(f"{self.id} is public. Make it private in its settings, or drop --private.")
        if private is False and found.private:
            logger.warning("%s exists and stays private. Change that in its settings.", self.id)
        # With a read-only token, creating a repo that exists looks like success. This sends no file.
        probe = CommitOperationAdd("README.md", b"")
        api.preupload_lfs_files(self.id, [probe], repo_type="dataset", revision=self.revision)

    def head(self) -> tuple[str, dict[str, int]]:
        """The branch's latest commit, and the size of each file in it."""
        commit = str(self._api.dataset_info(self.id, revision=self.revision).sha)
        entries = self._api.list_repo_tree(self.id, recursive=True, revision=commit, repo_type="dataset")
        return commit, {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}

    def read(self, path: str, commit: str) -> str:
        # A cache of its own, so that the user's gets no snapshot with only this file in it.
        with tempfile.TemporaryDirectory() as cache:
            file = self._api.hf_hub_download(
                self.id, path, repo_type="dataset", revision=commit, cache_dir=cache
            )
            return Path(file).read_bytes().decode("utf-8-sig", errors="replace")

    def with_retries(self, attempt: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """The client retries uploads by itself, but not creating a repo, checking a card or committing."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=_seconds_to_wait,
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            before_sleep=lambda state: logger.warning(
                "The Hub is busy. Trying again in %.0f s.", state.upcoming_sleep
            ),
            reraise=True,
        )
        try:
            return retrying(attempt, *args, **kwargs)
        except Exception as error:
            if _cause(error) or isinstance(error, errors.OfflineModeIsEnabled):
                raise ShardsmithError(self._explain(_cause(error) or error)) from error
            raise

    def _explain(self, error: BaseException) -> str:
        status = _status(error)
        if status == 401:
            return (
                "The Hub refused the token (401). Run `hf auth login` with a valid one, or correct HF_TOKEN."
            )
        if status == 403:
            return (
                f"The token may not write to {self.id} (403). Use one with write access to it, or check the "
                f"name and the storage quota. {getattr(error, 'server_message', None) or ''}"
            ).strip()
        return f"The push to {self.id} stopped: {str(error).strip()} Run the same command again to continue."


def _cause(error: BaseException | None) -> BaseException | None:
    """The network's or the Hub's error behind `error`. The client wraps some, and misreads others."""
    while error:
        # Its card check parses the answer before the status, so a gateway's error page is a JSON error.
        if isinstance(error, errors.HfHubHTTPError | httpx2.HTTPError | json.JSONDecodeError):
            return error
        error = error.__cause__
    return None


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_transient(error: BaseException) -> bool:
    status = _status(cause := _cause(error))
    return bool(cause) and (status is None or status >= 500 or status in _TRANSIENT_STATUSES)


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    response = getattr(_cause(state.outcome.exception() if state.outcome else None), "response", None)
    asked = response.headers.get("Retry-After", "") if response is not None else ""
    return min(_MAX_WAIT_SECONDS, int(asked) if asked.isdecimal() else 2 ** (state.attempt_number - 1))
