"""What the names of files and folders say: which are recordings, and whose transcript in what language."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from shardsmith.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES

# Both in the order of preference. WebVTT can name voices and a language, which SRT cannot.
FORMATS = ("vtt", "srt", "stm", "json", "txt")
RECORDINGS = tuple(
    suffix[1:] for suffix in dict.fromkeys([*AUDIO_SUFFIXES, ".mka", ".m4b", ".oga", *VIDEO_SUFFIXES])
)
# Any other file may be a note or a setting.
SUBTITLES = ("vtt", "srt", "stm")
# Among the transcripts of one language, the lowest is read.
_RANKS = {"default": 0, "sdh": 1, "cc": 1, "hi": 1, "auto": 2, "orig": 2, "forced": 3}
_MOST_TAGS = 4
_LANGUAGE_TAG = re.compile(r"([A-Za-z]{2,20})((?:[-_][A-Za-z0-9_]{1,12}){,3})")
_SCRIPT_OR_REGION = re.compile(r"[A-Z][a-z]{3}|[A-Za-z]{2}|\d{3}")
# Nearly any three letters are some language's code, as raw, old and new are. So only these count.
_WITHOUT_SHORT_CODE = ("ast", "ceb", "ckb", "cmn", "fil", "gsw", "haw", "kab", "nan", "yue")
_KIND_OF_FILE = re.compile(
    rf"(?i)({'|'.join((*RECORDINGS, *FORMATS))}|audio|video|media|recording|clip|sound|wave"
    r"|sub|subtitle|caption|transcript|transcription|text|label)s?([-_ ]?(files?|\d+k(hz)?))?"
)


@dataclass(frozen=True, slots=True)
class Transcript:
    folder: Path
    name: str
    language: str | None = None
    marks: tuple[str, ...] = ()
    """Such as `sdh` and `forced`."""

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def format(self) -> str:
        return extension(self.name)

    @property
    def rank(self) -> tuple[int, int, int]:
        mark = max(map(_RANKS.__getitem__, self.marks), default=0)
        return mark, FORMATS.index(self.format), len(self.name)


def extension(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def stem(name: str) -> str:
    return unicodedata.normalize("NFC", name.rpartition(".")[0])


def title(name: str) -> str:
    """What all of a recording's files start with."""
    return stem(name).partition(".")[0]


def names_a_kind(folder: str) -> bool:
    """Whether a folder is called after the kind of its files, as `audio` and `subs` are."""
    return bool(_KIND_OF_FILE.fullmatch(folder))


def readings(folder: Path, name: str) -> Iterator[tuple[str, Transcript]]:
    """Each stem that its recording may have, the longest first, with what the rest of the name then says."""
    yield (rest := stem(name)), Transcript(folder, name)
    tags: list[str] = []
    while "." in rest and len(tags) < _MOST_TAGS:
        rest, _, tag = rest.rpartition(".")
        tags.insert(0, tag)
        if transcript := _tagged(Transcript(folder, name), tags):
            yield rest, transcript


def _tagged(transcript: Transcript, tags: list[str]) -> Transcript | None:
    # whisper.cpp writes talk.wav.srt.
    for tag in tags[tags[0].lower() in RECORDINGS :]:
        # hi is Hindi, and after a language it is "hearing impaired".
        if not transcript.language and (language := language_named(tag)):
            transcript = replace(transcript, language=language)
            transcript = replace(transcript, marks=("orig",)) if tag.endswith("-orig") else transcript
        elif tag.lower() in _RANKS:
            transcript = replace(transcript, marks=(*transcript.marks, tag.lower()))
        else:
            return None
    return transcript


@lru_cache(1024)
def language_named(tag: str) -> str | None:
    """`fr` for `fre`, `fra` or `French`, and `pt-BR` for `pt_BR`. None for a word that names no language."""
    if not (found := _LANGUAGE_TAG.fullmatch(tag)) or not (code := _short_code(found[1].lower())):
        return None
    # yt-dlp adds a track's id, or the language that it was translated from.
    subtags = re.split("[-_]", found[2])[1:3]
    return "-".join([code, *filter(_SCRIPT_OR_REGION.fullmatch, subtags)])


def _short_code(word: str) -> str | None:
    # Every command imports this builder, and few need these tables.
    from iso639 import Lang
    from iso639.exceptions import DeprecatedLanguageValue, InvalidLanguageValue

    try:
        language = Lang(word if len(word) <= 3 else word.title())
    except DeprecatedLanguageValue as old:
        # YouTube still writes iw for Hebrew.
        return (old.change_to or word) if len(word) == 2 else None
    except InvalidLanguageValue:
        return "el" if word == "greek" else None
    return language.pt1 or (language.pt3 if language.pt3 in _WITHOUT_SHORT_CODE else None)
