"""Paths that may be fsspec URLs. A local one is a `Path`; any other is a `UPath`, which acts like one."""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from ..errors import Reject, ShardsmithError, UsageError, storage_error
from ..options import using
from .forks import use_client
from .streams import RangeStream

T = TypeVar("T")
R = TypeVar("R")

IN_ARCHIVE = "archive://"
PIECE_BYTES = 8 << 20
"""What one request fetches where requests are scarce, or all of a file will be read."""
_URL = re.compile(r"(?!file://)[A-Za-z][\w+.-]+://")
_PACKAGE_OF = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "abfs": "adlfs", "az": "adlfs"}
_REQUESTS_AT_ONCE = 16
_READ_AHEAD_BYTES = 1 << 20
# A bucket that may not be listed answers 403 for a file that it lacks.
_NO_SUCH_PAGE = (403, 404, 410)
# The libraries behind fsspec raise errors of their own for a bad address or missing credentials.
_CLIENT_LIBRARIES = ("aiohttp", "azure", "botocore", "gcsfs", "google", "httpx", "huggingface_hub", "s3fs")

# Not kept in each `Media`, because records are written to disk and these may be secrets.
_storage_options: ContextVar[Mapping[str, Any]] = ContextVar("storage_options")


def parse_storage_options(value: Any) -> dict[str, Any]:
    options = json.loads(value) if isinstance(value, str) else value
    if not isinstance(options, Mapping):
        raise ValueError("it takes a JSON object")
    return dict(options)


@contextmanager
def using_storage_options(options: Mapping[str, Any] | None) -> Iterator[None]:
    """Within this, `location` opens URLs with `options`, and a storage client's error is an OSError."""
    try:
        with using(_storage_options, options or {}):
            yield
    except Exception as error:
        if isinstance(error, OSError) or not type(error).__module__.startswith(_CLIENT_LIBRARIES):
            raise
        raise OSError(
            f"{str(error).rstrip('.')}. Check the URL, the credentials and --storage-options"
        ) from error


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def local_part(path: str) -> str:
    """A URL's path without the slash that it has before a drive of Windows, as in `/C:/data`."""
    return path[1:] if os.path.splitdrive(path[1:])[0].endswith(":") and path[0] == "/" else path


def location(value: Any, storage_options: Mapping[str, Any] | None = None) -> Path:
    """The absolute path or URL that a user named. Options may be grouped by protocol: `{"s3": {...}}`."""
    if hasattr(value, "storage_options") and not isinstance(value, Path):
        return reconnected(value) if is_on_hdfs(value) else cast(Path, value)
    # Usually a shell variable that is not set.
    if not (text := os.fspath(value)):
        raise UsageError("A path is empty. Name a folder, or . for the current one.")
    if not is_url(text):
        return Path(os.path.abspath(os.path.expanduser(local_part(text.removeprefix("file://")))))
    if text.startswith(IN_ARCHIVE):
        return cast(Path, import_module(".archive_urls", __package__).archive_path(text))
    from fsspec.registry import known_implementations
    from upath import UPath

    if is_on_hub(text):
        import_module(".hub_urls", __package__)
    protocol = text.partition("://")[0]
    options = storage_options or _storage_options.get({})
    if options and all(
        name in known_implementations and isinstance(part, Mapping) for name, part in options.items()
    ):
        options = options.get(protocol, {})
    # Listings that fsspec remembers would hide what another process wrote.
    options = {"use_listings_cache": False, **options}
    use_client(protocol)
    try:
        if is_on_hdfs(text):
            path = import_module(".hdfs_urls", __package__).hdfs_path(text, options)
        else:
            path = UPath(text.rstrip("/"), **options)
        _ = path.fs
    except ImportError as error:
        remedy = f"pip install {_PACKAGE_OF[protocol]}" if protocol in _PACKAGE_OF else error
        raise ShardsmithError(f"{protocol}:// needs a package that is not installed: {remedy}") from None
    except (OSError, TypeError, ValueError) as error:
        also = "JAVA_HOME, HADOOP_HOME, CLASSPATH " if protocol == "hdfs" else ""
        raise UsageError(
            f"{text} cannot be opened: {error}. Check it, {also}and --storage-options."
        ) from None
    return cast(Path, path)


def is_remote(path: Path) -> bool:
    return not isinstance(cast(object, path), Path)


def is_on_hub(place: object) -> bool:
    return str(place).startswith("hf://")


def is_on_hdfs(place: object) -> bool:
    return str(place).startswith(("hdfs://", "webhdfs://"))


def forget_listings(place: object) -> None:
    """The Hub's client ignores `use_listings_cache`, so without this it would never see a later push."""
    if is_on_hub(place):
        import_module(".hub_urls", __package__).HubFileSystem.clear_instance_cache()


def filesystem(path: Path) -> tuple[Any, str]:
    """The fsspec filesystem of a remote path, and its name there."""
    remote = cast(Any, reconnected(path))
    return remote.fs, remote.path


def reconnected(path: Path) -> Path:
    """`path` on this process's own connection. One that was inherited through a fork cannot be used."""
    return location(str(path), cast(Any, path).storage_options) if is_remote(path) else path


def public_name(path: Path | str) -> str:
    """A path or URL without the password or signature that it may hold."""
    name = re.sub(r"(?<=://)[^/@]*:[^/@]*@", "", str(path))
    return name.partition("?")[0] if name.startswith(("http://", "https://")) else name


def fetch(url: str) -> bytes:
    remote, path = filesystem(location(url))
    try:
        return bytes(remote.cat_file(path))
    except (FileNotFoundError, Reject, ShardsmithError):
        raise
    except Exception as error:
        # The file was listed a moment ago, so the error is the store's or the credentials', never the row's.
        raise OSError(f"{url} could not be fetched: {error}") from error


def open_stream(path: Path | str) -> BinaryIO:
    """For reading. A remote file reads a little ahead, where fsspec would fetch up to 50 MB at each seek."""
    if not is_url(str(path)):
        return open(path, "rb")
    ahead = PIECE_BYTES if is_on_hub(path) else _READ_AHEAD_BYTES
    remote = RemoteRanges(location(path))
    return io.BufferedReader(RangeStream(remote.read_at, remote.file().size), ahead)


def is_absent(error: BaseException) -> bool:
    """Whether the file is not there. Over HTTP, fsspec also says so when the server fails or is gone."""
    if not isinstance(error, FileNotFoundError):
        return False
    if isinstance(cause := error.__cause__, TimeoutError):
        return False
    return not type(cause).__module__.startswith("aiohttp") or getattr(cause, "status", 0) in _NO_SUCH_PAGE


def for_each(place: Path, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`function` of each item; several at a time if `place` is remote, where each call mostly waits."""
    if not is_remote(place):
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(function, items))


class RemoteRanges:
    """A remote file that makes one request for each read, and survives a fork."""

    def __init__(self, path: Path) -> None:
        self._path, self._process = path, 0

    def file(self) -> Any:
        if self._process != os.getpid():
            remote, name = filesystem(self._path)
            self._opened, self._process = remote.open(name, "rb", cache_type="none"), os.getpid()
        return self._opened

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            (file := self.file()).seek(offset)
            return bytes(file.read(size))
        # Each client has errors of its own, and a decoder would take them for damage.
        except Exception as error:
            if is_absent(error) or isinstance(error, MemoryError):
                raise
            raise storage_error(public_name(self._path), error) from error
