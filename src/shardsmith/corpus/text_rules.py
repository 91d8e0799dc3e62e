"""The rules of `--normalize` that need no model."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

_BRACKETS = re.compile(r"\[[^][]*\]|\([^()]*\)|<[^<>]*>|\{[^{}]*\}|（[^（）]*）|【[^【】]*】")
_DEEPEST_BRACKETS = 8
_APOSTROPHES = "'’"
# Unicode counts the last four as punctuation, but they are spoken.
_NO_WORD = re.compile(r"[^\w\s%&@#]|_")


def normalize_text(text: str, rules: Iterable[str]) -> str:
    """Applies these in the given order: nfc, nfkc, brackets, lower, punctuation or whitespace."""
    for name in rules:
        text = RULES[name](text)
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


RULES: dict[str, Callable[[str], str]] = {
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    "brackets": _without_brackets,
    "lower": _lower,
    "punctuation": _without_punctuation,
    "whitespace": _single_spaced,
}
