"""A builder for folders of recordings, each with a `prompts.csv` of file names and what is said."""

from collections.abc import Iterator
from pathlib import Path

from datasets import Audio, Features, Value

from shardsmith import Builder, Option, Record, Reject


class Prompts(Builder):
    default_processor = "whisper"

    lowercase = Option(False, "Lower-case the text.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return 50 if (source / "prompts.csv").is_file() else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string")})

    def records(self, split: str) -> Iterator[Record | Reject]:
        for row in self.read_table(self.source / "prompts.csv", required=["file", "text"]):
            if isinstance(row, Reject):
                yield row
                continue
            text = row["text"].lower() if self.lowercase else row["text"]
            fields = {"audio": self.find_media(row["file"]), "text": text}
            yield Record(row["file"].removesuffix(".wav"), fields, row.source)
