"""What a builder lists: cheap records that point at media without opening it."""

import errno
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import Reject
from .limits import current_limits
from .locations import is_url
from .media_reads import watched
from .remote_files import fetch, remote_entry

# A path from another machine may lead into a folder that this user cannot enter, such as /root.
_NO_SUCH_FILE = {errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP}


@dataclass(frozen=True, slots=True)
class Media:
    """A media file, as it was when the corpus was listed. `Builder.find_media` makes these."""

    path: str
    name: str
    """What messages call it."""
    size: int = 0
    stamp: tuple[int, int] | None = None
    """Its modification and change times, or None if there is no such file."""

    def __init_subclass__(cls) -> None:
        # A dataclass with slots is made twice, the second time from the first one's methods.
        if (read := vars(cls).get("read")) and not hasattr(read, "__wrapped__"):
            cls.read = watched(read)  # type: ignore[method-assign]

    @classmethod
    def at(cls, path: str, name: str) -> "Media":
        if is_url(path):
            entry = remote_entry(path)
            # A store has one version mark where a disk has two times.
            return (
                cls(entry.path, name, entry.size, (entry.version, 0))
                if entry and entry.version is not None
                else cls(path, name)
            )
        try:
            status = os.stat(path)
        except ValueError:
            return cls(path, name)
        except OSError as error:
            if error.errno not in _NO_SUCH_FILE:
                raise
            return cls(path, name)
        if not stat.S_ISREG(status.st_mode):
            return cls(path, name)
        # The change time gives away an edit that restores the modification time.
        return cls(path, name, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))

    @property
    def found(self) -> bool:
        return self.stamp is not None

    @property
    def local_path(self) -> str | None:
        """A file that holds just these bytes, for a reader that seeks. If None, call `read`."""
        # `read` is what rejects a missing, empty or forbidden file.
        return self.path if self.size and os.access(self.path, os.R_OK) else None

    @watched
    def read(self) -> bytes:
        """The file's bytes. A missing, empty or forbidden file rejects the row; a failing disk does not."""
        if not self.found:
            raise Reject("missing_media", f"{self.name} does not exist")
        current_limits().check("max_record_bytes", self.size, self.name)
        if not (content := fetch(self.path) if is_url(self.path) else self._read_local()):
            raise Reject("empty_media", f"{self.name} is empty")
        return content

    def _read_local(self) -> bytes:
        try:
            with open(self.path, "rb", buffering=0) as file:
                return file.read()
        except PermissionError:
            raise Reject("unreadable_media", f"{self.name} cannot be read: permission denied") from None

    def stored(self, content: bytes) -> dict[str, Any]:
        """`content` under this file's name, as `datasets` stores audio and images."""
        name = os.path.basename(self.path).encode(errors="replace").decode()
        return {"bytes": content, "path": name}


@dataclass(frozen=True, slots=True)
class Record:
    """One row of a corpus."""

    key: str
    """Its name in the corpus. The engine makes it unique within the split, and safe as a file name."""
    fields: Mapping[str, Any]
    """A value for each of the builder's columns: what JSON holds, with `Media` at any depth."""
    source: str = ""
    """Where it is written down, such as `hi/train.tsv line 812`."""
    speaker: str = ""
    """Who speaks in it, if the corpus says. It is no column: the report finds leaks between splits by it."""
