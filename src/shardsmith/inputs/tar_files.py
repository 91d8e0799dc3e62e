"""Finds other people's WebDataset tars, local or remote, and names the samples in them."""

import bz2
import glob
import gzip
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from braceexpand import braceexpand

from ..errors import ShardsmithError, UsageError
from ..locations import filesystem, is_remote, location, open_stream
from ..own_output import is_own_output

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)
# A hidden file is clutter, but samples may well lie under `../` or `.cache/`.
_CLUTTER = re.compile(
    r"(\A|/)((\.[^/]*|Thumbs\.db|desktop\.ini)\Z|(__MACOSX|\.ipynb_checkpoints|\.git)(/|\Z))|\A__[^/]*__(/|\Z)"
)
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test)(?:ing|id|idation)?(?![a-z])")
_SPLIT_OF = {"train": "train", "val": "validation", "dev": "validation", "test": "test"}
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
DAMAGED_STREAM = (EOFError, OSError, lzma.LZMAError, zlib.error)
# `detect` runs on every source, so it looks at no more than this.
_PEEK_FOLDERS, _PEEK_MEMBERS = 30, 12


def key_and_suffix(path: str) -> tuple[str, str] | None:
    """A member's sample and its role there, which begins at the name's first dot. None for clutter."""
    if _CLUTTER.search(path):
        return None
    folder, slash, name = path.rpartition("/")
    stem, _, suffix = name.partition(".")
    return folder + slash + stem, suffix.lower()


def decompressed(file: BinaryIO) -> BinaryIO | None:
    """A stream of the file's content if it is compressed, whatever its name."""
    head = file.read(512)
    file.seek(0)
    # A member's name may begin like a compressed file.
    if head[257:262] != b"ustar":
        for magic, opener in _DECOMPRESSORS.items():
            if head.startswith(magic):
                stream: BinaryIO = opener(file)
                return stream
    return None


def tars_matching(pattern: Any, storage_options: Mapping[str, Any] | None = None) -> list[Path]:
    """The tars that a file, folder, glob or brace pattern names. Files are not checked to exist."""
    if not isinstance(pattern, str | Path):
        return _tars_at(location(pattern))
    if (text := str(pattern)).startswith("pipe:"):
        raise UsageError(f"{text} is a shell command, which is never run. Give the tars' paths or URLs.")
    if "://" not in text and os.path.exists(text):
        return _tars_at(location(text))
    try:
        names = list(braceexpand(os.path.expandvars(text), escape=False))
    except ValueError:
        raise UsageError(f"The braces in {text} do not pair up. Write them as in {{000..099}}.") from None
    return [tar for name in names for tar in _globbed(name, storage_options)]


def _globbed(name: str, storage_options: Mapping[str, Any] | None) -> list[Path]:
    path = location(name, storage_options)
    # In a web address, ? begins the query.
    if not re.search(r"\*" if name.startswith("http") else r"[*?[]", name):
        return _tars_at(path)
    if is_remote(path):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        found = list(root.glob("/".join(path.parts[len(root.parts) :])))
    else:
        found = [location(match) for match in glob.glob(os.path.expanduser(name), recursive=True)]
    # `shards/*` also matches what lies beside the tars.
    if not (tars := [tar for tar in found if _TAR.search(tar.name) and not tar.name.startswith(".")]):
        raise ShardsmithError(f"No tar matches {public_name(name)}. Check the pattern.")
    return sorted(tars, key=str)


def _tars_at(path: Path) -> list[Path]:
    if (is_remote(path) and _TAR.search(public_name(str(path)))) or not path.is_dir():
        return [path]
    if not (tars := sorted(_walk(path), key=lambda tar: tar.parts)):
        raise ShardsmithError(
            f"{public_name(str(path))} holds no tars. Name WebDataset tars, or the OUT of `shardsmith build`."
        )
    return tars


def _walk(folder: Path, most_folders: int | None = None) -> Iterator[Path]:
    folders, seen = [folder], set()
    for parent in islice(folders, most_folders):
        for name, is_folder in sorted(_entries(parent)):
            if _CLUTTER.search(name):
                continue
            if not is_folder:
                if _TAR.search(name):
                    yield parent / name
            elif (real := str((parent / name).resolve())) not in seen and not is_own_output(real):
                seen.add(real)
                folders.append(parent / name)


def _entries(folder: Path) -> Iterable[tuple[str, bool]]:
    if not is_remote(folder):
        with os.scandir(folder) as entries:
            return [(entry.name, entry.is_dir()) for entry in entries]
    remote, name = filesystem(folder)
    listed = ((entry["name"].rstrip("/"), entry["type"]) for entry in remote.ls(name, detail=True))
    return [(path.rpartition("/")[2], kind == "directory") for path, kind in listed if path != name]


def tars_by_split(source: Path) -> dict[str, list[Path]]:
    """A tar belongs to the split that its name or its nearest folder within `source` says, else to train."""
    splits: dict[str, list[Path]] = {split: [] for split in _SPLIT_OF.values()}
    for tar in _tars_at(source):
        named = _SPLIT.findall("/".join(tar.parts[len(source.parts) :]).lower())
        splits[_SPLIT_OF[named[-1]] if named else "train"].append(tar)
    return {split: tars for split, tars in splits.items() if tars}


def first_suffixes(source: Path) -> set[str]:
    """The suffixes of the first members of the first tar. A tar that cannot be read has the suffix ""."""
    suffixes = set()
    with suppress(tarfile.TarError, *DAMAGED_STREAM):
        tars = _walk(source, _PEEK_FOLDERS) if source.is_dir() else iter([source])
        if (tar := next(tars, None)) is None or not _TAR.search(tar.name):
            return set()
        suffixes.add("")
        with open_stream(tar) as file:
            stream = decompressed(file)
            with tarfile.open(fileobj=stream or file, mode="r|" if stream else "r:") as archive:
                for member in islice(filter(tarfile.TarInfo.isfile, archive), _PEEK_MEMBERS):
                    if named := key_and_suffix(os.path.normpath(member.name)):
                        suffixes.add(named[1])
    return suffixes - {""} or suffixes


def public_name(name: str) -> str:
    """A path or URL without the password or signature that it may hold."""
    name = re.sub(r"(?<=://)[^/@]*:[^/@]*@", "", name)
    return name.partition("?")[0] if name.startswith(("http://", "https://")) else name
