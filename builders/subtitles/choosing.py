"""Which one of a recording's transcripts is read."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shardsmith import Filtered, UsageError
from shardsmith.corpus import guess, some

from .names import Transcript, language_named

UNNAMED = "none"


def wanted_language(value: object) -> str:
    """For `--subtitle-language`."""
    if (text := str(value)) != UNNAMED and not language_named(text):
        raise ValueError(f"it takes a language such as en or pt-BR, or {UNNAMED}")
    return language_named(text) or text


def choose(
    recording: str,
    transcripts: Sequence[Transcript],
    wanted: Sequence[str],
    stated_language: Callable[[Transcript], str | None],
) -> Transcript:
    """It raises `Filtered` if all are in other languages than the `wanted` ones."""
    ranked = sorted(transcripts, key=lambda one: one.rank)
    if len(ranked) > 1 or wanted:
        ranked = _with_languages(ranked, stated_language)
    if wanted:
        ranked = _in_language(ranked, wanted)
    # Forced subtitles translate a few lines, and a text with no times may be a description.
    for is_lesser in (lambda one: "forced" in one.marks, lambda one: one.format == "txt"):
        ranked = [one for one in ranked if not is_lesser(one)] or ranked
    if len({_base(one.language) for one in ranked}) > 1:
        ranked = _in_original_language(recording, ranked)
    best, *others = ranked
    if other := next((one for one in others if one.format != best.format), None):
        guess(
            f"Where a recording has both .{best.format} and .{other.format}, the .{best.format} is read. "
            "--subtitle-format picks another."
        )
    elif others:
        guess("Of a recording's transcripts in one language, the plainest is read. The rest are not used.")
    if "forced" in best.marks:
        guess("Some recordings have only forced subtitles, which may translate the speech or leave most out.")
    return best


def _with_languages(ranked: list[Transcript], stated: Callable[[Transcript], str | None]) -> list[Transcript]:
    """Whisper writes talk.srt and talk.json, and only the second says the language of both."""
    said = {one: stated(one) for one in ranked if not one.language}
    known = set(filter(None, said.values()))
    shared = known.pop() if len(known) == 1 else None
    return [replace(one, language=one.language or said[one] or shared) for one in ranked]


def _in_language(ranked: list[Transcript], wanted: Sequence[str]) -> list[Transcript]:
    for language in wanted:
        exact = [one for one in ranked if (one.language or UNNAMED).lower() == language.lower()]
        if found := exact or [one for one in ranked if _base(one.language) == _base(language)]:
            return found
    if unnamed := [one for one in ranked if not one.language]:
        return unnamed
    raise Filtered(
        "other_language", f"its transcripts are in {some(sorted({str(o.language) for o in ranked}))}"
    )


def _in_original_language(recording: str, ranked: list[Transcript]) -> list[Transcript]:
    """YouTube marks the track that it did not translate."""
    if len(originals := {_base(one.language) for one in ranked if "orig" in one.marks}) == 1:
        guess("Of several languages, the one marked -orig is read. --subtitle-language picks another.")
        return [one for one in ranked if _base(one.language) in originals]
    languages = sorted({one.language or UNNAMED for one in ranked})
    unnamed = f" ({UNNAMED} is the file that names no language)" if UNNAMED in languages else ""
    raise UsageError(
        f"{recording} has transcripts in several languages, so some are translations. "
        f"Pass --subtitle-language with the one that is spoken: {some(languages, 12)}{unnamed}."
    )


def _base(language: str | None) -> str:
    return (language or UNNAMED).partition("-")[0].lower()
