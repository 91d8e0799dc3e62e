"""A folder or a tar for each class, with or without split folders, and ImageNet as it is downloaded."""

import io
import json
import logging
import os
import re
import tarfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from datasets import ClassLabel, Features, Image, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError

IMAGE = re.compile(r"\.(jpe?g|jpe|jfif|a?png|webp|gif|bmp|tiff?|p[bgpn]m|avif|jp2|hei[cf])\Z", re.IGNORECASE)
CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"}
SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
OFFICIAL = re.compile(r"ILSVRC\d+_img_(train|val|test)(_v\d+)?(\.tar)?")
OFFICIAL_VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_\d{8}")
WORDNET_ID = re.compile(r"n\d{8}")
KAGGLE = ("ILSVRC", "Data", "CLS-LOC")
NAME_FILES = ("imagenet_class_index.json", "LOC_synset_mapping.txt")
# `detect` runs on every source, so it reads no more than this many names of a folder, and few folders.
PEEK_NAMES, PEEK_FOLDERS = 200, 100

warn = logging.getLogger("shardsmith").warning


@dataclass(frozen=True)
class Url:
    address: str

    def __str__(self) -> str:
        """The card shows this, and the rest may hold a token."""
        return re.split("[?#]", self.address)[0].rpartition("/")[2].rpartition("@")[2]


def path_or_url(value: Any) -> Path | Url:
    if re.match("https?://", str(value), re.IGNORECASE):
        return Url(str(value))
    if not (path := Path(value).expanduser().absolute()).is_file():
        raise ValueError("there is no such file")
    return path


@dataclass
class Contents:
    """What lies directly in a folder or tar."""

    place: Path
    classes: dict[str, Path | Media] = field(default_factory=dict)
    """The folders and tars in it that hold images."""
    loose: list[Media] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    """Folders without images, and tars that are unpacked beside themselves or are no class."""

    def add(self, name: str, place: Path | Media) -> None:
        if (noun := class_of(name)) in self.classes:
            raise ShardsmithError(f"{self.place} holds the class {noun} twice. Rename one, or join them.")
        self.classes[noun] = place


class ImageFolder(Builder):
    default_processor = "image"
    default_shuffle = 0

    class_names: Option[Path | Url | None] = Option(
        None,
        f"{' or '.join(NAME_FILES)}. [default: one beside the data, else the folders' names]",
        parse=path_or_url,
        metavar="FILE|URL",
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            return 40 if is_tar(source.name) and (split_named(source.name) or holds_tars(source)) else 0
        if source.joinpath(*KAGGLE).is_dir():
            return 40
        folders = [source]
        for folder in islice(folders, PEEK_FOLDERS):
            for entry in entries(folder, PEEK_NAMES):
                stem = entry.name.partition(".")[0]
                if OFFICIAL_VALIDATION_IMAGE.fullmatch(stem) or (
                    is_tar(entry.name) and (OFFICIAL.fullmatch(stem) or WORDNET_ID.fullmatch(stem))
                ):
                    return 40
                if entry.is_dir():
                    folders.append(folder / entry.name)
                elif folder != source and IMAGE.search(entry.name):
                    return 20
        return 0

    def columns(self) -> Features:
        counts = Counter(texts := self._texts.values())
        names = [text if counts[text] == 1 else f"{text} ({noun})" for noun, text in self._texts.items()]
        label = ClassLabel(names=names if len(set(names)) == len(texts) else list(self._texts))
        return Features(image=Image(), label=label, noun_id=Value("string"), text=Value("string"))

    def splits(self) -> list[str]:
        return list(self._splits)

    def records(self, split: str) -> Iterator[Record | Reject]:
        contents = self._splits[split]
        fields = {
            noun: {"label": label, "noun_id": noun, "text": text}
            for label, (noun, text) in enumerate(self._texts.items())
        }
        others: Counter[str] = Counter()
        for noun, place in contents.classes.items():
            for path, image in self._files(place):
                if IMAGE.search(path):
                    stem = path.rpartition(".")[0].replace("/", "_")
                    key = stem if stem.startswith(noun) else f"{noun}_{stem}"
                    yield Record(key, {"image": image, **fields[noun]}, image.name)
                else:
                    others[os.path.splitext(path)[1] or "no extension"] += 1
        if others:
            kinds = ", ".join(f"{count:,} with {suffix}" for suffix, count in others.most_common(5))
            warn("Split %s has files that are not named as images, which are left out: %s.", split, kinds)

        answers = self._answers[split]
        if is_unlabelled := not (contents.classes or answers):
            self._explain_no_labels(contents)
        for image in contents.loose:
            if (key := stem_of(image.name)) in answers:
                yield Record(key, {"image": image, **fields[answers[key]]}, image.name)
            elif is_unlabelled:
                yield Record(key, {"image": image, "label": None, "noun_id": None, "text": None}, image.name)
            else:
                cause = "the list of labels does not name it" if answers else "it is in no class's folder"
                yield Reject("no_label", cause, key=key, source=image.name)

    # The layout

    @cached_property
    def _splits(self) -> dict[str, Contents]:
        kaggle = self.source.joinpath(*KAGGLE)
        root = self._contents(kaggle if kaggle.is_dir() else self.source)
        # An archive often unpacks into one folder, with the corpus inside that.
        while not (splits := self._split_folders(root)) and len(root.classes) == 1 and not root.loose:
            (only,) = root.classes.values()
            if isinstance(only, Media) or (inner := self._contents(only)).loose:
                break
            root = inner
        if not splits:
            is_flat = root.loose and not root.classes and self._answers_for(root)
            named = split_named(root.place.name) if root.place.is_file() else None
            splits = {"validation" if is_flat else named or "train": root}
        for contents in splits.values():
            if rest := contents.passed_over:
                names = ", ".join(rest[:5] + ["..."] * (len(rest) > 5))
                warn("In %s, these are not read as classes: %s.", contents.place.name, names)
        return splits

    def _split_folders(self, root: Contents) -> dict[str, Contents]:
        places = {name: place for name, place in root.classes.items() if not isinstance(place, Media)}
        named = {name: self._contents(place) for name, place in places.items() if split_named(name)}
        others = [name for name in root.classes if name not in named]
        # Beside `bus` and `car`, a folder of images called `train` is a class.
        if not any(
            len(found.classes) >= (max(1, len(found.loose)) if others else 1)
            or (found.loose and self._answers_for(found))
            for found in named.values()
        ) and not any(map(OFFICIAL.fullmatch, named)):
            return {}
        splits: dict[str, Contents] = {}
        for name in sorted(named, key=lambda name: (places[name].is_file(), name.lower() not in SPLIT_OF)):
            if (split := str(split_named(name))) in splits:
                others.append(name)
            else:
                found = named[name]
                # Tiny ImageNet keeps the flat splits one folder down.
                flat = self._contents(places[name] / "images") if list(found.classes) == ["images"] else found
                splits[split] = flat
        left_out = [places[name].name if name in places else name for name in others]
        for name in left_out + [f"{len(root.loose):,} loose images"] * bool(root.loose):
            warn("Only the split folders of %s are built, not %s.", root.place.name, name)
        return {split: splits[split] for split in ("train", "validation", "test") if split in splits}

    def _contents(self, place: Path) -> Contents:
        found = Contents(place)
        if place.is_file():
            for path, member in self._files(place):
                if is_tar(path):
                    found.add(stem_of(path), member)
                elif IMAGE.search(path):
                    found.loose.append(member)
            if len({image.name.rpartition("/")[0] for image in found.loose}) > 1:
                raise ShardsmithError(
                    f"{self.label(place)} holds folders, not a tar for each class. Unpack it."
                )
            return found
        folder, tars = self.label(place), []
        for entry in entries(place):
            if entry.is_dir():
                if any(IMAGE.search(path) or is_tar(path) for path, _ in walk(entry.path)):
                    found.add(entry.name, place / entry.name)
                elif "devkit" not in entry.name:
                    found.passed_over.append(entry.name)
            elif is_tar(entry.name) and "devkit" not in entry.name:
                tars.append(place / entry.name)
            elif IMAGE.search(entry.name):
                found.loose.append(Media.at(entry.path, f"{folder}/{entry.name}"))
        unpacked = set(found.classes)
        for tar in tars:
            stem = stem_of(tar.name)
            if stem in unpacked or (unpacked and not (split_named(stem) or WORDNET_ID.fullmatch(stem))):
                found.passed_over.append(tar.name)
            else:
                found.add(stem, tar)
        return found

    def _files(self, place: Path | Media) -> Iterator[tuple[str, Media]]:
        """Every file under a folder or in a tar, with its path there, in one order for both."""
        if not isinstance(place, Media) and place.is_dir():
            folder = self.label(place)
            files = [(path, Media.at(full, f"{folder}/{path}")) for path, full in walk(str(place))]
        else:
            members = self.list_tar(place)
            files = [(path, file) for path, file in members if not any(map(is_clutter, path.split("/")))]
        return iter(sorted(files, key=lambda file: file[0]))

    # The labels

    @cached_property
    def noun_ids(self) -> list[str]:
        """The classes of all splits, in the order of their labels."""
        nouns = {noun for contents in self._splits.values() for noun in contents.classes}
        has_folders = bool(nouns)
        for split, answers in self._answers.items():
            present = (stem_of(image.name) for image in self._splits[split].loose)
            nouns.update(answers[stem] for stem in (present if has_folders else answers) if stem in answers)
        if not nouns:
            self._check_not_official(*self._splits.values())
            raise ShardsmithError(f"{self.source} holds no classes. Name the folder of the classes' folders.")
        return sorted(nouns)

    @cached_property
    def _answers(self) -> dict[str, dict[str, str]]:
        return {split: self._answers_for(contents) for split, contents in self._splits.items()}

    def _answers_for(self, contents: Contents) -> dict[str, str]:
        """The class of each image by its name, for a split that has no class folders."""
        stems = {stem_of(image.name) for image in contents.loose}
        if stems and (path := contents.place.with_name("val_annotations.txt")).is_file():
            rows = (line.split() for _, line in self.read_lines(path))
            answers = {stem_of(row[0]): row[1] for row in rows if len(row) > 1}
        elif any(map(OFFICIAL_VALIDATION_IMAGE.fullmatch, stems)):
            answers = self._official_answers(contents.place)
        else:
            return {}
        return answers if stems & answers.keys() else {}

    def _official_answers(self, place: Path) -> dict[str, str]:
        if not (path := self._beside(place, "LOC_val_solution.csv")):
            return self._devkit_answers(place)
        aliases = {"imageid": "image_id", "predictionstring": "prediction_string"}
        rows = (
            row
            for row in self.read_table(path, list(aliases.values()), aliases)
            if not isinstance(row, Reject)
        )
        cells = ((row["image_id"], row["prediction_string"].split()) for row in rows)
        return {stem_of(image): words[0] for image, words in cells if words}

    def _devkit_answers(self, place: Path) -> dict[str, str]:
        """Line N holds the number of image N's class, in an order of the devkit's own."""
        if not (truth := self._devkit_file(place, "*validation_ground_truth.txt")):
            return {}
        if table := self._devkit_file(place, "map_clsloc.txt"):
            nouns = {number: noun for noun, number in re.findall(r"(n\d{8})\s+(\d+)", text_of(table))}
        elif table := self._devkit_file(place, "meta.mat"):
            nouns = read_meta(table)
        else:
            path = self._beside(place, NAME_FILES[0])
            index = self.read_json(path) if path else {}
            # Keras's file of this name counts from 0 in sorted order, and would get nearly every label wrong.
            is_in_order = isinstance(index, dict) and "0" not in index
            nouns = (
                {n: str(pair[0]) for n, pair in index.items() if isinstance(pair, list) and pair}
                if is_in_order
                else {}
            )
        numbers = text_of(truth).split()
        if unknown := set(numbers) - nouns.keys():
            raise ShardsmithError(
                f"The validation ground truth has class {min(unknown)}, which no file beside it names. "
                "Put the devkit's meta.mat or map_clsloc.txt there, or use LOC_val_solution.csv."
            )
        return {f"ILSVRC2012_val_{line:08d}": nouns[number] for line, number in enumerate(numbers, 1)}

    def _devkit_file(self, place: Path, pattern: str) -> bytes | None:
        if path := self._beside(place, pattern, f"*devkit*/{pattern}", f"*devkit*/data/{pattern}"):
            return path.read_bytes()
        if not (path := self._beside(place, "*devkit_t12.tar*", "*devkit.tar*")):
            return None
        try:
            with tarfile.open(path) as devkit:
                for member in devkit:
                    name = PurePosixPath(member.name)
                    if (
                        name.match(pattern)
                        and not is_clutter(name.name)
                        and (file := devkit.extractfile(member))
                    ):
                        return file.read()
        except Exception as error:
            raise ShardsmithError(f"{path} is cut or damaged ({error}). Fetch it again.") from None
        return None

    def _explain_no_labels(self, contents: Contents) -> None:
        self._check_not_official(contents)
        warn("%s has no class folders, so its rows have no label.", self.label(contents.place))

    def _check_not_official(self, *splits: Contents) -> None:
        for contents in splits:
            if any(OFFICIAL_VALIDATION_IMAGE.search(image.name) for image in contents.loose):
                raise ShardsmithError(
                    f"The images in {contents.place} have no labels. Put LOC_val_solution.csv or the devkit "
                    "beside it, or leave it out with --split train."
                )

    # The names

    def names_file(self) -> Path | Url | None:
        return self.class_names or self._beside(next(iter(self._splits.values())).place, *NAME_FILES)

    @cached_property
    def _texts(self) -> dict[str, str]:
        nouns, given = self.noun_ids, self.names_file()
        names = parse_names(self._names_text(given), str(given)) if given else {}
        if self.class_names and (missing := [noun for noun in nouns if noun not in names]):
            warn("%s has no name for %d of the classes, such as %s.", given, len(missing), missing[0])
        return {noun: names.get(noun) or noun for noun in nouns}

    def _names_text(self, given: Path | Url) -> str:
        if not isinstance(given, Url):
            return "\n".join(line for _, line in self.read_lines(given))
        (row,) = self.download_media([Record("", {"file": self.find_media(given.address)})])
        if isinstance(row, Reject):
            raise ShardsmithError(f"No class names: {row.detail}. Pass --class-names with a copy of {given}.")
        return text_of(row.fields["file"].read())

    def _beside(self, place: Path, *patterns: str) -> Path | None:
        """The nearest such file on the way from `place` up to the folder that holds the source."""
        folders = [place]
        for folder in place.parents:
            if not (folders[-1].is_relative_to(self.source) or folders[-1].name in KAGGLE):
                break
            folders.append(folder)
        found = (path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern)))
        return next((path for path in found if path.is_file() and not is_clutter(path.name)), None)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER


def is_tar(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def stem_of(path: str) -> str:
    return re.sub(r"(\.tar)?\.\w+\Z", "", path.rpartition("/")[2])


def class_of(name: str) -> str:
    """The same text on any system, even for a folder whose name is not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def split_named(name: str) -> str | None:
    official = OFFICIAL.fullmatch(name)
    return SPLIT_OF.get(official[1] if official else name.lower().removesuffix(".tar"))


def entries(folder: Path | str, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted((e for e in islice(found, most) if not is_clutter(e.name)), key=lambda e: e.name)
    except PermissionError:
        if most is None:
            raise
        return []


def walk(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each file's path from `folder` on, and its full path. Links are followed, but not in a circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as found:
        for entry in found:
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            else:
                yield prefix + entry.name, entry.path


def holds_tars(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as tar:
            return any(is_tar(member.name) for member in islice(tar, 5))
    except tarfile.TarError:
        return False


def text_of(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), errors="replace")


def read_meta(content: bytes) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        return {str(int(synset[0])): str(synset[1]) for synset in synsets}
    except Exception as error:
        raise ShardsmithError(f"The devkit's meta.mat cannot be read ({error!r}). Fetch it again.") from None


def parse_names(text: str, file: str) -> dict[str, str]:
    """From `{"0": ["n01440764", "tench"]}`, `{"n01440764": "tench"}` or lines of `n01440764 tench`."""
    try:
        if text.lstrip().startswith(("{", "[", "<")):
            pairs = [
                value if isinstance(value, list) else [key, value] for key, value in json.loads(text).items()
            ]
        else:
            lines = (line.strip() for line in text.splitlines())
            # The devkit's list has a number between the two.
            pairs = [
                re.split(r"\s*\t\s*" if "\t" in line else r"(?<=^n\d{8}) \d+ |\s+", line, maxsplit=1)
                for line in lines
                if line
            ]
        if names := {class_of(noun): name.encode().decode().strip() for noun, name in pairs}:
            return names
    except (AttributeError, TypeError, ValueError):
        pass
    raise ShardsmithError(
        f"{file} is not a list of class names. Pass --class-names with a file like {' or '.join(NAME_FILES)}."
    )
