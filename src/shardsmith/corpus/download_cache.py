"""Downloads that are kept for later passes and runs, in the `datasets` cache. So are their failures."""

import hashlib
import json
import uuid
from contextlib import suppress
from itertools import product
from pathlib import Path

from ..record import Media
from ..storage.files import atomic_file, move, sync
from ..storage.web_rules import DeadLink, WebRules
from .remote import RemoteMedia, file_name

CACHE_NAME = "shardsmith-media"
# No file's name starts with a dot.
_FAILURE = ".failure"


class CacheEntry:
    """Several builds may use one at once."""

    def __init__(self, cache: Path, remote: RemoteMedia, rules: WebRules) -> None:
        # A file serves any build whose rules are no stricter than those that it was fetched by.
        robots = [" robots"] if rules.honours_robots else ["", " robots"]
        public = ["", " public"] if rules.reaches_private else [" public"]
        asked = map("".join, product([remote.path], robots, public))
        digests = (hashlib.sha256(one.encode(errors="surrogatepass")).hexdigest() for one in asked)
        self._paths = [cache / digest[:2] / digest[2:40] / file_name(remote.name) for digest in digests]
        self._path, self._name = self._paths[0], remote.name
        self.draft = cache / f"{uuid.uuid4().hex}.part"

    def file(self) -> Media | None:
        files = (Media.at(str(path), self._name) for path in self._paths)
        return next((file for file in files if file.found), None)

    def failure(self) -> DeadLink | None:
        with suppress(FileNotFoundError, TypeError, ValueError):
            link = DeadLink("")
            link.reason, link.detail, link.status, link.is_transient = json.loads(
                self._path.with_name(_FAILURE).read_bytes()
            )
            return link
        return None

    def keep_file(self, content: bytes | None) -> Media:
        """Without `content`, it lies in `draft`."""
        if content:
            self.draft.write_bytes(content)
        sync(self.draft)
        move(self.draft, self._path)
        return Media.at(str(self._path), self._name)

    def keep_failure(self, link: DeadLink) -> None:
        with atomic_file(self._path.with_name(_FAILURE), self.draft) as file:
            file.write(json.dumps([link.reason, link.detail, link.status, link.is_transient]).encode())
