"""`--normalize`: rewrites the text of a record."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from ...corpus.text import MARKS
from ...corpus.text_rules import RULES
from ...corpus.trace import guess
from ...errors import ShardsmithError, UsageError
from ...storage.models import ModelFiles
from .texts import TEXT_COLUMNS, rewritten, text_columns

_SPELLINGS, _USUAL_SPELLER = "normalizer.json", "openai/whisper-tiny"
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
        self._is_speech = "audio" in columns
        self._is_for_english = "whisper-english" in names
        self._rules = [
            _whisper_english(models) if name == "whisper-english" else RULES[name] for name in names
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
        # Stripped of their brackets, time marks would pass for words.
        if self._is_speech and MARKS.search(text):
            return text
        for rule in self._rules:
            text = rule(text)
        return text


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
