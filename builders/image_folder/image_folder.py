"""A folder or a tar for each class, with or without split folders, and ImageNet as it is downloaded."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from datasets import ClassLabel, Features, Image, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    SPLITS,
    FileRange,
    Parts,
    Score,
    download_media,
    guess,
    is_clutter,
    label,
    levels,
    list_folder,
    list_tar,
    logger,
    some,
    split_called,
    split_of,
    stream_tar,
    walk,
)
from shardsmith.media import IMAGE_SUFFIXES

from .sidecars import DOWNLOAD, KAGGLE_FOLDERS, VALIDATION_IMAGE, WORDNET_ID, Sidecars, read_names, stem_of

_ANY_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PEEKED_NAMES, _PEEKED_FOLDERS = 200, 100

Listed = tuple[str, Media, str | None] | Reject
"""An image's key, file and class."""


@dataclass(frozen=True)
class Url:
    address: str

    def __str__(self) -> str:
        """The file's name alone, because the card shows it and the rest may hold a token."""
        return re.split("[?#]", self.address)[0].rpartition("/")[2].rpartition("@")[2]


def path_or_url(value: Any) -> Path | Url:
    is_url = re.match("https?://", str(value), re.IGNORECASE)
    return Url(str(value)) if is_url else Option.existing_file(value)


class ImageFolder(Builder):
    default_processor = "image"
    default_shuffle = 0
    layout_needs: ClassVar = {"images": rf"({_ANY_SUFFIX})\Z", "a folder for each class or split": None}
    reads_tars = True

    class_names: Option[Path | Url | None] = Option(
        None,
        "imagenet_class_index.json or LOC_synset_mapping.txt. [default: one beside the data, else none]",
        parse=path_or_url,
        metavar="FILE|URL",
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        # Many corpora of other kinds keep images in folders too.
        scores = {"imagenet": 40, "classes": Score.ANY_FOLDERS, "images": 20, "flat": 2, None: 0}
        return scores[ClassTree(source).peek()]

    def columns(self) -> Features:
        if not self._texts:
            return Features(image=Image())
        # ImageNet has two classes called crane, and ClassLabel needs names that differ.
        counts = Counter(self._texts.values())
        names = [text if counts[text] == 1 else f"{text} ({noun})" for noun, text in self._texts.items()]
        labels = ClassLabel(names=names if len(set(names)) == len(names) else list(self._texts))
        return Features(image=Image(), label=labels, noun_id=Value("string"), text=Value("string"))

    def splits(self) -> list[str]:
        return list(self._tree.splits)

    def records(self, split: str) -> Iterator[Record | Reject]:
        fields: dict[str | None, Any] = {None: dict.fromkeys(list(self.columns())[1:])}
        for number, (name, text) in enumerate(self._texts.items()):
            fields[name] = {"label": number, "noun_id": name, "text": text}
        return self._tree.images(split).pipe(_records, fields)

    @cached_property
    def _tree(self) -> "ClassTree":
        return ClassTree(self.source, self.encoding)

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Each class's name, in the order of the labels."""
        nouns, given = self._tree.classes, self.class_names or self._tree.names_file()
        file = self._download(given) if isinstance(given, Url) else given
        names = self._tree.read_names(file, str(given)) if file is not None else {}
        missing = [noun for noun in nouns if noun not in names]
        # ImageNet's names may lie beside a corpus of other classes.
        if given and missing and (self.class_names or WORDNET_ID.fullmatch(missing[0])):
            notice = "%s has no name for %d of the classes, such as %s."
            logger.warning(notice, given, len(missing), missing[0])
        return {noun: names.get(noun) or noun for noun in nouns}

    def _download(self, url: Url) -> bytes:
        (row,) = download_media([Record("", {"file": self.find_media(url.address)})])
        if isinstance(row, Reject):
            raise ShardsmithError(f"No class names: {row.detail}. Pass --class-names with a copy of {url}.")
        return bytes(row.fields["file"].read())


def _records(rows: Iterable[Listed], fields: dict[str | None, Any]) -> Iterator[Record | Reject]:
    for row in rows:
        if isinstance(row, Reject):
            yield row
        else:
            key, image, noun = row
            yield Record(key, {"image": image, **fields[noun]}, image.name)


class ClassTree:
    """Which of the folders and tars under `source` are splits, and which are classes."""

    def __init__(self, source: Path, encoding: str | None = None) -> None:
        self._source, self._encoding = source, encoding
        self._place = partial(_Place, source=source, encoding=encoding)

    def peek(self) -> str | None:
        """What a quick look shows: `imagenet`, `classes`, one folder of `images`, a `flat` one, or None."""
        source = self._source
        if source.is_file():
            return "imagenet" if _is_tar(source.name) and _is_download(source) else None
        if source.joinpath(*KAGGLE_FOLDERS).is_dir():
            return "imagenet"
        with_images, is_flat = 0, False
        for folder in islice(chain.from_iterable(levels(source, most=_PEEKED_NAMES)), _PEEKED_FOLDERS):
            for name in folder.files:
                patterns = (DOWNLOAD, WORDNET_ID) if _is_tar(name) else (VALIDATION_IMAGE,)
                if any(pattern.fullmatch(stem_of(name)) for pattern in patterns):
                    return "imagenet"
            with_images += folder.path != source and any(map(_is_image, folder.files))
            if folder.path == source and (entries := folder.entries):
                is_flat = all(_is_image(name) for name, _ in entries)
            if with_images > 1:
                return "classes"
        return "images" if with_images else "flat" if is_flat else None

    @cached_property
    def splits(self) -> dict[str, "_Place"]:
        kaggle = self._source.joinpath(*KAGGLE_FOLDERS)
        root = self._place(kaggle if kaggle.is_dir() else self._source)
        # An archive often unpacks into one folder, with the corpus inside that.
        while not (splits := self._split_folders(root)) and len(root.classes) == 1 and not root.loose:
            (only,) = root.classes.values()
            if isinstance(only, Media) or (inner := self._place(only)).loose:
                break
            root = inner
        if not splits:
            named = _split_named(stem_of(root.path.name)) if root.path.is_file() else None
            splits = {"validation" if not root.classes and root.labels else named or "train": root}
        for place in splits.values():
            if skipped := some(place.skipped):
                logger.warning("In %s, these are not read as classes: %s.", place.path.name, skipped)
        return splits

    @cached_property
    def classes(self) -> list[str]:
        """Those of all splits, sorted."""
        nouns = {noun for place in self.splits.values() for noun in place.classes}
        has_folders = bool(nouns)
        for place in self.splits.values():
            stems = (stem_of(image.name) for image in place.loose) if has_folders else place.labels
            nouns.update(place.labels[stem] for stem in stems if stem in place.labels)
        if not nouns:
            for place in self.splits.values():
                place.check_needs_no_labels()
        if not nouns and any(not place.loose for place in self.splits.values()):
            raise ShardsmithError(
                f"{self._source} holds no classes. Name the folder of the classes' folders."
            )
        return sorted(nouns)

    def names_file(self) -> Path | None:
        """A file of class names that lies beside the data."""
        return next(iter(self.splits.values())).sidecars.names_file()

    def read_names(self, file: Path | bytes, name: str) -> dict[str, str]:
        """What the file calls each class. Messages call it `name`."""
        return read_names(file, name, self._encoding)

    def images(self, split: str) -> Parts[Listed]:
        """A part for each class. The class is None throughout a split that has no labels."""
        place = self.splits[split]
        if not (place.classes or place.labels):
            place.check_needs_no_labels()
            logger.warning("%s has no class folders, so its rows have no label.", place.name)
        parts: list[Callable[[], Iterable[Listed]]]
        parts = [partial(self._images_of, noun, holder) for noun, holder in place.classes.items()]
        if place.loose:
            parts.append(partial(_loose_images, place, place.labels))
        return Parts(parts, partial(_note_other_files, split))

    def _images_of(self, noun: str, holder: Path | Media) -> Generator[Listed, None, Counter[str]]:
        """Returns how many other files a tar has, by suffix. The build itself finds those in a folder."""
        others = Counter[str]()
        for path, image in _files(holder, self._source):
            if _is_image(path):
                stem = path.rpartition(".")[0].replace("/", "_")
                yield stem if stem.startswith(noun) else f"{noun}_{stem}", image, noun
            elif isinstance(image, FileRange):
                others[PurePosixPath(path).suffix or "no extension"] += 1
        return others

    def _split_folders(self, root: "_Place") -> dict[str, "_Place"]:
        """Nothing, if the folders in `root` are classes."""
        paths = {name: path for name, path in root.classes.items() if not isinstance(path, Media)}
        meant = {name: split for name in paths if (split := _split_named(name))}
        if "train" in meant.values():
            meant |= {name: "validation" for name in paths if split_called(name) == "eval"}
        named = {name: self._place(paths[name]) for name in meant}
        others = [name for name in root.classes if name not in named]
        # Beside `bus` and `car`, a folder that holds mostly images is a class, though it is called `train`.
        if len(others) >= len(named) and not any(
            DOWNLOAD.fullmatch(name)
            or len(place.classes) >= max(1, len(place.loose))
            or place.labels
            or place.needs_labels
            for name, place in named.items()
        ):
            return {}
        splits: dict[str, _Place] = {}
        for name in sorted(named, key=lambda name: (named[name].path.is_file(), not split_of(name))):
            place = named[name]
            if (split := meant[name]) in splits:
                others.append(place.path.name)
            elif list(place.classes) == ["images"] and not place.loose:
                # Tiny ImageNet keeps its flat splits one folder down.
                splits[split] = self._place(place.path / "images")
            else:
                splits[split] = place
        if left_out := others + [image.name.rpartition("/")[2] for image in root.loose]:
            logger.warning("Only the split folders of %s are built, not %s.", root.path.name, some(left_out))
        folders = ", ".join(f"{place.name} is {split}" for split, place in splits.items())
        guess(f"Splits go by the names of folders: {folders}.")
        return {split: splits[split] for split in SPLITS if split in splits}


class _Place:
    """What lies directly in a folder or tar."""

    def __init__(self, path: Path, source: Path, encoding: str | None) -> None:
        self.path, self.name, self.sidecars = path, label(path, source), Sidecars(path, source, encoding)
        self.classes: dict[str, Path | Media] = {}
        """The folders and tars in it that hold images."""
        self.loose: list[Media] = []
        self.skipped: list[str] = []
        """Folders without images, and tars that are unpacked beside themselves or are no class."""
        if path.is_file():
            self._read_tar(source)
        else:
            self._read_folder()

    @cached_property
    def labels(self) -> dict[str, str]:
        return self.sidecars.labels({stem_of(image.name) for image in self.loose})

    @property
    def needs_labels(self) -> bool:
        return any(VALIDATION_IMAGE.search(image.name) for image in self.loose)

    def check_needs_no_labels(self) -> None:
        if self.needs_labels:
            raise ShardsmithError(
                f"The images in {self.path} have no labels. Put LOC_val_solution.csv or the devkit beside "
                "it, or leave it out with --split train."
            )

    def _read_tar(self, source: Path) -> None:
        for path, member in _files(self.path, source):
            if _is_tar(path):
                self._add(stem_of(path), member)
            elif _is_image(path):
                self.loose.append(member)
        if len({image.name.rpartition("/")[0] for image in self.loose}) > 1:
            raise ShardsmithError(f"{self.name} holds folders, not a tar for each class. Unpack it.")

    def _read_folder(self) -> None:
        tars = []
        for name, is_folder in list_folder(self.path):
            if is_folder and _holds_images(self.path / name):
                self._add(name, self.path / name)
            elif not is_folder and _is_image(name):
                self.loose.append(Media.at(str(self.path / name), f"{self.name}/{name}"))
            elif is_folder and "devkit" not in name:
                self.skipped.append(name)
            elif _is_tar(name) and "devkit" not in name:
                tars.append(name)
        unpacked = set(self.classes)
        for name in tars:
            stem = stem_of(name)
            if stem in unpacked or (unpacked and not (_split_named(stem) or WORDNET_ID.fullmatch(stem))):
                self.skipped.append(name)
            else:
                self._add(stem, self.path / name)

    def _add(self, name: str, holder: Path | Media) -> None:
        # The same text on any system, even for a folder whose name is not UTF-8.
        noun = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
        if noun in self.classes:
            raise ShardsmithError(f"{self.path} holds the class {noun} twice. Rename one, or join them.")
        self.classes[noun] = holder


def _loose_images(place: _Place, labels: dict[str, str]) -> Iterator[Listed]:
    is_unlabelled = not (place.classes or labels)
    for image in place.loose:
        if (key := stem_of(image.name)) in labels or is_unlabelled:
            yield key, image, labels.get(key)
        else:
            cause = "the list of labels does not name it" if labels else "it is in no class's folder"
            yield Reject("no_label", cause, key=key, source=image.name)


def _note_other_files(split: str, counts: list[Counter[str] | None]) -> None:
    if others := sum(filter(None, counts), Counter[str]()):
        kinds = ", ".join(f"{count:,} with {suffix}" for suffix, count in others.most_common(5))
        logger.warning("The tars of split %s hold files that are not named as images: %s.", split, kinds)


def _files(holder: Path | Media, source: Path) -> list[tuple[str, Media]]:
    """Every file under a folder or in a tar, with its path there, in one order for both."""
    if not isinstance(holder, Media) and holder.is_dir():
        base, shown, paths = str(holder).rstrip("/"), label(holder, source), []
        for folder in walk(holder):
            prefix = "".join(f"{part}/" for part in folder.path.parts[len(holder.parts) :])
            paths += [prefix + name for name in folder.files]
        return [(path, Media.at(f"{base}/{path}", f"{shown}/{path}")) for path in sorted(paths)]
    members = list_tar(holder if isinstance(holder, Media) else Media.at(str(holder), label(holder, source)))
    kept = (member for member in members if not any(map(is_clutter, member[0].split("/"))))
    return sorted(kept, key=itemgetter(0))


def _split_named(name: str) -> str | None:
    download = DOWNLOAD.fullmatch(name)
    # COCO's are called train2017 and val2017.
    return split_of(download[1] if download else re.sub(r"[-_]?20\d\d\Z", "", name))


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _is_tar(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def _is_download(tar: Path) -> bool:
    """Whether it is named as ImageNet's tars are, or holds a tar for each class."""
    with suppress(ShardsmithError):
        inner = islice(stream_tar(tar), 5 if tar.suffix.lower() == ".tar" else 0)
        return bool(DOWNLOAD.fullmatch(stem_of(tar.name))) or any(_is_tar(path) for path, _ in inner)
    return False


def _holds_images(folder: Path) -> bool:
    # The first few names nearly always show one, which avoids listing each class twice.
    names = (name for most in (16, None) for found in walk(folder, most=most) for name in found.files)
    return any(_is_image(name) or _is_tar(name) for name in names)
