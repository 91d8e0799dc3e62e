"""Patches `datasets` for as long as a builder uses it to read a corpus."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partialmethod
from typing import Any
from zipfile import ZipFile

import datasets
from datasets.utils.py_utils import temporary_assignment

from ..corpus.folders import is_own_output
from ..media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES

_IN_ZIP = re.compile(r"zip://(.+?)::(.+)")


@contextmanager
def stock_datasets(may_open: Callable[[str], bool] | None = None) -> Iterator[None]:
    """Within this, `datasets` needs no codec to prepare media, and does not see the running build's OUT.

    A row's path into a zip stays a path unless `may_open` accepts that zip.
    """
    stock_resolve = datasets.data_files.resolve_pattern

    def resolve(pattern: str, *args: Any, **kwargs: Any) -> list[str]:
        # It would prefer the shards in an OUT within the folder, since their names say a split.
        if files := [path for path in stock_resolve(pattern, *args, **kwargs) if not is_own_output(path)]:
            return files
        raise FileNotFoundError(f"Unable to find '{pattern}'")

    def encode(feature: Any, stock: Callable[[Any, Any], Any], value: Any) -> Any:
        # It imports torchcodec even to note a file's path, and a path into a zip is of no use later.
        if isinstance(value, str):
            inside = _IN_ZIP.fullmatch(value)
            inside = inside if inside and (not may_open or may_open(inside[2])) else None
            content = inside and open_zip(inside[2]).read(inside[1].lstrip("/"))
            return {"bytes": content, "path": inside[1] if inside else value}
        if isinstance(value, dict) and value.keys() <= {"bytes", "path"}:
            return {"bytes": value.get("bytes"), "path": value.get("path")}
        return stock(feature, value)

    with ExitStack() as stack:
        open_zip = cache(lambda path: stack.enter_context(ZipFile(path)))
        stack.enter_context(temporary_assignment(datasets.data_files, "resolve_pattern", resolve))
        for owner, name, value in _with_our_extensions():
            stack.enter_context(temporary_assignment(owner, name, value))
        for kind in (datasets.Audio, datasets.Image, datasets.Video):
            replacement = partialmethod(encode, kind.encode_example)
            stack.enter_context(temporary_assignment(kind, "encode_example", replacement))
        yield


def _with_our_extensions() -> Iterator[tuple[object, str, object]]:
    """Its folder loaders pass over the files that it cannot decode itself, such as M4A."""
    from datasets.packaged_modules.audiofolder.audiofolder import AudioFolder
    from datasets.packaged_modules.imagefolder.imagefolder import ImageFolder

    loader_of, extensions_of = (
        dict(datasets.load._EXTENSION_TO_MODULE),
        dict(datasets.load._MODULE_TO_EXTENSIONS),
    )
    audio = [suffix for suffix in AUDIO_SUFFIXES if suffix not in VIDEO_SUFFIXES]
    for loader, ours in ((AudioFolder, audio), (ImageFolder, IMAGE_SUFFIXES)):
        name, spellings = loader.__name__.lower(), [*ours, *map(str.upper, ours)]
        loader_of |= {suffix: (name, {}) for suffix in spellings}
        extensions_of[name] = [*extensions_of[name], *spellings]
        yield loader, "EXTENSIONS", [*loader.EXTENSIONS, *ours]
    yield datasets.load, "_EXTENSION_TO_MODULE", loader_of
    yield datasets.load, "_ALL_ALLOWED_EXTENSIONS", [*datasets.load._ALL_ALLOWED_EXTENSIONS, *loader_of]
    yield datasets.load, "_MODULE_TO_EXTENSIONS", extensions_of
