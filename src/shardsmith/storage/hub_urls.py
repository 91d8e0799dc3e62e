"""`hf://` paths, made to act as other stores' do. Importing this registers them."""

import errno
import os
from collections.abc import Mapping
from typing import Any

import upath.registry
from huggingface_hub import HfFileSystem
from upath.implementations.cloud import HfPath


class HubFileSystem(HfFileSystem):
    """Builders look beside a corpus. Above a repo that finds nothing, where the client's own class raises."""

    def resolve_path(self, path: str, revision: str | None = None) -> Any:
        try:
            return super().resolve_path(path, revision)
        except (NotImplementedError, ValueError) as error:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from error

    def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> list[str]:
        try:
            return super().glob(path, maxdepth, **options)
        except FileNotFoundError:
            return []


class HubPath(HfPath):
    __slots__ = ()

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> HubFileSystem:
        return HubFileSystem(**storage_options)


upath.registry.register_implementation("hf", HubPath, clobber=True)
