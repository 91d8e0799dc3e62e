"""A folder or a tar for each class, with or without split folders, and ImageNet as it is downloaded."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import ClassLabel, Features, Image, Value

from shardsmith import Builder, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import download_media, logger

from .class_tree import ClassTree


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

    class_names: Option[Path | Url | None] = Option(
        None,
        "imagenet_class_index.json or LOC_synset_mapping.txt. [default: one beside the data, else none]",
        parse=path_or_url,
        metavar="FILE|URL",
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        # Many corpora of other kinds keep images in folders too.
        return {"imagenet": 40, "classes": 35, "images": 20, None: 0}[ClassTree(source, None).peek()]

    def columns(self) -> Features:
        # ImageNet has two classes called crane, and ClassLabel needs names that differ.
        counts = Counter(self._texts.values())
        names = [text if counts[text] == 1 else f"{text} ({noun})" for noun, text in self._texts.items()]
        label = ClassLabel(names=names if len(set(names)) == len(names) else list(self._texts))
        return Features(image=Image(), label=label, noun_id=Value("string"), text=Value("string"))

    def splits(self) -> list[str]:
        return list(self._tree.splits)

    def records(self, split: str) -> Iterator[Record | Reject]:
        fields: dict[str | None, Any] = {None: {"label": None, "noun_id": None, "text": None}}
        for label, (name, text) in enumerate(self._texts.items()):
            fields[name] = {"label": label, "noun_id": name, "text": text}
        for row in self._tree.images(split):
            if isinstance(row, Reject):
                yield row
            else:
                key, image, noun = row
                yield Record(key, {"image": image, **fields[noun]}, image.name)

    @cached_property
    def _tree(self) -> ClassTree:
        return ClassTree(self.source, self.encoding)

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Each class's name, in the order of the labels."""
        nouns, given = self._tree.classes, self.class_names or self._tree.names_file()
        file = self._download(given) if isinstance(given, Url) else given
        names = self._tree.read_names(file, str(given)) if file is not None else {}
        missing = [noun for noun in nouns if noun not in names]
        # ImageNet's names may lie beside a corpus of other classes.
        if given and missing and (self.class_names or re.fullmatch(r"n\d{8}", missing[0])):
            logger.warning(
                "%s has no name for %d of the classes, such as %s.", given, len(missing), missing[0]
            )
        return {noun: names.get(noun) or noun for noun in nouns}

    def _download(self, url: Url) -> bytes:
        (row,) = download_media([Record("", {"file": self.find_media(url.address)})])
        if isinstance(row, Reject):
            raise ShardsmithError(f"No class names: {row.detail}. Pass --class-names with a copy of {url}.")
        return bytes(row.fields["file"].read())
