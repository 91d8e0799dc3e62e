"""Counts files by kind: those of a corpus that no row uses, or those of a source that no builder fits."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, zip_longest

from ..dataset.account import ANNOTATIONS, MEDIA, OTHER_FILES, Count, Unused
from ..media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES

_EXAMPLES, _SUFFIXES_WITH_EXAMPLES = 5, 100
_MEDIA = {*AUDIO_SUFFIXES, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".npy", ".npz"}
_ANNOTATIONS = (
    ".arrow .caption .csv .ctm .eaf .json .jsonl .lab .list .lst .manifest .mat .ndjson .ods .parquet .psv "
    ".rttm .scp .srt .stm .textgrid .token .trn .tsv .txt .vtt .xls .xlsx .xml .yaml .yml"
)
# Kaldi's lists have no extension.
_BARE_LISTS = re.compile(r"text|segments|(utt|spk|reco)2\w+")
# Excel keeps ~$NAME beside a workbook that is open.
_PAPERWORK = re.compile(r"(readme|licen[sc]e|copying|notice)\b|~\$", re.IGNORECASE)


def suffix_of(name: str) -> str:
    """In lower case, and that of the content if it is gzipped."""
    stem, dot, suffix = name.lower().removesuffix(".gz").rpartition(".")
    return dot + suffix if stem else ""


def kind_of(name: str) -> str | None:
    """None for a README or a licence, which no build is expected to read."""
    if (kind := _kind_of_suffix(suffix_of(name))) == MEDIA:
        return kind
    return None if _PAPERWORK.match(name) else ANNOTATIONS if _BARE_LISTS.fullmatch(name) else kind


@lru_cache(256)
def _kind_of_suffix(suffix: str) -> str:
    return MEDIA if suffix in _MEDIA else ANNOTATIONS if suffix in _ANNOTATIONS.split() else OTHER_FILES


class Inventory:
    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._examples: dict[str, dict[str, list[str]]] = defaultdict(dict)

    def add(self, folder: str, names: Iterable[str]) -> None:
        """`folder` is what messages call it."""
        for name in names:
            if not (kind := kind_of(name)):
                continue
            self._counts[kind] += 1
            by_suffix, suffix = self._examples[kind], suffix_of(name)
            if len(by_suffix) < _SUFFIXES_WITH_EXAMPLES and len(by_suffix.setdefault(suffix, [])) < _EXAMPLES:
                by_suffix[suffix].append(f"{folder}/{name}")

    def counts(self) -> Unused:
        """The examples take turns by extension, so that a rare one is not hidden by a common one."""
        counts = {}
        for kind in filter(self._counts.get, (MEDIA, ANNOTATIONS, OTHER_FILES)):
            examples = filter(None, chain(*zip_longest(*self._examples[kind].values())))
            counts[kind] = Count(count=self._counts[kind], examples=sorted(list(examples)[:_EXAMPLES]))
        return counts
