"""The files that come with ImageNet: the labels of its flat validation set, and its classes' names."""

import io
import re
from collections.abc import Collection, Iterator
from itertools import dropwhile
from pathlib import Path, PurePosixPath

from shardsmith import Reject, ShardsmithError, current_limits
from shardsmith.corpus import Table, filled_lines, is_clutter, label, read_json, stream_tar

WORDNET_ID = re.compile(r"n\d{8}")
DOWNLOAD = re.compile(r"ILSVRC\d+_img_(train|val|test)(_v\d+)?")
VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_\d{8}")
KAGGLE_FOLDERS = ("ILSVRC", "Data", "CLS-LOC")
NAME_FILES = ("imagenet_class_index.json", "LOC_synset_mapping.txt")
_GAP = r'[\s,;|"]+'
_NUMBERED_CLASS = re.compile(rf"(n\d{{8}}){_GAP}(\d+)\b")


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
            rows = (re.split(_GAP, text) for _, text in _rows(path, self._label(path), self._encoding))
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
        if labels := {stem_of(row["image_id"]): row["prediction_string"].split()[0] for row in rows}:
            return labels
        raise ShardsmithError(f"{self._label(path)} gives no image a label. Fetch it again, or remove it.")

    def _ground_truth(self) -> dict[str, str]:
        """Line N holds the number of image N's class, in an order of the devkit's own."""
        if (truth := self._devkit_file("*validation_ground_truth.txt")) is None:
            return {}
        rows = list(_rows(truth, "The validation ground truth", self._encoding))
        # Only a title is passed over: leaving out a damaged number would shift every label after it.
        rows = list(dropwhile(lambda row: row[1][0].isalpha() or row[1][0] == "#", rows))
        if not rows:
            raise ShardsmithError("The validation ground truth is empty. Fetch it again.")
        nouns = self._devkit_order()
        labels = {}
        for image, (line, text) in enumerate(rows, 1):
            if not (number := re.fullmatch(r"(\d+)([.,]0+)?", text)):
                raise ShardsmithError(
                    f"The validation ground truth line {line} is {text[:40]!r}, not a number. Fix it."
                )
            if number[1] not in nouns:
                raise ShardsmithError(
                    f"The validation ground truth has class {number[1]}, which no file beside it names. "
                    "Put the devkit's meta.mat or map_clsloc.txt there, or use LOC_val_solution.csv."
                )
            labels[f"ILSVRC2012_val_{image:08d}"] = nouns[number[1]]
        return labels

    def _devkit_order(self) -> dict[str, str]:
        if table := self._devkit_file("map_clsloc.txt"):
            rows = _rows(table, "map_clsloc.txt", self._encoding)
            return {found[2]: found[1] for _, text in rows if (found := _NUMBERED_CLASS.match(text))}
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
            if path.stat().st_size > current_limits().max_record_bytes:
                raise ShardsmithError(f"{current_limits().exceeded('max_record_bytes', self._label(path))}.")
            return path.read_bytes()
        path = self._find("*devkit_t12.tar*", "*devkit.tar*")
        members = ((PurePosixPath(name), read) for name, read in (stream_tar(path) if path else ()))
        return next(
            (read() for name, read in members if name.match(pattern) and not is_clutter(name.name)), None
        )

    def _find(self, *patterns: str) -> Path | None:
        """The nearest such file on the way up to the folder that holds the source."""
        folders = [self._place]
        for folder in self._place.parents:
            if not (folders[-1].is_relative_to(self._source) or folders[-1].name in KAGGLE_FOLDERS):
                break
            folders.append(folder)
        globs = [re.sub("[A-Za-z]", lambda at: f"[{at[0]}{at[0].swapcase()}]", name) for name in patterns]
        found = (path for folder in folders for glob in globs for path in sorted(folder.glob(glob)))
        return next((path for path in found if path.is_file() and not is_clutter(path.name)), None)

    def _label(self, path: Path) -> str:
        return label(path, self._source)


def _rows(file: Path | bytes, name: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Without the quotes and empty cells of a spreadsheet around them."""
    return ((number, line.strip(' \t,;|"')) for number, line in filled_lines(file, name, encoding))


def _read_meta(content: bytes) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        return {str(int(synset[0])): str(synset[1]) for synset in synsets}
    except Exception as error:
        raise ShardsmithError(f"The devkit's meta.mat cannot be read ({error!r}). Fetch it again.") from None
