"""Cuts SRT and WebVTT into cues, so that a damaged one is named by its line and costs only itself.

Libraries that read a whole file skip such a cue, add it to the one before, or give up. So webvtt-py gets one
cue at a time.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from webvtt import Caption
from webvtt.errors import MalformedCaptionError

Line = tuple[int, str]
"""A line that is not blank, with its number."""

_ARROW = r" ?(?:[-–—] ?){1,3}(?:>|&gt;)"
# whisper.cpp prints a cue on one line, with the times in brackets.
_TIMING = re.compile(rf"(\[)?([\d:.,]{{4,20}})\s*{_ARROW}\s*([\d:.,]{{4,20}})(?(1)\]|(?!\S))(.*)")
_DAMAGED_TIMING = re.compile(
    rf"\S{{,20}}:\d\S{{,20}}\s*{_ARROW}|.{{,30}}--> *-?\d+:|\d+:\d+:\d+[.,]\d{{3}}\b"
)
_NO_CUE = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)(\s|\Z)")
_LANGUAGE = re.compile(r"Language: *([\w-]+)", re.IGNORECASE)
_COUNTER = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True, slots=True)
class Block:
    line: int
    times: tuple[float, float] | None
    """None if they cannot be read. `lines` then starts with what stands in their place."""
    lines: Sequence[str]


def has_cues(lines: Sequence[Line]) -> bool:
    return any(_TIMING.match(text) for _, text in lines)


def header_language(lines: Sequence[Line]) -> str | None:
    for _, text in lines:
        if _is_timing(text):
            break
        if found := _LANGUAGE.fullmatch(text):
            return found[1]
    return None


def blocks(lines: Sequence[Line]) -> Iterator[Block]:
    """Every cue, and every paragraph that should be one."""
    # A second conversion of line ends leaves a blank line after each.
    step = min((second[0] - first[0] for first, second in pairwise(lines)), default=1)
    timings = [at for at, (_, text) in enumerate(lines) if _is_timing(text)]
    counter = None
    for at, stop in pairwise([-1, *timings, len(lines)]):
        body, following = list(lines[at + 1 : stop]), None
        if body and stop < len(lines):
            is_apart = stop == 1 or body[-1][0] - lines[stop - 2][0] > step
            is_attached = lines[stop][0] - body[-1][0] <= step
            if _is_identifier(body[-1][1], counter, is_apart, is_attached):
                following = int(name) if _COUNTER.fullmatch(name := body.pop()[1]) else None
        paragraphs = [one for one in _paragraphs(body, step) if not _is_remark(one, lines[at][0] + step)]
        if at < 0:
            # Anything else above the first cue is a header or a title.
            paragraphs = [one for one in paragraphs if _COUNTER.fullmatch(one[0][1]) and one[1:]]
        else:
            # Where the numbers go on, no cue was lost, and a blank line is within the text.
            own = len(paragraphs) if counter is not None and following == counter + 1 else 1
            yield _cue(lines[at], [text for one in paragraphs[:own] for _, text in one])
            paragraphs = paragraphs[own:]
        yield from (Block(one[0][0], None, [text for _, text in one]) for one in paragraphs)
        counter = following


def _is_timing(text: str) -> bool:
    return bool(_DAMAGED_TIMING.match(text))


def _is_identifier(text: str, counter: int | None, is_apart: bool, is_attached: bool) -> bool:
    """Whether the line above a cue's times names that cue, or ends the text of the one before."""
    if _COUNTER.fullmatch(text) and counter is not None:
        return is_apart or is_attached
    return is_apart and is_attached and "<" not in text


def _paragraphs(lines: list[Line], step: int) -> list[list[Line]]:
    paragraphs: list[list[Line]] = []
    for line in lines:
        if not paragraphs or line[0] - paragraphs[-1][-1][0] > step:
            paragraphs.append([])
        paragraphs[-1].append(line)
    return paragraphs


def _is_remark(paragraph: list[Line], first_of_text: int) -> bool:
    return paragraph[0][0] != first_of_text and bool(_NO_CUE.match(paragraph[0][1]))


def _cue(timing: Line, lines: list[str]) -> Block:
    if found := _TIMING.fullmatch(timing[1]):
        try:
            caption = Caption(_as_webvtt(found[2]), _as_webvtt(found[3]))
        except MalformedCaptionError:
            pass
        else:
            times = caption.start_time.in_milliseconds() / 1000, caption.end_time.in_milliseconds() / 1000
            return Block(timing[0], times, [found[4], *lines] if found[1] else lines)
    return Block(timing[0], None, [timing[1], *lines])


def _as_webvtt(time: str) -> str:
    """SRT has a comma, and editors write a colon in its place or leave the fraction out."""
    time = re.sub(r",|:(?=\d{3}\Z)", ".", time)
    return time if "." in time else f"{time}.0"
