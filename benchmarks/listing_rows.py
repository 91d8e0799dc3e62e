"""For benchmarks/listing.py: records of about the size of Common Voice's, which cost nothing to make."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from datasets import Features, Value

import shardsmith

PART = 20_000


class Numbers(shardsmith.Builder):
    default_processor = __file__

    rows = shardsmith.Option(0, "How many.")
    in_parts = shardsmith.Option(False, "List them on every core.")

    def columns(self) -> Features:
        return Features(text=Value("string"))

    def records(self, split: str) -> Iterator[shardsmith.Record]:
        numbers = range(self.rows)
        if not self.in_parts:
            return numbered(numbers)
        from shardsmith.corpus import Parts

        return Parts(partial(numbered, numbers[start : start + PART]) for start in numbers[::PART])


def numbered(numbers: range) -> Iterator[shardsmith.Record]:
    for number in numbers:
        fields = {"text": f"Sentence {number}, which is about as long as one that a volunteer would read."}
        yield shardsmith.Record(f"common_voice_en_{number}", fields, f"en/train.tsv line {number}")


class StopAtFirstRow(shardsmith.Processor):
    def process(self, record: shardsmith.Record) -> dict[str, Any]:
        raise shardsmith.ShardsmithError("the first row has come")
