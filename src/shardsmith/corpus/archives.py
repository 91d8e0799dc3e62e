"""Zips and tars as they are downloaded, opened as folders."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from datasets import config
from filelock import FileLock

from ..errors import ShardsmithError, logger, size_text, some
from ..storage.archives import Archive, Member, stem_of
from ..storage.compression import compression_of, unpacked
from ..storage.files import delete_folder, digest, slashed
from ..storage.paths import IN_ARCHIVE, is_remote, location, open_stream
from ..storage.stamps import StampedFile
from ..storage.tar import USUAL_GROWTH
from .folders import list_folder
from .splits import splits_in
from .trace import guess, mark_opened

_PIECE, _PIECES_TO_ESTIMATE = 1 << 22, 16


def is_archive(path: Path) -> bool:
    return bool(stem_of(path.name)) and path.is_file()


def open_archive(path: Path, *, in_place: bool = True) -> Path:
    """A folder with what a zip or a tar holds. It has the archive's name, without the extension.

    That is a URL where the archive can be read `in_place`. A compressed tar is first decompressed into the
    `datasets` cache, once. Without `in_place`, the files themselves are unpacked there.
    """
    file = StampedFile.at(path)
    folder = _place_in_cache(file) / "files" / stem_of(path.name)
    if not folder.is_dir():
        archive = Archive.at(plain := _plain(file))
        if archive.escaping:
            guess(
                f"Left out of {path.name}, since they lead out of it or to nothing: {some(archive.escaping)}."
            )
        if in_place and _is_readable_in_place(archive):
            folder = location(f"{IN_ARCHIVE}/{slashed(plain).removeprefix('/')}/{folder.name}")
        else:
            _make_once(folder, file, archive.unpacked_size, partial(_unpack, archive))
            if plain != path:
                plain.unlink(missing_ok=True)
    mark_opened(path, folder)
    return folder


def corpus_in(folder: Path, *, may_be_a_split: bool = False) -> Path:
    """Most archives wrap their corpus in one folder. One that names a split is part of the corpus."""
    match list_folder(folder, 2):
        case [(name, True)] if may_be_a_split or not splits_in(name):
            return folder / name
    return folder


def _is_readable_in_place(archive: Archive) -> bool:
    # A deflated tar would be inflated again for each of its members. In a URL, :: chains protocols.
    return "::" not in str(archive.path) and not any(
        "::" in name or (member.is_compressed and stem_of(name)) for name, member in archive.files.items()
    )


def name_in_cache(file: StampedFile) -> str:
    """One address can mean a bucket on either of two servers."""
    return digest([str(file), getattr(file.path, "storage_options", {}).get("endpoint_url")])


def _place_in_cache(file: StampedFile) -> Path:
    versions = Path(config.HF_DATASETS_CACHE, "shardsmith-archives", name_in_cache(file)[:12])
    return versions / digest([file.size, file.stamp])[:12]


def _plain(file: StampedFile) -> Path:
    """The archive as a local file in which its members can be found."""
    is_zip = file.path.suffix.lower() == ".zip"
    copy = _place_in_cache(file) / (stem_of(file.path.name) + (".zip" if is_zip else ".tar"))
    if copy.is_file():
        return copy
    with open_stream(file.path) as packed:
        if not (compression_of(packed) or is_remote(file.path)):
            return file.path
        content = unpacked(packed, str(file), USUAL_GROWTH)
        # No compressed tar states its size, and to measure it would take as long as to unpack it.
        sampled = sum(map(len, islice(iter(partial(content.read, _PIECE), b""), _PIECES_TO_ESTIMATE)))
        size = sampled * file.size // max(1, packed.tell())

    def decompress(draft: Path) -> None:
        with open_stream(file.path) as packed, open(draft, "wb") as plain:
            shutil.copyfileobj(unpacked(packed, str(file), USUAL_GROWTH), plain, _PIECE)
            plain.flush()
            os.fsync(plain.fileno())

    _make_once(copy, file, size, decompress)
    return copy


def _make_once(path: Path, file: StampedFile, size: int, write: Callable[[Path], None]) -> None:
    """`path`, in the cache, is whole or absent."""
    (place := _place_in_cache(file)).parent.mkdir(parents=True, exist_ok=True)
    with FileLock(place.parent.with_suffix(".lock")):
        if path.exists():
            return
        # Earlier versions of the archive, and what a killed run left.
        for old in set(place.parent.iterdir()) - {place}:
            delete_folder(old)
        if size > (free := shutil.disk_usage(place.parent).free):
            raise ShardsmithError(
                f"{file} unpacks to about {size_text(size)}, and {place.parent} has {size_text(free)} free. "
                "Set HF_DATASETS_CACHE to a folder with more room."
            )
        logger.warning(
            "Unpacking %s, about %s, into %s. It stays there.", file.path.name, size_text(size), place
        )
        (drafts := place.parent / "draft").mkdir()
        try:
            write(drafts / "new")
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(drafts / "new", path)
        finally:
            delete_folder(drafts)


def _unpack(archive: Archive, folder: Path) -> None:
    """It makes no symbolic link, so no member can be led out of `folder`."""
    for name in archive.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    written: dict[Member, Path] = {}
    for name, member in archive.files.items():
        if (first := written.setdefault(member, path := folder / name)) != path:
            # Not every file system has hard links.
            with suppress(OSError):
                os.link(first, path)
                continue
        with open(path, "wb") as file:
            file.writelines(iter(archive.stream(name), b""))
    if sum(1 for _ in folder.rglob("*")) < len(archive.files) + len(archive.folders) - 1:
        raise ShardsmithError(
            f"{archive.path.name} has names that this disk cannot tell apart, such as a.jpg and A.jpg. "
            "Rename them, or set HF_DATASETS_CACHE to a folder on a case-sensitive disk."
        )
