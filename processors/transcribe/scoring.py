"""Word and character error rates that count what was said, and not how it was written down."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from rapidfuzz.distance import Levenshtein

from shardsmith.corpus import normalize_text

# Thai, Lao, Myanmar, Khmer, Chinese and Japanese. As in Whisper's paper, each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# The vowel marks of Hebrew and Arabic, which most writers leave out, and Arabic's stretching stroke.
_OPTIONAL_MARKS = re.compile("[\u0591-\u05c7\u0640\u064b-\u0652\u0670]")
# Symbols such as a note for music, and invisible joiners and marks of direction.
_UNSPOKEN = ("So", "Cf")


class Scorer:
    def __init__(self, spellings: Mapping[str, str]) -> None:
        """`spellings` are those of a checkpoint's normalizer.json."""
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

        self._english = EnglishTextNormalizer(spellings)

    def error_rates(self, text: str, hypothesis: str, language: str) -> tuple[float, float]:
        """`wer` and `cer`, each by the reading that suits the pair best."""
        pairs = list(self._readings(text, hypothesis, language))
        wer = min(_rate(wanted, heard) for wanted, heard in pairs)
        return wer, min(_rate("".join(wanted), "".join(heard)) for wanted, heard in pairs)

    def _readings(self, text: str, hypothesis: str, language: str) -> Iterator[tuple[list[str], list[str]]]:
        # Brackets hold words that are read out, or notes such as [laughs].
        yield words_of(text), words_of(hypothesis)
        yield spoken_words(text), spoken_words(hypothesis)
        # It makes "Mr. Gray's 21" of "mister grey's twenty-one", and fails on some odd numbers.
        with suppress(AssertionError, ValueError, ArithmeticError):
            # It also drops fillers and other scripts, so what it leaves nothing of proves no match.
            if language == "en" and (wanted := words_of(self._english(text.replace("’", "'")))):
                yield wanted, words_of(self._english(hypothesis.replace("’", "'")))


def words_of(text: str) -> list[str]:
    shown = "".join(character for character in text if unicodedata.category(character) not in _UNSPOKEN)
    plain = normalize_text(shown, ["nfkc", "lower", "punctuation"])
    # Capitals do not tell ß from ss, nor Turkish's two i's apart once they are lowered.
    return _WORD.findall(_OPTIONAL_MARKS.sub("", plain.casefold().replace("ı", "i")))


def spoken_words(text: str) -> list[str]:
    return words_of(normalize_text(text, ["brackets"]))


def _rate(wanted: Sequence[str], heard: Sequence[str]) -> float:
    return Levenshtein.distance(wanted, heard) / max(1, len(wanted))
