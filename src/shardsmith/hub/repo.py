"""A dataset repo on the Hub. Every call is retried after a transient error, and fails with a remedy."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import tenacity
from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    HfApi,
    RepoFile,
    errors,
    get_session,
    get_token,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, validate_repo_id  # type: ignore[attr-defined]

from ..errors import ShardsmithError, UsageError, logger
from .failures import HubFailure, failure_of
from .timeouts import LIBRARY_NAME, timing_out

T = TypeVar("T")

_ATTEMPTS = 10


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
        self._api = HfApi(token=token, library_name=LIBRARY_NAME)
        with_retries(self._prepare, private)
        self.url = f"{self._api.endpoint}/datasets/{self.id}"

    def _prepare(self, private: bool | None) -> None:
        with self._calling() as api:
            created = api.create_repo(
                self.id, repo_type="dataset", private=private is not False, exist_ok=True
            )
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
        self.upload([CommitOperationAdd("README.md", b"")])

    def head(self) -> tuple[str, dict[str, int]]:
        """The branch's latest commit, and the size of each file in it."""
        with self._calling() as api:
            commit = str(api.dataset_info(self.id, revision=self.revision).sha)
            entries = api.list_repo_tree(self.id, recursive=True, revision=commit, repo_type="dataset")
            return commit, {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}

    def read(self, path: str, commit: str) -> bytes:
        # A cache of its own, so that the user's gets no snapshot with only this file in it.
        with self._calling() as api, tempfile.TemporaryDirectory() as cache:
            file = api.hf_hub_download(self.id, path, repo_type="dataset", revision=commit, cache_dir=cache)
            return Path(file).read_bytes()

    def check_card(self, content: str) -> None:
        """As a commit would. The client's public check sends no token, and dumps the header anew."""
        with self._calling() as api:
            answer = get_session().post(
                f"{api.endpoint}/api/validate-yaml",
                json={"content": content, "repoType": "dataset"},
                headers=build_hf_headers(token=api.token, library_name=LIBRARY_NAME),
            )
            hf_raise_for_status(answer)

    def upload(self, additions: Sequence[CommitOperationAdd]) -> None:
        """Send the large files, whose content is then `b""` here. The others travel in their commit."""
        for addition in additions:
            # A failed attempt leaves a stream where it stopped, and the client would send only the rest.
            if isinstance(addition.path_or_fileobj, io.BufferedIOBase):
                addition.path_or_fileobj.seek(0)
        with self._calling() as api:
            api.preupload_lfs_files(self.id, additions, repo_type="dataset", revision=self.revision)

    def commit(self, operations: Sequence[CommitOperation], message: str, parent: str | None = None) -> None:
        with self._calling() as api:
            api.create_commit(
                self.id,
                operations,
                commit_message=message,
                repo_type="dataset",
                revision=self.revision,
                parent_commit=parent,
            )

    @contextmanager
    def _calling(self) -> Iterator[HfApi]:
        try:
            with timing_out():
                yield self._api
        except Exception as error:
            if (failure := failure_of(error, self.id)) is error:
                raise
            raise failure from error


def with_retries(attempt: Callable[..., T], *args: Any) -> T:
    """The client retries some calls briefly, but not creating a repo, checking a card or committing."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, HubFailure) and bool(error.retry_notice)
        ),
        wait=_seconds_to_wait,
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        before_sleep=_announce,
        reraise=True,
    )
    return retrying(attempt, *args)


def _failure(state: tenacity.RetryCallState) -> HubFailure:
    return cast(HubFailure, state.outcome and state.outcome.exception())


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    asked = _failure(state).wait
    return 2.0 ** (state.attempt_number - 1) if asked is None else asked


def _announce(state: tenacity.RetryCallState) -> None:
    seconds = state.upcoming_sleep
    wait = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    logger.warning("%s. Trying again in %s.", _failure(state).retry_notice, wait)
