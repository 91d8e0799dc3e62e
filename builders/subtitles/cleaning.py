"""From the lines that a viewer sees to the words that are said."""

import html
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from webvtt import Caption

from shardsmith import Filtered

from .cue_files import Block

_NO_TAG = re.compile(r"<(?!/?[A-Za-z]|\d+:\d)")
# SubStation's overrides and hard spaces, a reading above a kanji, and marks of direction.
_UNSEEN = re.compile(r"\{\\[^{}]*\}|\{[A-Za-z]:[^{}]*\}|<rt>[^<]*(</rt>)?|[\u200b\u200e\u200f\u202a-\u202e]")
_BREAK = re.compile(r"<br ?/?>|\\N", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,32};")
_VOICE = re.compile(r"<v[ .][^<>]*>")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+><c[>.]")

_TURN = re.compile(r"\A(?:>>+|[-‐–—](?![-\d]))\s*")
_INNER_TURN = re.compile(r" (?=>>)|(?<=[.?!…\])]) (?=[-‐–—] ?[^\W\d])")
_LABEL = re.compile(
    r"(?:\[(?P<bracketed>[^\[\]]{1,40})\]|(?P<name>[^\W\d][\w.'’#-]{,24}(?: [\w.'’#-]{1,24}){,2}))"
    r"(?: ?\([^()]{,40}\))?:(?: |\Z)"
)
_NUMBERED = re.compile(r"(?i)speaker[ _]?\w{1,2}")
_SOUND = re.compile(r"\[[^\[\]]*\]|【[^【】]*】|^\*[^*\n]*\*$", re.MULTILINE)
_PARENTHESES = re.compile(r"[(（]([^()（）]*)[)）]")
_UNCLEAR = re.compile(
    r"(?i)[\[(][^\[\]()]{,40}?(inaudible|unintelligible|indistinct|crosstalk|speak(s|ing)\b|foreign| __ )"
)
_NOTES = re.compile("[♩♪♫♬🎵🎶]")
_CJK = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"
_BREAK_IN_CJK = re.compile(f"(?<={_CJK})\n(?={_CJK})")

_ROLLING_LINES, _FEW, _ABBREVIATION = 4, 3, 3
# YouTube shows each finished line alone for 10 ms.
_FLASH, _TOUCHING = 0.021, 0.1


def without_markup(lines: Sequence[str]) -> list[str]:
    text = "\n".join(lines).replace("\\h", " ")
    if "<" in (text := _BREAK.sub("\n", _UNSEEN.sub("", text))):
        text = Caption(text=_NO_TAG.sub("&lt;", text)).text
    # Only whole entities: html.unescape also reads the &not of "this&nothing".
    text = _UNSEEN.sub("", _ENTITY.sub(lambda found: html.unescape(found[0]), text))
    return [" ".join(words) for line in text.split("\n") if (words := line.split())]


def voices(lines: Sequence[str]) -> set[str]:
    names = (Caption(text=tag).voice for line in lines for tag in _VOICE.findall(line))
    return {html.unescape(name).strip() for name in names if name}


def without_rolling_repeats(cues: Sequence[Block], shown: list[list[str]]) -> list[list[str]] | None:
    """The lines that each cue adds. None unless the captions roll: elsewhere a repeat was said twice."""
    added, signs, is_sure = shown[:1], 0, False
    for (before, above), (cue, lines) in pairwise(zip(cues, shown, strict=True)):
        kept = min(len(above), len(lines) - 1, _ROLLING_LINES)
        count = next((count for count in range(kept, 0, -1) if lines[:count] == above[-count:]), 0)
        is_flash = bool(cue.times and cue.times[1] - cue.times[0] < _FLASH)
        is_timed = any(map(_WORD_TIME.search, cue.lines))
        touches = bool(cue.times and before.times and abs(cue.times[0] - before.times[1]) < _TOUCHING)
        # A line that was only just finished is held once. If it comes yet again, it was said again.
        is_held = touches and added[-1] and not is_timed and (is_flash or not count)
        if is_held and lines and lines == above[-len(lines) :]:
            count = len(lines)
            is_sure |= is_flash or any(map(_WORD_TIME.search, before.lines))
        elif count and touches and lines != above:
            signs += 1
            is_sure |= is_timed
        added.append(lines[count:])
    return added if is_sure or signs >= max(_FEW, len(cues) / 3) else None


def recurring_names(cues: Sequence[Sequence[str]]) -> set[str]:
    """Those before a colon that are speakers, though their case does not show it."""
    firsts = (_LABEL.match(_TURN.sub("", lines[0])) for lines in cues if lines)
    counts = Counter(name for found in firsts if found and _is_capitalised(name := found["name"] or ""))
    # Meeting software names the speaker of every cue.
    are_all_named = counts.total() >= max(2, 0.8 * len(cues))
    return {name for name, count in counts.items() if are_all_named or count >= _FEW}


def _is_capitalised(name: str) -> bool:
    return bool(name) and not any(word[0].islower() for word in name.split())


def spoken(lines: Sequence[str], known_names: Collection[str]) -> tuple[str, set[str]]:
    """The words, and who says them, with "" for a turn that has no name.

    It raises `Filtered` where the words are not all that is heard, or there are none.
    """
    if _UNCLEAR.search(text := "\n".join(lines)):
        raise Filtered("unclear_speech", "the cue marks speech that it does not write down")
    names, turns, is_shouted = set[str](), [], text.isupper()
    for number, turn in enumerate(_turns(lines)):
        rest = _TURN.sub("", turn)
        name, is_marked = "", rest != turn
        if found := _LABEL.match(rest):
            label = found["bracketed"] or found["name"]
            stands_out = label.isupper() and len(label) > 1 and (is_marked or not is_shouted)
            # As in "DNA: the code of life".
            stands_out &= is_marked or len(label) > _ABBREVIATION or not rest[found.end() :][:1].islower()
            if stands_out or found["bracketed"] or label in known_names or _NUMBERED.fullmatch(label):
                name, rest = label, rest[found.end() :]
        if name or is_marked or not number:
            names.add(name)
        turns.append(rest)
    text = _PARENTHESES.sub(_unless_described, _SOUND.sub("", "\n".join(turns)))
    if not any(map(str.isalnum, text)):
        raise Filtered("no_speech", "the cue has no words")
    if _NOTES.search(text):
        # Notes that stand alone on their line say that there is music.
        if any(_NOTES.search(line) and any(map(str.isalnum, line)) for line in text.split("\n")):
            raise Filtered("song", "the words are sung, or name a piece of music")
        text = _NOTES.sub("", text)
    return re.sub(r" (?=[,.](\s|\Z))", "", joined(text.split("\n"))), names


def _turns(lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        # A dash within a line starts a turn only where the line starts with one.
        yield from _INNER_TURN.split(line) if _TURN.match(line) else re.split(" (?=>>)", line)


def _unless_described(found: re.Match[str]) -> str:
    """An aside within a sentence is read aloud. (laughs) before one is not, and (SIGHS) never is."""
    above = found.string[max(0, found.start() - 2) : found.start()]
    # A sentence may be wrapped just before its aside.
    starts_line = not above or (above.endswith("\n") and not (above[0].isalnum() or above[0] == ","))
    is_alone = found.string[found.end() : found.end() + 1] in ("", "\n")
    follows_sentence = above in (". ", "! ", "? ")
    is_outside = starts_line or (is_alone and (follows_sentence or above.endswith("\n")))
    is_loud = found[1].isupper() and len(found[1]) > 4
    return "" if is_loud or (is_outside and not found[1].endswith((".", "!", "?"))) else found[0]


def joined(lines: Sequence[str]) -> str:
    """Chinese and Japanese have no space where a line was broken."""
    return " ".join(_BREAK_IN_CJK.sub("", "\n".join(lines)).split())
