"""Images in a folder or a tar for each class: which of those are splits, and which classes."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path, PurePosixPath

from shardsmith import Media, Reject, ShardsmithError
from shardsmith.corpus import (
    SPLITS,
    is_clutter,
    label,
    levels,
    list_folder,
    list_tar,
    logger,
    some,
    split_of,
    stream_tar,
    walk,
)

from .class_names import read_names
from .imagenet import DOWNLOAD, KAGGLE_FOLDERS, VALIDATION_IMAGE, WORDNET_ID, Sidecars, stem_of

_IMAGE = re.compile(r"\.(jpe?g|jpe|jfif|a?png|webp|gif|bmp|tiff?|p[bgpn]m|avif|jp2|hei[cf])\Z", re.IGNORECASE)
_PEEKED_NAMES, _PEEKED_FOLDERS = 200, 100


@dataclass
class _Contents:
    """What lies directly in a folder or tar."""

    place: Path
    classes: dict[str, Path | Media] = field(default_factory=dict)
    """The folders and tars in it that hold images."""
    loose: list[Media] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Folders without images, and tars that are unpacked beside themselves or are no class."""

    def add(self, name: str, place: Path | Media) -> None:
        if (noun := _portable(name)) in self.classes:
            raise ShardsmithError(f"{self.place} holds the class {noun} twice. Rename one, or join them.")
        self.classes[noun] = place


class ClassTree:
    def __init__(self, source: Path, encoding: str | None) -> None:
        self._source, self._encoding = source, encoding

    def peek(self) -> str | None:
        """What a quick look shows, if anything: `imagenet`, several `classes`, or one folder of `images`."""
        source = self._source
        if source.is_file():
            return "imagenet" if _is_tar(source.name) and _is_download(source) else None
        if source.joinpath(*KAGGLE_FOLDERS).is_dir():
            return "imagenet"
        with_images = 0
        for folder in islice(chain.from_iterable(levels(source, most=_PEEKED_NAMES)), _PEEKED_FOLDERS):
            for name in folder.files:
                patterns = (DOWNLOAD, WORDNET_ID) if _is_tar(name) else (VALIDATION_IMAGE,)
                if any(pattern.fullmatch(stem_of(name)) for pattern in patterns):
                    return "imagenet"
            with_images += folder.path != source and any(map(_IMAGE.search, folder.files))
            if with_images > 1:
                return "classes"
        return "images" if with_images else None

    @property
    def splits(self) -> list[str]:
        return list(self._splits)

    @cached_property
    def classes(self) -> list[str]:
        """Those of all splits, sorted."""
        nouns = {noun for contents in self._splits.values() for noun in contents.classes}
        has_folders = bool(nouns)
        for split, labels in self._labels.items():
            present = (stem_of(image.name) for image in self._splits[split].loose)
            nouns.update(labels[stem] for stem in (present if has_folders else labels) if stem in labels)
        if not nouns:
            for contents in self._splits.values():
                _check_needs_no_labels(contents)
            raise ShardsmithError(
                f"{self._source} holds no classes. Name the folder of the classes' folders."
            )
        return sorted(nouns)

    def names_file(self) -> Path | None:
        """A file of class names that lies beside the data."""
        return self._sidecars(next(iter(self._splits.values()))).names_file()

    def read_names(self, file: Path | bytes, name: str) -> dict[str, str]:
        """What the file calls each class. Messages call it `name`."""
        names = read_names(file, name, self._encoding)
        return {unicodedata.normalize("NFC", noun): words for noun, words in names.items()}

    def images(self, split: str) -> Iterator[tuple[str, Media, str | None] | Reject]:
        """Each image's key, file and class. The class is None throughout a split that has no labels."""
        contents, labels = self._splits[split], self._labels[split]
        others: Counter[str] = Counter()
        for noun, place in contents.classes.items():
            for path, image in self._files(place):
                if _IMAGE.search(path):
                    stem = path.rpartition(".")[0].replace("/", "_")
                    yield stem if stem.startswith(noun) else f"{noun}_{stem}", image, noun
                else:
                    others[PurePosixPath(path).suffix or "no extension"] += 1
        if others:
            kinds = ", ".join(f"{count:,} with {suffix}" for suffix, count in others.most_common(5))
            logger.warning("Split %s leaves out files that are not named as images: %s.", split, kinds)

        if is_unlabelled := not (contents.classes or labels):
            _check_needs_no_labels(contents)
            logger.warning("%s has no class folders, so its rows have no label.", self._label(contents.place))
        for image in contents.loose:
            if (key := stem_of(image.name)) in labels or is_unlabelled:
                yield key, image, labels.get(key)
            else:
                cause = "the list of labels does not name it" if labels else "it is in no class's folder"
                yield Reject("no_label", cause, key=key, source=image.name)

    @cached_property
    def _splits(self) -> dict[str, _Contents]:
        kaggle = self._source.joinpath(*KAGGLE_FOLDERS)
        root = self._contents(kaggle if kaggle.is_dir() else self._source)
        # An archive often unpacks into one folder, with the corpus inside that.
        while not (splits := self._split_folders(root)) and len(root.classes) == 1 and not root.loose:
            (only,) = root.classes.values()
            if isinstance(only, Media) or (inner := self._contents(only)).loose:
                break
            root = inner
        if not splits:
            is_listed = not root.classes and self._labels_for(root)
            named = _split_named(stem_of(root.place.name)) if root.place.is_file() else None
            splits = {"validation" if is_listed else named or "train": root}
        for contents in splits.values():
            if contents.skipped:
                names = some(contents.skipped)
                logger.warning("In %s, these are not read as classes: %s.", contents.place.name, names)
        return splits

    def _split_folders(self, root: _Contents) -> dict[str, _Contents]:
        """Nothing, if the folders in `root` are classes."""
        named = {
            name: self._contents(place)
            for name, place in root.classes.items()
            if _split_named(name) and not isinstance(place, Media)
        }
        others = [name for name in root.classes if name not in named]
        # Beside `bus` and `car`, a folder that holds mostly images is a class, though it is called `train`.
        if not any(
            DOWNLOAD.fullmatch(name)
            or len(found.classes) >= (max(1, len(found.loose)) if others else 1)
            or self._labels_for(found)
            or any(VALIDATION_IMAGE.search(image.name) for image in found.loose)
            for name, found in named.items()
        ):
            return {}
        splits: dict[str, _Contents] = {}
        for name in sorted(named, key=lambda name: (named[name].place.is_file(), not split_of(name))):
            found = named[name]
            if (split := str(_split_named(name))) in splits:
                others.append(found.place.name)
            elif list(found.classes) == ["images"] and not found.loose:
                # Tiny ImageNet keeps its flat splits one folder down.
                splits[split] = self._contents(found.place / "images")
            else:
                splits[split] = found
        if left_out := others + [image.name.rpartition("/")[2] for image in root.loose]:
            logger.warning("Only the split folders of %s are built, not %s.", root.place.name, some(left_out))
        return {split: splits[split] for split in SPLITS if split in splits}

    def _contents(self, place: Path) -> _Contents:
        return self._tar_contents(place) if place.is_file() else self._folder_contents(place)

    def _tar_contents(self, tar: Path) -> _Contents:
        found = _Contents(tar)
        for path, member in self._files(tar):
            if _is_tar(path):
                found.add(stem_of(path), member)
            elif _IMAGE.search(path):
                found.loose.append(member)
        if len({image.name.rpartition("/")[0] for image in found.loose}) > 1:
            raise ShardsmithError(f"{self._label(tar)} holds folders, not a tar for each class. Unpack it.")
        return found

    def _folder_contents(self, folder: Path) -> _Contents:
        found, shown, tars = _Contents(folder), self._label(folder), []
        for name, is_folder in list_folder(folder):
            if is_folder and _holds_images(folder / name):
                found.add(name, folder / name)
            elif not is_folder and _IMAGE.search(name):
                found.loose.append(Media.at(str(folder / name), f"{shown}/{name}"))
            elif is_folder and "devkit" not in name:
                found.skipped.append(name)
            elif _is_tar(name) and "devkit" not in name:
                tars.append(name)
        unpacked = set(found.classes)
        for name in tars:
            stem = stem_of(name)
            if stem in unpacked or (unpacked and not (_split_named(stem) or WORDNET_ID.fullmatch(stem))):
                found.skipped.append(name)
            else:
                found.add(stem, folder / name)
        return found

    def _files(self, place: Path | Media) -> list[tuple[str, Media]]:
        """Every file under a folder or in a tar, with its path there, in one order for both."""
        if not isinstance(place, Media) and place.is_dir():
            base, shown = str(place).rstrip("/"), self._label(place)
            inner = (
                ("".join(f"{part}/" for part in one.path.parts[len(place.parts) :]), one)
                for one in walk(place)
            )
            paths = sorted(prefix + name for prefix, folder in inner for name in folder.files)
            return [(path, Media.at(f"{base}/{path}", f"{shown}/{path}")) for path in paths]
        members = list_tar(place if isinstance(place, Media) else Media.at(str(place), self._label(place)))
        kept = (member for member in members if not any(map(is_clutter, member[0].split("/"))))
        return sorted(kept, key=itemgetter(0))

    @cached_property
    def _labels(self) -> dict[str, dict[str, str]]:
        return {split: self._labels_for(contents) for split, contents in self._splits.items()}

    def _labels_for(self, contents: _Contents) -> dict[str, str]:
        return self._sidecars(contents).labels({stem_of(image.name) for image in contents.loose})

    def _sidecars(self, contents: _Contents) -> Sidecars:
        return Sidecars(contents.place, self._source, self._encoding)

    def _label(self, path: Path) -> str:
        return label(path, self._source)


def _check_needs_no_labels(contents: _Contents) -> None:
    if any(VALIDATION_IMAGE.search(image.name) for image in contents.loose):
        raise ShardsmithError(
            f"The images in {contents.place} have no labels. Put LOC_val_solution.csv or the devkit beside "
            "it, or leave it out with --split train."
        )


def _split_named(name: str) -> str | None:
    download = DOWNLOAD.fullmatch(name)
    return split_of(download[1] if download else name)


def _portable(name: str) -> str:
    """The same text on any system, even for a folder whose name is not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _is_tar(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def _is_download(tar: Path) -> bool:
    """Whether it is named as ImageNet's tars are, or holds a tar for each class."""
    with suppress(ShardsmithError):
        inner = islice(stream_tar(tar), 5 if tar.suffix.lower() == ".tar" else 0)
        return bool(DOWNLOAD.fullmatch(stem_of(tar.name))) or any(_is_tar(path) for path, _ in inner)
    return False


def _holds_images(folder: Path) -> bool:
    # A glance nearly always shows one, and spares listing each class twice.
    names = (name for most in (16, None) for found in walk(folder, most=most) for name in found.files)
    return any(_IMAGE.search(name) or _is_tar(name) for name in names)
