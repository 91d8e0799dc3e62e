"""Whisper's `input_features` and `labels`, equal to those of transformers' `WhisperProcessor`.

The model's files are read without importing transformers or torch.
"""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from datasets import Array2D, Audio, Features, List, Value

from shardsmith import (
    Filtered,
    Media,
    ModelFiles,
    Option,
    Processor,
    Record,
    Reject,
    ShardsmithError,
    UsageError,
    WindowRules,
)
from shardsmith.corpus import check_transcript, guess, listed_languages, logger, some
from shardsmith.media import clip_of, likely_seconds, samples_of

from .languages import is_english_only, language_code
from .log_mel import LogMel
from .window_labels import WindowLabels

# It only sizes shards.
_COMPRESSED_SHARE = 0.7
_MAKE_WINDOWS = ("timestamps", "previous_text", "pack")
_SHAPE_WINDOWS = ("same_speaker", "no_speech", "max_gap")
_WINDOW_COLUMNS = {"recording": Value("string"), "start": Value("float64"), "clips": List(Value("string"))}


class Whisper(Processor):
    libraries = ("av", "soxr", "tokenizers")

    model = Option(
        "openai/whisper-large-v3",
        "A Hub name or a local folder.",
        parse=ModelFiles.parse_name,
        metavar="NAME",
    )
    language: Option[str | None] = Option(
        None, "The language token, or none to leave it out. [default: the row's locale]", metavar="NAME"
    )
    skip_unknown_languages = Option(False, "Leave out the rows of a language that the model lacks.")
    task = Option("transcribe", "The task token.", choices=["transcribe", "translate"])
    keep_audio = Option(False, "Store each clip's file too, as the column audio.")
    mel_storage = Option(
        "full", "compact stores only the frames that hold sound.", choices=["full", "compact"]
    )
    timestamps: Option[float | None] = Option(
        None, "Make windows, and give this share time tokens.", parse=Option.share, metavar="SHARE"
    )
    previous_text: Option[float | None] = Option(
        None,
        "Make windows, and give this share the text before as a prompt.",
        parse=Option.share,
        metavar="SHARE",
    )
    pack = Option(False, "Make windows, and join short clips of one language in them.")
    same_speaker = Option(False, "Join only one speaker's cues or clips in a window.")
    no_speech: Option[float | None] = Option(
        None, "Keep this share of the stretches between windows.", parse=Option.share, metavar="SHARE"
    )
    max_gap: Option[float | None] = Option(
        None, "End a window at a longer gap between cues.", parse=Option.zero_or_more, metavar="SECONDS"
    )

    _takes_translation = _some_name_a_language = False
    _window_labels: WindowLabels | None = None

    def prepare(self) -> None:
        files = ModelFiles(self.model)
        config = files.read_json("config.json")
        self._mel = _log_mel_of(files)
        self._tokenizer, vocabulary = files.tokenizer("WhisperTokenizer")
        self._max_labels = config.get("max_target_positions", 448)
        self._is_multilingual = not is_english_only(self._tokenizer, config)
        if not self._is_multilingual:
            self._check_english_only(files)
        settings = repr([self._mel, self._max_labels, self._is_multilingual])
        self._fingerprint = hashlib.sha256((settings + vocabulary).encode()).hexdigest()
        self._end = self._token("endoftext")
        if not (given := self._window_options().keys()).isdisjoint(_MAKE_WINDOWS):
            self._window_labels = WindowLabels(self._tokenizer, self._token, self._max_labels)
        elif idle := given - {"max_gap"}:
            flag = "--" + min(idle).replace("_", "-")
            raise UsageError(f"{flag} applies to windows. Add --timestamps, --previous-text or --pack.")
        self._some_name_a_language = bool(named := listed_languages())
        if self.language not in (None, "none") and len(set(map(language_code, named))) > 1:
            guess(f"--language {self.language} is the token of all rows, also of {some(sorted(named))}.")
        if self.language:
            try:
                self._prefix(self.language)
            except ShardsmithError as error:
                raise UsageError(str(error)) from None
        # Otherwise the build would stop at that language's first row, which may be hours away.
        elif not self.skip_unknown_languages and (lacking := sorted(filter(self._lacks, named))):
            raise ShardsmithError(
                f"{self._lack_of(*lacking)}. Pass --skip-unknown-languages "
                "to build the others, or --language none to build all without a language token."
            )

    def _check_english_only(self, files: ModelFiles) -> None:
        model = os.path.basename(self.model)
        if self.task != "transcribe":
            raise UsageError(
                f"{model} only transcribes English. For --task {self.task}, pass a multilingual --model."
            )
        saved = files.read_json("tokenizer_config.json")
        if saved.get("language") or saved.get("task"):
            logger.warning(
                "The tokenizer of %s was saved with a language or task. The labels have neither token, "
                "since the model is English-only and `generate` gives it neither.",
                model,
            )

    def _lack_of(self, *languages: str | None) -> str:
        names = ", ".join(f'"{language}"' for language in languages)
        lack = "has no language" if self._is_multilingual else "only transcribes English, not"
        return f"{os.path.basename(self.model)} {lack} {names}"

    def _window_options(self) -> dict[str, Any]:
        """Those that are given. A user's subclass may mean something else by any of the names."""
        names = (*_MAKE_WINDOWS, *_SHAPE_WINDOWS)
        ours = {
            name: getattr(self, name) for name in names if getattr(type(self), name) is vars(Whisper)[name]
        }
        return {name: value for name, value in ours.items() if value is not None and value is not False}

    def fingerprint(self) -> str:
        return self._fingerprint

    def features(self, columns: Features) -> Features:
        if missing := {"audio", "text"} - columns.keys():
            raise ShardsmithError(
                f"The whisper processor needs the column {min(missing)} from the builder. "
                "Pass another --processor or --builder."
            )
        mel = self._mel
        self._takes_translation = self.task == "translate" and "translation" in columns
        if self._takes_translation:
            guess("With --task translate, text and labels are taken from the column translation.")
        if {"labels", *_WINDOW_COLUMNS} <= columns.keys():
            logger.warning(
                "SOURCE holds windows, whose sound may go on after their text. Build from the corpus."
            )
        if self.mel_storage == "compact":
            sound = {"mel_frames": Array2D((None, mel.mels), "float32"), "mel_padding": Value("float32")}
        else:
            sound = {"input_features": Array2D((mel.mels, mel.frames), "float32")}
        ours = {
            "text": Value("string"),
            "language": Value("string"),
            "duration": Value("float64"),
            **sound,
            "labels": List(Value("int32")),
            **({"audio": Audio(sampling_rate=mel.rate)} if self.keep_audio else {}),
        }
        if self._window_labels:
            ours |= _WINDOW_COLUMNS
            self.window_rules = WindowRules(
                seconds=mel.seconds,
                rate=mel.rate,
                max_tokens=self._window_labels.room,
                count_tokens=self._count_tokens,
                text_column="translation" if self._takes_translation else "text",
                **self._window_options(),
            )
        return Features(ours | {name: kind for name, kind in columns.items() if name not in (*ours, "audio")})

    def padded_columns(self) -> dict[str, dict[str, Any]]:
        padded = {"frames": "mel_frames", "fill": "mel_padding", "length": self._mel.frames}
        return {"input_features": padded} if self.mel_storage == "compact" else {}

    def estimate_bytes(self, record: Record) -> int:
        clip: Media | None = record.fields["audio"]
        mel = self._mel
        frames = min(mel.frames, likely_seconds(clip) * mel.rate / mel.hop)
        return int(frames * mel.mels * 4 * _COMPRESSED_SHARE) + (clip.size if clip and self.keep_audio else 0)

    def process(self, record: Record) -> dict[str, Any]:
        mel = self._mel
        clip = clip_of(record, mel.seconds)
        sample = {name: value for name, value in record.fields.items() if name != "audio"}
        if sample.keys() - {"text", "language"}:
            # The other columns may hold media.
            sample = super().process(Record(record.key, sample))
        if self._takes_translation:
            sample["text"] = sample["translation"]
        sample["language"] = sample.get("language") or (None if self.language == "none" else self.language)
        self._check_language(sample["language"])
        language = self.language or sample["language"]
        if self._window_labels and record.window:
            sample["labels"] = self._window_labels(record.window, self._prefix(language))
        else:
            sample["labels"] = self._labels(sample["text"], language)

        if self.keep_audio:
            sample["audio"] = clip.stored(clip.read())
        samples, rate = samples_of(clip, mel.rate, mel.seconds, has_transcript=not record.window)
        # Resampling can round a clip of exactly 30 s up by a sample.
        frames, padding = mel.sounding_frames(samples[: mel.seconds * rate])
        sample["duration"] = len(samples) / rate
        if self.mel_storage == "compact":
            sample["mel_frames"], sample["mel_padding"] = frames.T, float(padding)
        else:
            features = sample["input_features"] = np.empty((mel.mels, mel.frames), np.float32)
            features[:, : frames.shape[1]], features[:, frames.shape[1] :] = frames, padding
        return sample

    def _check_language(self, language: str | None) -> None:
        if not (language or self.language) and self._some_name_a_language and self._is_multilingual:
            raise Reject("no_language", "others name their language, and this does not")
        if self.skip_unknown_languages and not self.language and self._lacks(language):
            raise Filtered("unknown_language", f"the model has no language {language}")

    def _count_tokens(self, fields: Mapping[str, Any]) -> int:
        assert self._window_labels
        self._check_language(fields.get("language"))
        count = self._window_labels.count(check_transcript(fields[self.window_rules.text_column]))
        self._check_length(count + self._max_labels - self._window_labels.room)
        return count

    def _labels(self, text: str | None, language: str | None) -> list[int]:
        words = self._tokenizer.encode(check_transcript(text), add_special_tokens=False).ids
        labels = [*self._prefix(language), self._token("notimestamps"), *words, self._end]
        self._check_length(len(labels))
        return labels

    def _check_length(self, tokens: int) -> None:
        if tokens > self._max_labels:
            raise Reject(
                "text_too_long", f"the sentence takes {tokens} tokens, and the model {self._max_labels}"
            )

    def _prefix(self, language: str | None) -> list[int]:
        return list(map(self._token, ["startoftranscript", *self._language_and_task(language)]))

    def _language_and_task(self, language: str | None) -> list[str]:
        if self._lacks(language):
            remedy = "--language NAME" if self._is_multilingual else "a multilingual --model"
            raise ShardsmithError(f"{self._lack_of(language)}. Pass {remedy}, or --language none.")
        if not self._is_multilingual:
            return []
        code = language_code(language or "")
        if code == "none":
            return [self.task]
        if not code:
            raise ShardsmithError("The corpus names no language. Pass --language NAME, or --language none.")
        return [code, self.task]

    def _lacks(self, language: str | None) -> bool:
        if (code := language_code(language or "")) in ("", "none"):
            return False
        if not self._is_multilingual:
            return code != "en"
        return len(code) > 3 or not code.isalpha() or self._tokenizer.token_to_id(f"<|{code}|>") is None

    def _token(self, name: str) -> int:
        token: int | None = self._tokenizer.token_to_id(f"<|{name}|>")
        if token is None:
            raise ShardsmithError(f"The tokenizer of {self.model} has no <|{name}|>. Pass another --model.")
        return token


def _log_mel_of(files: ModelFiles) -> LogMel:
    extractor = files.extractor_settings()
    if not extractor or not str(extractor.get("feature_extractor_type", "Whisper")).startswith("Whisper"):
        raise ShardsmithError(
            f"{files.name} has no Whisper feature extractor. Pass --model with a Whisper checkpoint, "
            "or a folder that WhisperProcessor.save_pretrained wrote."
        )
    if extractor.get("dither"):
        raise ShardsmithError(f"{files.name} asks for random dither, which no build can repeat. Set it to 0.")
    names = {"feature_size": "mels", "sampling_rate": "rate", "n_fft": "window", "hop_length": "hop"}
    names["chunk_length"] = "seconds"
    return LogMel(**{ours: int(extractor[theirs]) for theirs, ours in names.items() if theirs in extractor})
