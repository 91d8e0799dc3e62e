"""The options that choose rows and splits."""

import re
from dataclasses import dataclass
from typing import Any

from ...corpus.splits import SPLIT_NAME_RULE, is_split_name
from ...errors import UsageError, suggest
from ...options import Option, declared, describe, refuse_given

NORMALIZERS = ("nfc", "nfkc", "brackets", "whisper-english", "lower", "punctuation", "whitespace")
"""In the order in which they apply."""
_USUAL_DISTANCE = 24
_LONGEST_EXPRESSION = 100_000


@dataclass(frozen=True)
class Holdout:
    split: str
    percent: float = 0
    count: int = 0

    @classmethod
    def parse(cls, value: Any) -> "Holdout":
        split, _, size = map(str.strip, str(value).partition("="))
        if size and not is_split_name(split):
            raise ValueError(f"a split's name has {SPLIT_NAME_RULE}")
        if re.fullmatch(r"0*[1-9][0-9]{,11}", size):
            return cls(split, count=int(size))
        if found := re.fullmatch(r"([0-9]*\.?[0-9]+(?:e-[0-9]+)?) ?(%?)", size):
            percent = round(float(found[1]) * (1 if found[2] else 100), 9)
            if 0 < percent < 100:
                return cls(split, percent)
        raise ValueError(
            "it takes a split and a share or a number of rows, such as validation=5% or test=500"
        )

    def __str__(self) -> str:
        return f"{self.split}={self.count or f'{self.percent:.12g}%'}"


def _expression(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError('it takes a condition in SQL, such as "duration < 20"')
    return value


def _normalizers(value: Any) -> tuple[str, ...]:
    text = ",".join(value) if isinstance(value, list | tuple) else str(value)
    names = set(re.findall(r"[^,\s]+", text.lower().replace("_", "-")))
    if unknown := sorted(names - {*NORMALIZERS, "none"}):
        raise ValueError(f"there is no {unknown[0]}. {suggest(unknown[0], NORMALIZERS).removesuffix('.')}")
    return tuple(name for name in NORMALIZERS if name in names)


class CurationSettings:
    where: Option[tuple[str, ...]] = Option(
        (),
        'Keep only the rows for which this holds, such as "down_votes = 0 and duration < 20". Repeatable.',
        parse=_expression,
        multiple=True,
        metavar="SQL",
    )
    normalize: Option[tuple[str, ...]] = Option(
        (), f"Rewrite the text by any of {', '.join(NORMALIZERS)}.", parse=_normalizers, metavar="NAME,..."
    )
    holdout: Option[tuple[Holdout, ...]] = Option(
        (),
        "Take a new split out of train, such as validation=5% or test=500. Repeatable.",
        parse=Holdout.parse,
        multiple=True,
        metavar="SPLIT=SHARE|N",
    )
    group_by: Option[str | None] = Option(
        None, "Rows with the same speaker, recording or other column lie in one split.", metavar="COLUMN"
    )
    stratify: Option[str | None] = Option(
        None, "Hold out the same share of each value of this column.", metavar="COLUMN"
    )
    holdout_seed: Option[int | None] = Option(
        None, "Another seed holds out other rows. [default: 0]", parse=Option.whole_number(0), metavar="N"
    )
    dedup: Option[str | None] = Option(
        None,
        "Keep only the first copy of a row. near also finds resized and re-encoded media.",
        choices=["exact", "near"],
    )
    dedup_distance: Option[int | None] = Option(
        None,
        f"In how many of 256 bits the perceptual hashes of copies may differ. [default: {_USUAL_DISTANCE}]",
        parse=Option.whole_number(0, 48),
        metavar="BITS",
    )
    dedup_ignore: Option[tuple[str, ...]] = Option(
        (), "A column in which duplicates and leaks may differ. Repeatable.", multiple=True, metavar="COLUMN"
    )
    drop_leaks = Option(False, "Leave out the training rows whose media or text an evaluation split has.")

    @property
    def near_distance(self) -> int:
        return _USUAL_DISTANCE if self.dedup_distance is None else self.dedup_distance

    def curation(self) -> dict[str, Any]:
        """Those of these options that are set, fit to publish."""
        described = describe(self)
        return {
            name: list(self.where) if name == "where" else described[name]
            for name, option in declared(CurationSettings).items()
            if getattr(self, name) != option.default
        }

    def check_curation(self) -> None:
        if not self.holdout:
            refuse_given(self, ["stratify", "holdout_seed"], "--holdout")
        if self.group_by is not None and not (self.holdout or self.drop_leaks):
            raise UsageError("--group-by applies only with --holdout or --drop-leaks.")
        if self.dedup_distance is not None and self.dedup != "near":
            raise UsageError("--dedup-distance applies only with --dedup near.")
        if self.dedup_ignore and not (self.dedup or self.drop_leaks):
            raise UsageError("--dedup-ignore applies only with --dedup or --drop-leaks.")
        if len({one.split.lower() for one in self.holdout}) < len(self.holdout):
            raise UsageError("--holdout names a split twice. Give each a name of its own.")
        if sum(one.percent for one in self.holdout) >= 100:
            raise UsageError("The shares of --holdout leave nothing to train on. Make them smaller.")
        if sum(map(len, self.where)) > _LONGEST_EXPRESSION:
            raise UsageError(f"--where is longer than {_LONGEST_EXPRESSION:,} characters.")
