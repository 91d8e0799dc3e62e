"""`--normalize`: rewrites the text of a record."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from ...corpus.trace import guess
from ...errors import ShardsmithError, UsageError
from ...storage.models import ModelFiles
from .texts import TEXT_COLUMNS, rewritten, text_columns

_BRACKETS = re.compile(r"\[[^][]*\]|\([^()]*\)|<[^<>]*>|\{[^{}]*\}|（[^（）]*）|【[^【】]*】")
_DEEPEST_BRACKETS = 8
_APOSTROPHES = "'’"
_SPELLINGS, _USUAL_SPELLER = "normalizer.json", "openai/whisper-tiny"
# Unicode counts the last four as punctuation, but they are spoken.
_NO_WORD = re.compile(r"[^\w\s%&@#]|_")
_ENGLISH = re.compile(r"(en|eng|english)([-_ ].*)?", re.IGNORECASE)


class Normalizer:
    def __init__(self, names: Sequence[str], columns: Mapping[str, Any], models: Sequence[str]) -> None:
        """`models` are those of the steps, which may have Whisper's spellings."""
        self._columns = text_columns(columns)
        if not self._columns:
            raise UsageError(
                f"--normalize rewrites the columns {', '.join(TEXT_COLUMNS)}, and the corpus has only "
                f"{', '.join(columns)}."
            )
        if not models and (tokens := [name for name in ("labels", "input_ids") if name in columns]):
            guess(
                f"--normalize rewrites the text, and not the corpus's {tokens[0]}, which no step makes anew."
            )
        self._is_for_english = "whisper-english" in names
        self._rules = [
            _whisper_english(models) if name == "whisper-english" else _RULES[name] for name in names
        ]

    def __call__(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The columns that change."""
        if self._is_for_english and not _ENGLISH.fullmatch(language := str(fields.get("language") or "en")):
            raise UsageError(
                f"--normalize whisper-english would damage the language {language}, as it drops marks. "
                "Pass --normalize lower,punctuation."
            )
        changed = ((name, rewritten(fields.get(name), self._text)) for name in self._columns)
        return {name: value for name, value in changed if value != fields.get(name)}

    def _text(self, text: str) -> str:
        for rule in self._rules:
            text = rule(text)
        return text


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _without_brackets(text: str) -> str:
    for _ in range(_DEEPEST_BRACKETS):
        text, found = _BRACKETS.subn(" ", text)
        if not found:
            break
    # The space before `, ` and the like was the brackets' own.
    return re.sub(r" (?=[,.;:!?](?: |\Z))", "", _single_spaced(text))


def _lower(text: str) -> str:
    # Python would leave a combining dot on the i.
    return text.replace("İ", "i").lower()


def _without_punctuation(text: str) -> str:
    return _single_spaced(_NO_WORD.sub(_in_place_of, text))


def _in_place_of(found: re.Match[str]) -> str:
    """Vowel signs and symbols stay, and so does a mark that is part of a word or of a number."""
    mark, text, at = found[0], found.string, found.start()
    if unicodedata.category(mark)[0] != "P":
        return mark
    before, after = text[at - 1 : at], text[at + 1 : at + 2]
    if mark in _APOSTROPHES and _is_letter(before) and after.isalpha():
        return "'"
    is_in_number = (mark in ".,:" and before.isdecimal()) or (mark == "-" and not before.strip())
    if (is_in_number and after.isdecimal()) or before + mark + after == "l·l":
        return mark
    # Chinese and Japanese have no spaces for it to become.
    return "" if _is_unspaced(mark) or (_is_unspaced(before) and _is_unspaced(after)) else " "


def _is_letter(character: str) -> bool:
    return bool(character) and unicodedata.category(character)[0] in "LMN"


def _is_unspaced(character: str) -> bool:
    return "\u2e80" <= character <= "\u9fff" or "\uff01" <= character <= "\uff65"


def _whisper_english(models: Sequence[str]) -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    for model in [*models, _USUAL_SPELLER]:
        try:
            if spellings := ModelFiles(model).read_json(_SPELLINGS):
                return cast(Callable[[str], str], EnglishTextNormalizer(spellings))
        except ShardsmithError:
            continue
    raise ShardsmithError(
        f"--normalize whisper-english needs the file {_SPELLINGS} of a Whisper model, and the Hub did not "
        f"give that of {_USUAL_SPELLER}. Check the connection, or put a copy in the folder of --model."
    )


_RULES: dict[str, Callable[[str], str]] = {
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    "brackets": _without_brackets,
    "lower": _lower,
    "punctuation": _without_punctuation,
    "whitespace": _single_spaced,
}
