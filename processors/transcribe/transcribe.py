"""Runs a Whisper model over the clips: fills in missing text, and gives the rest a wer and a cer."""

import hashlib
import inspect
import math
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from datasets import Audio, ClassLabel, Features, Value

from shardsmith import (
    Filtered,
    ModelFiles,
    Option,
    Processor,
    Record,
    Reject,
    ShardsmithError,
    UsageError,
    usable_gpus,
)
from shardsmith.corpus import check_transcript, logger, normalize_text
from shardsmith.media import clip_of, samples_of
from shardsmith.processors.whisper import language_code

from .checkpoint import FLAG, Checkpoint
from .hypothesis import STOCK_PHRASES, Hypothesis
from .scoring import Scorer, spoken_words

_GPU_BATCH_SIZE = 16
_NO_LANGUAGE = ("", "none", "und", "unknown")
_QUOTED_CHARACTERS = 80
_RESULTS = {"hypothesis": "string", "wer": "float64", "cer": "float64", "avg_logprob": "float64"}


@dataclass(frozen=True)
class _Clip:
    record: Record
    name: str
    samples: np.ndarray
    text: str | None
    """None if it is to be filled in."""
    language: str | None
    """The code to decode with. None if it is to be detected."""


class Transcribe(Processor):
    libraries = ("av", "rapidfuzz", "soxr", "tokenizers", "torch", "transformers")
    uses_gpu = True

    transcribe_model = Option(
        "openai/whisper-small",
        "The Whisper model that listens: a Hub name or a local folder.",
        parse=ModelFiles.parse_name,
        metavar="NAME",
    )
    transcribe_language: Option[str | None] = Option(
        None,
        "The language of all clips, auto to detect each, or none for no language token. "
        "[default: the row's, or else auto]",
        metavar="NAME",
    )
    transcribe_batch_size: Option[int | None] = Option(
        None,
        f"Clips that are decoded together. [default: {_GPU_BATCH_SIZE} if this machine has a GPU, else 1]",
        parse=Option.whole_number(),
        metavar="N",
    )

    def prepare(self) -> None:
        if not find_spec("torch"):
            raise ShardsmithError("The transcribe processor needs torch: pip install 'shardsmith[torch]'")
        # Before gigabytes are fetched.
        _check_columns(Features(self.builder_columns))
        self._checkpoint = Checkpoint(self.transcribe_model)
        self._chosen: str = language_code(self.transcribe_language or "")
        if self._chosen not in ("", "auto", "none", *self._checkpoint.languages):
            raise UsageError(
                f"{self._lack_of(self.transcribe_language)}. Pass another --transcribe-language or {FLAG}."
            )
        # Without a GPU, single clips spread over all cores, and stay within the timeout.
        self.batch_size = self.transcribe_batch_size or (_GPU_BATCH_SIZE if usable_gpus() else 1)

    def fingerprint(self) -> str:
        # The engine sees only this folder's code.
        shared = [inspect.getsource(sys.modules[one.__module__]) for one in (language_code, normalize_text)]
        return hashlib.sha256("".join([self._checkpoint.digest, *shared]).encode()).hexdigest()

    def features(self, columns: Features) -> Features:
        if replaced := [name for name in _RESULTS if name in columns]:
            logger.warning(
                "transcribe replaces the columns %s. In --where, those names mean the old values.",
                ", ".join(replaced),
            )
        ours = {"text": "string", "language": "string", **_RESULTS, "model_labelled": "bool"}
        return Features({**columns, **{name: Value(kind) for name, kind in ours.items()}})

    def start(self) -> None:
        from .recognizer import Recognizer

        self._recognizer = Recognizer(self._checkpoint, self.batch_size)
        self._scorer = Scorer(self._checkpoint.spellings)
        self._in_silence: dict[str, Hypothesis] = {}
        if not self._recognizer.is_on_gpu and usable_gpus():
            logger.warning(
                "torch cannot use the GPU, so transcribe runs on one core for each GPU. Install a torch "
                "with CUDA, or set CUDA_VISIBLE_DEVICES='' to use every core."
            )
        elif self._recognizer.is_on_gpu and self.batch_size == 1 and not self.transcribe_batch_size:
            logger.warning("The build was planned without a GPU. --transcribe-batch-size would speed it up.")

    def process_batch(self, records: list[Record]) -> list[dict[str, Any] | Reject | Filtered]:
        opened = list(map(self._opened, records))
        clips = [one for one in opened if isinstance(one, _Clip)]
        samples, languages = [clip.samples for clip in clips], [clip.language for clip in clips]
        heard = iter(self._recognizer.transcribe(samples, languages) if clips else ())
        return [self._sample(one, next(heard)) if isinstance(one, _Clip) else one for one in opened]

    def _opened(self, record: Record) -> _Clip | Reject:
        rate, seconds = self._checkpoint.rate, self._checkpoint.seconds
        try:
            text = record.fields.get("text")
            text = check_transcript(text) if text and text.strip() else None
            language, clip = self._language_of(record), clip_of(record, seconds)
            samples, _ = samples_of(clip, rate, seconds, has_transcript=text is not None)
        except Reject as reject:
            return reject
        return _Clip(record, clip.name, samples, text, language)

    def _language_of(self, record: Record) -> str | None:
        if self._chosen:
            return None if self._chosen == "auto" else self._chosen
        if not (language := self._listed_language(record)):
            return None
        code: str = language_code(language)
        if code not in self._checkpoint.languages:
            remedy = "--transcribe-language auto would take the nearest"
            if not self._checkpoint.is_multilingual:
                remedy = f"a multilingual {FLAG} may have it"
            raise Reject("unknown_language", f"{self._lack_of(language)}, and {remedy}")
        return code

    def _listed_language(self, record: Record) -> str | None:
        language, kind = record.fields.get("language"), self.builder_columns.get("language")
        if isinstance(kind, ClassLabel) and isinstance(language, int):
            language = kind.int2str(language) if language >= 0 else None
        return None if language_code(str(language or "")) in _NO_LANGUAGE else str(language)

    def _lack_of(self, language: str | None) -> str:
        lack = "has no language" if self._checkpoint.is_multilingual else "only transcribes English, not"
        return f'{os.path.basename(self.transcribe_model)} {lack} "{language}"'

    def _sample(self, clip: _Clip, heard: Hypothesis) -> dict[str, Any] | Reject | Filtered:
        if not math.isfinite(heard.avg_logprob):
            return Reject("bad_features", f"the model's output for {clip.name} is not a number")
        no_speech = heard.why_no_speech(clip.samples, self._checkpoint.rate)
        if clip.text is None and (doubt := self._doubt(clip, heard, no_speech)):
            return doubt
        # What the model makes up in silence must not confirm a transcript that was made up likewise.
        hypothesis = "" if no_speech else heard.text
        language = self._listed_language(clip.record) or (None if self._chosen == "none" else heard.language)
        # Filled text is its own hypothesis. With no wer, `--where "wer < 0.2"` would drop all such rows.
        wer = cer = 0.0
        if clip.text:
            wer, cer = self._scorer.error_rates(clip.text, hypothesis, language_code(language or ""))
        # A dataset that was filled in before says so, and a table has that as text.
        was_filled = str(clip.record.fields.get("model_labelled")).lower() == "true"
        return {
            **clip.record.fields,
            "text": clip.text or hypothesis,
            "language": language,
            "hypothesis": hypothesis,
            "wer": wer,
            "cer": cer,
            # Its last digits differ between machines.
            "avg_logprob": round(heard.avg_logprob, 2),
            "model_labelled": was_filled or clip.text is None,
        }

    def _doubt(self, clip: _Clip, heard: Hypothesis, no_speech: str | None) -> Filtered | None:
        """Why the hypothesis must not become the row's text. It is no reject, since the corpus is sound."""
        quote = repr(heard.text[:_QUOTED_CHARACTERS])
        if why := no_speech or self._why_no_words(heard):
            return Filtered("no_speech", f"{clip.name} holds no speech: {why}. The hypothesis was {quote}")
        if problem := heard.why_runaway(len(clip.samples) / self._checkpoint.rate):
            return Filtered("runaway_text", f"the hypothesis for {clip.name} {problem}: {quote}")
        return None

    def _why_no_words(self, heard: Hypothesis) -> str | None:
        if not (words := spoken_words(heard.text)):
            return "the model wrote no word"
        # large-v3-turbo and many fine-tunes never predict the token for no speech, but write stock phrases.
        if heard.language not in self._in_silence:
            silence = np.zeros(self._checkpoint.rate, np.float32)
            (self._in_silence[heard.language],) = self._recognizer.transcribe([silence], [heard.language])
        stock = self._in_silence[heard.language]
        if not stock.says_no_speech and words in map(spoken_words, [stock.text, *STOCK_PHRASES]):
            return "the model writes that for silence too"
        return None


def _check_columns(columns: Features) -> None:
    if not isinstance(columns.get("audio"), Audio):
        raise ShardsmithError(
            f"The transcribe processor needs the column audio, and has only {', '.join(columns)}. Put it "
            "before whisper or transformers, or pass --audio-column if the builder has that option."
        )
    if "text" in columns and getattr(columns["text"], "dtype", "") not in ("string", "large_string", "null"):
        raise ShardsmithError(
            f"The transcribe processor needs a transcript in the column text, which is {columns['text']}. "
            "Pass --text-column with another, or with none."
        )
