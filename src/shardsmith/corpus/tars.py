"""Other people's tars, local or remote: finding them, and the files and samples in them."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import ShardsmithError, UsageError
from ..record import Media
from ..storage.neighbours import remote_tar
from ..storage.paths import IN_ARCHIVE, forget_listings, is_remote, is_url, location, open_stream, public_name
from ..storage.stamps import StampedFile
from ..storage.tar import TAR_NAME, list_members, stream_tar
from .braces import expand_braces
from .folders import is_own_output, levels
from .splits import SPLITS, say_splits, splits_in

# A hidden file is clutter, but samples may well lie under `../` or `.cache/`.
_CLUTTER = re.compile(
    r"(\A|/)((\.[^/]*|Thumbs\.db|desktop\.ini)\Z|(__MACOSX|\.ipynb_checkpoints|\.git)(/|\Z))|\A__[^/]*__(/|\Z)"
)
# `detect` runs on every source, so it looks at no more than this.
_PEEK_FOLDERS, _PEEK_MEMBERS = 30, 12
_FIRST_CHECK = 1024


def key_and_suffix(path: str) -> tuple[str, str] | None:
    """A member's sample and its role there, which begins at the name's first dot. None for clutter."""
    if _CLUTTER.search(path):
        return None
    folder, slash, name = path.rpartition("/")
    stem, _, suffix = name.partition(".")
    return folder + slash + stem, suffix.lower()


@dataclass(frozen=True, slots=True)
class FileRange(Media):
    """`size` bytes at `offset` of the file at `path`, such as a tar. Its stamp is that file's."""

    offset: int = 0

    @property
    def local_path(self) -> None:
        return None

    def _read_content(self) -> bytes:
        if is_url(self.path) and not self.path.startswith(IN_ARCHIVE):
            tar = remote_tar(location(self.path), self.stamp)
            content = tar.read(self.offset, self.size) if self.offset + self.size <= tar.size else b""
        else:
            with open_stream(self.path) as file:
                file.seek(self.offset)
                content = file.read(self.size)
        if len(content) < self.size:
            raise ShardsmithError(f"{self.path} was cut after it was listed. Fetch it again.")
        return content

    def stored(self, content: bytes) -> dict[str, Any]:
        return Media(self.name, self.name).stored(content)


def list_tar(tar: Media) -> Iterator[tuple[str, Media]]:
    """Each file in `tar`, with its path there. Nothing is unpacked, and `tar` may be one of them."""
    start = tar.offset if isinstance(tar, FileRange) else 0
    with open_stream(tar.path) as file:
        for path, place in list_members(file, tar.name, start, start + tar.size):
            name = f"{tar.name}/{path}"
            missing = Media(os.path.join(tar.path, path), name)
            yield path, FileRange(tar.path, name, place[1], tar.stamp, offset=place[0]) if place else missing


def tars_matching(pattern: Any, storage_options: Mapping[str, Any] | None = None) -> list[Path]:
    """The tars that a file, folder, glob or brace pattern names. Most are not checked to exist."""
    forget_listings(pattern)
    if not isinstance(pattern, str | Path):
        return _tars_at(location(pattern))
    if (text := str(pattern)).startswith("pipe:"):
        raise UsageError(f"{text} is a shell command, which is never run. Give the tars' paths or URLs.")
    if "://" not in text and os.path.exists(text):
        return _tars_at(location(text))
    try:
        names = expand_braces(os.path.expandvars(text))
    except ValueError:
        raise UsageError(f"The braces in {text} do not pair up. Write them as in {{000..099}}.") from None
    tars: list[Path] = []
    next_check = _FIRST_CHECK
    for name in names:
        tars += _globbed(name, storage_options)
        # Checked at each doubling, a pattern with too many digits costs at most twice the tars that exist.
        if len(tars) >= next_check:
            _check_pattern(text, tars)
            next_check = 2 * len(tars)
    return tars


def _check_pattern(pattern: str, tars: list[Path]) -> None:
    if StampedFile.find(tars[-1]) is None:
        raise ShardsmithError(
            f"{public_name(pattern)} names {public_name(tars[-1])}, which does not exist. Check the pattern."
        )
    if len(tars) > _FIRST_CHECK * len(set(tars)):
        raise UsageError(f"{public_name(pattern)} names the same tars over and over. Give a weight instead.")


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
    if not (tars := [tar for tar in found if TAR_NAME.search(tar.name) and not tar.name.startswith(".")]):
        raise ShardsmithError(f"No tar matches {public_name(name)}. Check the pattern.")
    return sorted(tars, key=str)


def _tars_at(path: Path) -> list[Path]:
    if (is_remote(path) and TAR_NAME.search(public_name(path))) or not path.is_dir():
        return [path]
    if not (tars := sorted(_walk(path), key=lambda tar: tar.parts)):
        raise ShardsmithError(
            f"{public_name(path)} holds no tars. Name WebDataset tars, or the OUT of `shardsmith build`."
        )
    return tars


def _walk(source: Path, max_folders: int | None = None) -> Iterator[Path]:
    seen = set()
    for folder in islice(chain.from_iterable(levels(source)), max_folders):
        yield from (folder.path / name for name in folder.files_named(TAR_NAME))
        # Two links to one folder must not give its samples twice.
        inner, folder.subfolders = folder.subfolders, []
        for one in inner:
            if not _CLUTTER.search(one.path.name) and one.real not in seen and not is_own_output(one.real):
                seen.add(one.real)
                folder.subfolders.append(one)


def tars_by_split(source: Path) -> dict[str, list[Path]]:
    """A tar belongs to the split that its name or its nearest folder within `source` says, else to train."""
    splits: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for tar in _tars_at(source):
        named = splits_in("/".join(tar.parts[len(source.parts) :]))
        splits[named[-1] if named else "train"].append(tar)
    splits = {split: tars for split, tars in splits.items() if tars}
    if splits.keys() - {"train"}:
        say_splits(splits, source)
    return splits


def tar_suffixes(source: Path) -> set[str]:
    """For `detect`: the suffixes of the first tar's first members. One that cannot be read has just ""."""
    suffixes = set()
    with suppress(OSError, ShardsmithError):
        tars = _walk(source, _PEEK_FOLDERS) if source.is_dir() else iter([source])
        if (tar := next(tars, None)) is None or not TAR_NAME.search(tar.name):
            return set()
        suffixes.add("")
        for path, _ in islice(stream_tar(tar), _PEEK_MEMBERS):
            if named := key_and_suffix(path):
                suffixes.add(named[1])
    return suffixes - {""} or suffixes
