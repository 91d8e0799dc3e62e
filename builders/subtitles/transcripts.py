"""Reads a transcript of any format as cues."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from shardsmith import Filtered, Reject, current_limits
from shardsmith.corpus import filled_lines, read_json, read_stm, start_of

from . import cleaning
from .cue_files import Block, Line, blocks, has_cues, header_language
from .names import Transcript, language_named

# openai-whisper and its many ports; transformers; whisper.cpp.
_LISTS = ("segments", "chunks", "transcription")
_WHISPERS = re.compile(
    rf'"({"|".join(_LISTS)})"\s*:\s*\[|\A\s*\{{[^{{\[]*"text"\s*:\s*"|\A\s*\[[^\]]*"start"'
)
_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)(?:\t(.*))?")
_TIMIT_SAMPLES = re.compile(r"\A0 \d{4,7} (?=[^\W\d])")
_LATEST_SECOND = 10**9


@dataclass(frozen=True, slots=True)
class Cue:
    source: str
    times: tuple[float, float | None] | None
    """None if they are unknown. With no end, it lasts as long as the recording."""
    text: str | Reject | Filtered
    """The words, or why it is dropped."""
    speaker: str = ""
    channel: int | None = None
    is_silent: bool = False
    """For a dropped one: whether it is known that no words are lost with it."""


class Content(NamedTuple):
    cues: list[Cue]
    language: str | None = None


WHOLE = (0.0, None)
"""The times of a transcript that has none."""


def is_transcript(transcript: Transcript) -> bool:
    """JSON beside a recording is as often its metadata."""
    return transcript.format != "json" or bool(_WHISPERS.search(start_of(transcript.path)))


@dataclass(frozen=True)
class Reader:
    path: Path
    name: str
    encoding: str | None
    keep_tags: bool

    def read(self, format: str, recording: str) -> Content:
        """`recording` is the stem of its name. It raises `Reject` or `ShardsmithError` for a useless file."""
        current_limits().check("max_record_bytes", self.path.stat().st_size, self.name)
        if format == "json":
            return self._whispers(read_json(self.path, self.name, self.encoding))
        if format == "stm":
            return Content(list(self._stm(recording)))
        lines = self._lines()
        # By content, since one format is often saved under another's extension.
        if format != "txt" or has_cues(lines):
            return Content(self._cleaned(list(blocks(lines)), "line"), _language(header_language(lines)))
        labels = [(number, _AUDACITY_LABEL.fullmatch(text)) for number, text in lines]
        if labels and labels[0][1]:
            found = [
                Block(number, _times(one[1], one[2]), [one[3] or ""]) if one else Block(number, None, [])
                for number, one in labels
            ]
            return Content(self._cleaned(found, "line"))
        text = _TIMIT_SAMPLES.sub("", cleaning.joined([text for _, text in lines]))
        return Content([Cue(self.name, WHOLE, text)])

    def _lines(self) -> list[Line]:
        lines, room, limits = list[Line](), current_limits().max_record_bytes, current_limits()
        for line in filled_lines(self.path, self.name, self.encoding):
            lines.append(line)
            # A gzipped file is larger than its size says.
            if (room := room - len(line[1])) < 0 or len(lines) > limits.max_record_values:
                raise limits.exceeded("max_record_bytes" if room < 0 else "max_record_values", self.name)
        return lines

    def _cleaned(self, found: Sequence[Block], unit: str, *, may_roll: bool = True) -> list[Cue]:
        shown = [cleaning.without_markup(block.lines) for block in found]
        added = cleaning.without_rolling_repeats(found, shown) if may_roll else None
        names, cues = cleaning.recurring_names(added or shown), []
        for block, lines in zip(found, added or shown, strict=True):
            cue = Cue(f"{self.name} {unit} {block.line}", block.times, "")
            if not block.times:
                start = " ".join(block.lines[:2])[:60]
                cue = replace(
                    cue, text=Reject("malformed_row", f"{start!r} does not give a start and an end")
                )
            elif added and not lines:
                cue = replace(cue, text=Filtered("rolling_repeat", "the cue adds no line"), is_silent=True)
            elif not lines:
                cue = replace(cue, text=Filtered("empty_cue", "the cue has no text"))
            else:
                cue = self._spoken(cue, lines, names, cleaning.voices(block.lines))
            cues.append(cue)
        return cues

    def _spoken(self, cue: Cue, lines: list[str], known_names: set[str], voices: set[str]) -> Cue:
        try:
            text, names = (
                (cleaning.joined(lines), {""}) if self.keep_tags else cleaning.spoken(lines, known_names)
            )
        except Filtered as dropped:
            return replace(cue, text=dropped.at("", cue.source), is_silent=dropped.reason == "no_speech")
        speaker, *others = voices or names
        return replace(cue, text=text, speaker="" if others else speaker)

    def _stm(self, recording: str) -> Iterator[Cue]:
        lines = list(read_stm(self.path, self.name, self.encoding))
        has_several = len({line.recording for line in lines if not isinstance(line, Reject)}) > 1
        for line in lines:
            if isinstance(line, Reject):
                yield Cue(line.source, None, line)
                continue
            cue = Cue(line.source, _times(line.start, line.end), "", line.speaker, line.channel)
            if has_several and line.recording != recording:
                detail = f"the line is about {line.recording}. --builder stm reads a file of many recordings"
                yield replace(cue, text=Reject("missing_media", detail), is_silent=True)
            elif not cue.times:
                yield replace(cue, text=Reject("bad_segment", "the start or the end is no time in seconds"))
            else:
                try:
                    text = line.text(self.keep_tags) or Filtered("empty_cue", "the cue has no text")
                except Filtered as dropped:
                    text = dropped.at("", cue.source)
                yield replace(cue, text=text, is_silent=not line.may_hold_speech)

    def _whispers(self, value: Any) -> Content:
        whole = value if isinstance(value, dict) else {"segments": value}
        result = whole.get("result")
        language = _language(whole.get("language") or (isinstance(result, dict) and result.get("language")))
        listed = next((whole[name] for name in _LISTS if isinstance(whole.get(name), list)), None)
        if not listed and isinstance(text := whole.get("text"), str):
            return Content([Cue(self.name, WHOLE, cleaning.joined([text]))], language)
        items = [item if isinstance(item, dict) else {} for item in listed or ()]
        found = [_segment(number, item, number == len(items)) for number, item in enumerate(items, 1)]
        cues = self._cleaned(found, "segment", may_roll=False)
        for at, (cue, item) in enumerate(zip(cues, items, strict=True)):
            is_open = cue.times and cue.times[1] == _LATEST_SECOND
            times = (cue.times[0], None) if cue.times and is_open else cue.times
            speaker = item.get("speaker")
            cues[at] = replace(cue, times=times, speaker=speaker if isinstance(speaker, str) else cue.speaker)
        return Content(cues, language)


def _segment(number: int, item: dict[str, Any], is_last: bool) -> Block:
    start, end, scale = item.get("start"), item.get("end"), 1
    if isinstance(offsets := item.get("offsets"), dict):
        start, end, scale = offsets.get("from"), offsets.get("to"), 1000
    elif isinstance(both := item.get("timestamp"), list) and len(both) == 2:
        # transformers gives no end where the sound stops within a word.
        start, end = both[0], _LATEST_SECOND if both[1] is None and is_last else both[1]
    text = item.get("text")
    return Block(number, _times(start, end, scale), [text] if isinstance(text, str) else [])


def _times(start: Any, end: Any, scale: int = 1) -> tuple[float, float] | None:
    try:
        first, last = (round(float(str(time).replace(",", ".")) / scale, 6) for time in (start, end))
    except ValueError:
        return None
    return (first, last) if 0 <= first < _LATEST_SECOND and 0 <= last <= _LATEST_SECOND else None


def _language(stated: Any) -> str | None:
    """What a file says of itself needs no proof that it is a language."""
    if not isinstance(stated, str) or stated.lower() in ("", "auto", "und", "unknown"):
        return None
    return language_named(stated) or stated
