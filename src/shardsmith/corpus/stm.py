"""The lines of an STM transcript, as NIST's scoring tools and TED-LIUM write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import Filtered, Reject
from .text import read_lines

# Recording, channel, speaker, start and end; a label such as <o,f0,male>; the words.
_LINE = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)(?:\s+<(?!unk>|sil>)([^>]*)>)?(.*)")
# A pronunciation's number, sounds that are no words, and the utterance's name at the end.
_TAG = re.compile(r"(?<=\S)\(\d\)|<(sil|unk)>|\{[A-Z]+\}|\([^\s(]+-\d[^\s(]*\)$")
_CLITIC = re.compile(r"(?<=\w) (?='(s|t|d|m|re|ve|ll)\b)")


@dataclass(frozen=True, slots=True)
class StmLine:
    """Its fields as they are written, and then what follows from the whole file."""

    recording: str
    side: str
    speaker: str
    start: str
    end: str
    label: str | None
    words: str
    source: str
    channel: int | None
    """`side` counted from 0, or None if the channels are to be mixed."""
    is_one_of_sides: bool

    @property
    def may_hold_speech(self) -> bool:
        """False where the transcript says that there is only noise or silence."""
        return "<unk>" in self.words or not self.words or bool(_TAG.sub("", self.words).strip())

    def text(self, keep_tags: bool) -> str:
        """It raises `Filtered` for a line that is not to be scored, or is only tags."""
        if self.words.lower() == "ignore_time_segment_in_scoring":
            raise Filtered("ignored_segment", "the transcript marks it as not to be scored")
        if keep_tags or not self.words:
            return self.words
        if not (text := " ".join(_TAG.sub("", self.words).split())):
            raise Filtered("no_speech", "the text is only tags")
        return _CLITIC.sub("", text)


def read_stm(path: Path, name: str, encoding: str | None = None) -> Iterator[StmLine | Reject]:
    """Every line but the comments."""
    lines = ((f"{name} line {number}", line.strip()) for number, line in read_lines(path, name, encoding))
    rows = [(source, _LINE.fullmatch(line)) for source, line in lines if line and line[:2] != ";;"]
    channels = _channel_numbers({found[2] for _, found in rows if found})
    for source, found in rows:
        if not found:
            detail = "a line takes a recording, a channel, a speaker, a start and an end"
            yield Reject("malformed_row", detail, source=source)
            continue
        recording, side, speaker, start, end, label, words = found.groups()
        words = " ".join(words.split())
        yield StmLine(
            recording, side, speaker, start, end, label, words, source, channels[side], len(channels) > 1
        )


def _channel_numbers(names: set[str]) -> dict[str, int | None]:
    """From 0, for A and B or 1 and 2. Under any other name, the channels are mixed."""
    order = "01234567" if "0" in names else "12345678"
    numbers = {name: at for marks in (order, "ABCDEFGH") for at, name in enumerate(marks)}
    return {name: numbers.get(name.upper()) for name in names}
