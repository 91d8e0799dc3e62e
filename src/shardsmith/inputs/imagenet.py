"""The files that come with ImageNet: the labels of its flat validation set, and its classes' names."""

import io
import json
import re
import tarfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ..errors import Reject, ShardsmithError
from .folders import is_clutter
from .json_rows import read_json
from .table import Table
from .text import label, read_lines

WORDNET_ID = re.compile(r"n\d{8}")
DOWNLOAD = re.compile(r"ILSVRC\d+_img_(train|val|test)(_v\d+)?")
VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_\d{8}")
KAGGLE_FOLDERS = ("ILSVRC", "Data", "CLS-LOC")
NAME_FILES = ("imagenet_class_index.json", "LOC_synset_mapping.txt")


def stem_of(path: str) -> str:
    return re.sub(r"(\.tar)?\.\w+\Z", "", path.rpartition("/")[2])


class Sidecars:
    """The files that lie beside `place`, a split's folder or tar within `source`."""

    def __init__(self, place: Path, source: Path, encoding: str | None) -> None:
        self._place, self._source, self._encoding = place, source, encoding

    def names_file(self) -> Path | None:
        return self._find(*NAME_FILES)

    def labels(self, stems: Collection[str]) -> dict[str, str]:
        """Each image's class by its name, from a list that names some of `stems`. Else nothing."""
        if stems and (path := self._place.parent / "val_annotations.txt").is_file():
            rows = (line.split() for _, line in read_lines(path, self._label(path), self._encoding))
            labels = {stem_of(row[0]): row[1] for row in rows if len(row) > 1}
        elif any(map(VALIDATION_IMAGE.fullmatch, stems)):
            solution = self._find("LOC_val_solution.csv")
            labels = self._solution(solution) if solution else self._ground_truth()
        else:
            return {}
        return {} if labels.keys().isdisjoint(stems) else labels

    def _solution(self, path: Path) -> dict[str, str]:
        aliases = {"imageid": "image_id", "predictionstring": "prediction_string"}
        table = Table(path, self._label(path), list(aliases.values()), aliases, self._encoding)
        # The image of a broken row is rejected for having no label.
        rows = (row for row in table if not isinstance(row, Reject) and row["prediction_string"])
        return {stem_of(row["image_id"]): row["prediction_string"].split()[0] for row in rows}

    def _ground_truth(self) -> dict[str, str]:
        """Line N holds the number of image N's class, in an order of the devkit's own."""
        if not (truth := self._devkit_file("*validation_ground_truth.txt")):
            return {}
        numbers, nouns = _text_of(truth).split(), self._devkit_order()
        if unknown := set(numbers) - nouns.keys():
            raise ShardsmithError(
                f"The validation ground truth has class {min(unknown)}, which no file beside it names. "
                "Put the devkit's meta.mat or map_clsloc.txt there, or use LOC_val_solution.csv."
            )
        return {f"ILSVRC2012_val_{line:08d}": nouns[number] for line, number in enumerate(numbers, 1)}

    def _devkit_order(self) -> dict[str, str]:
        if table := self._devkit_file("map_clsloc.txt"):
            return {number: noun for noun, number in re.findall(r"(n\d{8})\s+(\d+)", _text_of(table))}
        if table := self._devkit_file("meta.mat"):
            return _read_meta(table)
        path = self._find(NAME_FILES[0])
        index = path and read_json(path, self._label(path), self._encoding)
        # Keras's file of this name counts from 0 in sorted order, and would get nearly every label wrong.
        if not isinstance(index, dict) or "0" in index:
            return {}
        return {number: str(pair[0]) for number, pair in index.items() if isinstance(pair, list) and pair}

    def _devkit_file(self, pattern: str) -> bytes | None:
        if path := self._find(pattern, f"*devkit*/{pattern}", f"*devkit*/data/{pattern}"):
            return path.read_bytes()
        path = self._find("*devkit_t12.tar*", "*devkit.tar*")
        return _read_member(path, pattern) if path else None

    def _find(self, *patterns: str) -> Path | None:
        """The nearest such file on the way up to the folder that holds the source."""
        folders = [self._place]
        for folder in self._place.parents:
            if not (folders[-1].is_relative_to(self._source) or folders[-1].name in KAGGLE_FOLDERS):
                break
            folders.append(folder)
        found = (path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern)))
        return next((path for path in found if path.is_file() and not is_clutter(path.name)), None)

    def _label(self, path: Path) -> str:
        return label(path, self._source)


def read_names(file: Path | bytes, name: str, encoding: str | None) -> dict[str, str]:
    """From `{"0": ["n01440764", "tench"]}`, `{"n01440764": "tench"}` or lines of `n01440764 tench`."""
    if isinstance(file, bytes):
        text = _text_of(file)
    else:
        text = "\n".join(line for _, line in read_lines(file, name, encoding))
    try:
        if text.lstrip().startswith(("{", "[", "<")):
            pairs = [
                item if isinstance(item, list) else [key, item] for key, item in json.loads(text).items()
            ]
        else:
            pairs = [_split_line(line.strip()) for line in text.splitlines() if line.strip()]
        # Encoding refuses half a character, which JSON can spell.
        if names := {noun.strip(): words.encode().decode().strip() for noun, words in pairs}:
            return names
    except (AttributeError, RecursionError, TypeError, ValueError):
        pass
    raise ShardsmithError(
        f"{name} is not a list of class names. Pass --class-names with a file like {' or '.join(NAME_FILES)}."
    )


def _split_line(line: str) -> list[str]:
    # map_clsloc.txt has a number between the two.
    return re.split(r"\t" if "\t" in line else r"(?<=^n\d{8}) \d+ |\s+", line, maxsplit=1)


def _text_of(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), errors="replace")


def _read_member(path: Path, pattern: str) -> bytes | None:
    with path.open("rb") as archive:
        try:
            with tarfile.open(fileobj=archive) as tar:
                for member in tar:
                    name = PurePosixPath(member.name)
                    is_wanted = name.match(pattern) and not is_clutter(name.name)
                    if is_wanted and (file := tar.extractfile(member)):
                        return file.read()
        except Exception as error:  # each decompressor has its own
            raise ShardsmithError(f"{path} is cut or damaged ({error}). Fetch it again.") from None
    return None


def _read_meta(content: bytes) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        return {str(int(synset[0])): str(synset[1]) for synset in synsets}
    except Exception as error:
        raise ShardsmithError(f"The devkit's meta.mat cannot be read ({error!r}). Fetch it again.") from None
