"""The files that lie beside the images: the labels of ImageNet's flat validation set, and class names."""

import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import dropwhile
from pathlib import Path, PurePosixPath

from shardsmith import Reject, ShardsmithError, current_limits
from shardsmith.corpus import Table, filled_lines, is_clutter, label, read_json, split_quoted, stream_tar

WORDNET_ID = re.compile(r"n\d{8}")
DOWNLOAD = re.compile(r"ILSVRC\d+_img_(train|val|test)(_v\d+)?")
VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_\d{8}")
KAGGLE_FOLDERS = ("ILSVRC", "Data", "CLS-LOC")
NAME_FILES = ("imagenet_class_index.json", "LOC_synset_mapping.txt")
_GAP = r'[\s,;|"]+'
_NUMBERED_CLASS = re.compile(rf"(n\d{{8}}){_GAP}(\d+)\b")
_FIRST_CELL = re.compile(r'("[^"]*"|[^\s,;|]+)([\s,;|])')
# map_clsloc.txt has a number between a class and its name.
_NUMBER_BETWEEN = re.compile(r"\A(n\d{8})([ \t,;|])\d+\2(?=\S)")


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
            rows = (re.split(_GAP, text) for _, text in self._rows(path, label(path, self._source)))
            labels = {stem_of(row[0]): row[1] for row in rows if len(row) > 1}
        elif any(map(VALIDATION_IMAGE.fullmatch, stems)):
            solution = self._find("LOC_val_solution.csv")
            labels = self._solution(solution) if solution else self._ground_truth()
        else:
            return {}
        return {} if labels.keys().isdisjoint(stems) else labels

    def _solution(self, path: Path) -> dict[str, str]:
        name = label(path, self._source)
        aliases = {"imageid": "image_id", "predictionstring": "prediction_string"}
        table = Table(path, name, list(aliases.values()), aliases, self._encoding)
        # The image of a broken row is rejected for having no label.
        rows = (row for row in table if not isinstance(row, Reject) and row["prediction_string"])
        if labels := {stem_of(row["image_id"]): row["prediction_string"].split()[0] for row in rows}:
            return labels
        raise ShardsmithError(f"{name} gives no image a label. Fetch it again, or remove it.")

    def _ground_truth(self) -> dict[str, str]:
        """Line N holds the number of image N's class, in an order of the devkit's own."""
        if (truth := self._devkit_file("*validation_ground_truth.txt")) is None:
            return {}
        name = "The validation ground truth"
        # Only a title is skipped: leaving out a damaged number would shift every label after it.
        rows = list(dropwhile(lambda row: row[1][0].isalpha() or row[1][0] == "#", self._rows(truth, name)))
        if not rows:
            raise ShardsmithError(f"{name} is empty. Fetch it again.")
        nouns = self._devkit_order()
        labels = {}
        for image, (line, text) in enumerate(rows, 1):
            if not (number := re.fullmatch(r"(\d+)([.,]0+)?", text)):
                raise ShardsmithError(f"{name} line {line} is {text[:40]!r}, not a number. Fix it.")
            if number[1] not in nouns:
                raise ShardsmithError(
                    f"{name} has class {number[1]}, which no file beside it names. "
                    "Put the devkit's meta.mat or map_clsloc.txt there, or use LOC_val_solution.csv."
                )
            labels[f"ILSVRC2012_val_{image:08d}"] = nouns[number[1]]
        return labels

    def _devkit_order(self) -> dict[str, str]:
        if table := self._devkit_file("map_clsloc.txt"):
            rows = self._rows(table, "map_clsloc.txt")
            return {found[2]: found[1] for _, text in rows if (found := _NUMBERED_CLASS.match(text))}
        if table := self._devkit_file("meta.mat"):
            return _read_meta(table)
        path = self._find(NAME_FILES[0])
        index = path and read_json(path, label(path, self._source), self._encoding)
        # Keras's file of this name counts from 0 in sorted order, and would get nearly every label wrong.
        if not isinstance(index, dict) or "0" in index:
            return {}
        return {number: str(pair[0]) for number, pair in index.items() if isinstance(pair, list) and pair}

    def _devkit_file(self, pattern: str) -> bytes | None:
        if path := self._find(pattern, f"*devkit*/{pattern}", f"*devkit*/data/{pattern}"):
            if path.stat().st_size > (limits := current_limits()).max_record_bytes:
                raise ShardsmithError(f"{limits.exceeded('max_record_bytes', label(path, self._source))}.")
            return path.read_bytes()
        tar = self._find("*devkit_t12.tar*", "*devkit.tar*")
        for name, read in stream_tar(tar) if tar else ():
            if (member := PurePosixPath(name)).match(pattern) and not is_clutter(member.name):
                return read()
        return None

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

    def _rows(self, file: Path | bytes, name: str) -> Iterator[tuple[int, str]]:
        """Numbered lines, without the quotes and empty cells of a spreadsheet around them."""
        return ((at, line.strip(' \t,;|"')) for at, line in filled_lines(file, name, self._encoding))


def _read_meta(content: bytes) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        return {str(int(synset[0])): str(synset[1]) for synset in synsets}
    except Exception as error:
        raise ShardsmithError(f"The devkit's meta.mat cannot be read ({error!r}). Fetch it again.") from None


def read_names(file: Path | bytes, name: str, encoding: str | None) -> dict[str, str]:
    """From `{"0": ["n01440764", "tench"]}`, `{"n01440764": "tench"}` or lines of `n01440764 tench`."""
    lines = [line for _, line in filled_lines(file, name, encoding)]
    first = next((line for line in lines if not line.startswith(("//", "#"))), "")
    try:
        if first.startswith(("{", "[", "<")):
            members = read_json(file, name, encoding).items() if first[0] == "{" else ()
            pairs = [item if isinstance(item, list) else [key, item] for key, item in members]
        else:
            start = next((at for at, line in enumerate(lines) if WORDNET_ID.match(line.lstrip('"'))), 0)
            # A title of several words reads as the name of a class that does not exist, which does no harm.
            pairs = [pair for at, pair in enumerate(map(_split_line, lines)) if at >= start or len(pair) == 2]
        # Encoding fails on a lone surrogate, which JSON can spell.
        if names := {noun.strip(): words.encode().decode().strip() for noun, words in pairs}:
            return {unicodedata.normalize("NFC", noun): words for noun, words in names.items()}
    except (AttributeError, TypeError, ValueError):
        pass
    raise ShardsmithError(
        f"{name} is not a list of class names. Pass --class-names with a file like {' or '.join(NAME_FILES)}."
    )


def _split_line(line: str) -> list[str]:
    """The class and its words, whose own commas a spreadsheet may have quoted or made into cells."""
    line = _NUMBER_BETWEEN.sub(r"\1\2", line)
    if not (found := _FIRST_CELL.match(line)):
        return [line]
    separator = "\t" if "\t" in line else found[2]
    if separator != "\t" and separator.isspace():
        noun, words = line.split(maxsplit=1) if line[0] != '"' else (found[1], line[found.end() :])
        return [noun.strip('"'), words]
    noun, *cells = split_quoted(line, separator) or line.split(separator)
    return [noun, separator.join(cells).rstrip(separator)]
