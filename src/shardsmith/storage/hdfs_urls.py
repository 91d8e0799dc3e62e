"""`hdfs://` and `webhdfs://` paths, made to act as other stores' do. Importing this registers them."""

import errno
import os
import posixpath
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import upath.registry
from fsspec.implementations.arrow import HadoopFileSystem
from fsspec.implementations.webhdfs import WebHDFS
from pyarrow.fs import FileType
from upath import UPath


class _WholeFiles:
    """HDFS shows a file while it is being written, where an object store shows all of it or none."""

    def put_file(self: Any, lpath: str, rpath: str, **options: Any) -> None:
        draft = posixpath.join(posixpath.dirname(rpath), f".{uuid.uuid4().hex}.part")
        try:
            super().put_file(lpath, draft, **options)  # type: ignore[misc]
            self.mv(draft, rpath)
        except BaseException:
            with suppress(OSError):
                self.rm_file(draft)
            raise


class NativeClient(_WholeFiles, HadoopFileSystem):
    """libhdfs reports a missing file as EIO in some calls, and any failure as a missing file in others."""

    def __init__(self, **options: Any) -> None:
        # Otherwise the JVM takes Ctrl-C and SIGTERM, and ends the process without Python's clean-up.
        if "-Xrs" not in (flags := os.environ.get("LIBHDFS_OPTS", "")):
            os.environ["LIBHDFS_OPTS"] = f"{flags} -Xrs".strip()
        super().__init__(**options)

    def info(self, path: str, **options: Any) -> Any:
        try:
            return super().info(path, **options)
        except FileNotFoundError:
            if self.fs.get_file_info("/").type == FileType.NotFound:
                raise ConnectionError(errno.EHOSTUNREACH, "The NameNode does not answer") from None
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None

    def ls(self, path: str, detail: bool = False, **options: Any) -> Any:
        if (facts := self.info(path))["type"] == "file":
            return [facts if detail else facts["name"]]
        return super().ls(path, detail, **options)

    def rm_file(self, path: str) -> None:
        try:
            super().rm_file(path)
        except OSError:
            self.info(path)
            raise

    def mv(self, path1: str, path2: str, **options: Any) -> None:
        try:
            super().mv(path1, path2, **options)
        except OSError:
            self.info(path1)
            raise

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        # fsspec's own fails on a range that starts at 0, or past the end.
        with self.fs.open_input_file(self._strip_protocol(path)) as file:
            wanted = range(file.size())[start:end]
            return bytes(file.read_at(len(wanted), wanted.start)) if wanted else b""

    def _open(self, path: str, mode: str = "rb", *args: Any, **options: Any) -> Any:
        # Opening a missing file prints a Java stack trace.
        if mode == "rb":
            self.info(path)
        return super()._open(path, mode, *args, **options)


class WebClient(_WholeFiles, WebHDFS):
    def _connect(self) -> None:
        super()._connect()
        self.session.hooks["response"].append(_refuse_failed_read)

    def mv(self, path1: str, path2: str, **options: Any) -> None:
        """A rename onto a file fails, and fsspec's own does not look at the answer."""

        def renames() -> bool:
            return bool(self._call("RENAME", method="put", path=path1, destination=path2).json()["boolean"])

        if not renames():
            self.info(path1)
            self.rm_file(path2)
            if not renames():
                raise OSError(errno.EIO, f"HDFS did not rename {path1} to {path2}")

    def _call(self, *args: Any, **options: Any) -> Any:
        try:
            return super()._call(*args, **options)
        except RuntimeError as error:  # such as a full quota, or a NameNode in safe mode
            raise OSError(errno.EIO, str(error).partition("\n")[0]) from error


def _refuse_failed_read(answer: Any, **_: Any) -> None:
    """fsspec would take the text of a DataNode's error for the file's content."""
    if not answer.ok and "op=OPEN" in answer.url:
        number = errno.ENOENT if answer.status_code == 404 else errno.EIO
        raise OSError(number, f"HDFS answered a read with {answer.status_code} {answer.reason}")


class HdfsPath(UPath):
    """Its text names the NameNode, which a stock UPath's leaves out. Records and plans hold only the text."""

    __slots__ = ()

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> Any:
        return (NativeClient if protocol == "hdfs" else WebClient)(**storage_options)

    def __str__(self) -> str:
        text, (user, host, port) = super().__str__(), map(self.storage_options.get, ("user", "host", "port"))
        # A host with a scheme, such as viewfs://cluster, can only have come from the options.
        if not host or "/" in host or not self.is_absolute():
            return text
        server = f"{f'{user}@' if user else ''}{host}{f':{port}' if port else ''}"
        return f"{self.protocol}://{server}/{self.path.lstrip('/')}"


def hdfs_path(url: str, options: Mapping[str, Any]) -> Path:
    """As for Hadoop, `#` and `?` are part of a name."""
    protocol, _, rest = url.partition("://")
    server, _, name = rest.partition("/")
    named = HadoopFileSystem._get_kwargs_from_urls if protocol == "hdfs" else WebHDFS._get_kwargs_from_urls
    options = {**options, **named(f"{protocol}://{server}/")}
    return cast(Path, HdfsPath(f"/{name.strip('/')}", protocol=protocol, **options))


for _protocol in ("hdfs", "webhdfs"):
    upath.registry.register_implementation(_protocol, HdfsPath, clobber=True)
