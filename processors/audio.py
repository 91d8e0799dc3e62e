"""Checks each clip, and stores it as it is or as resampled FLAC."""

import math
from importlib.metadata import version
from typing import Any

import numpy as np
from datasets import Audio, Features, Value

from shardsmith import Filtered, Media, Option, Processor, Record, Reject, ShardsmithError, UsageError
from shardsmith.corpus import check_text
from shardsmith.media import (
    check_audio,
    clip_of,
    decoded_audio,
    flac_of,
    likely_seconds,
    listed_seconds,
    samples_of,
)

_FLAC_BYTES_PER_SAMPLE = 1.1
_USUAL_RATE = 16_000
_USUAL_SILENCE_DB = 60


class AudioProcessor(Processor):
    libraries = ("av", "soxr")

    audio_encoding: Option[str | None] = Option(
        None,
        "Keep each file, or store 16-bit mono FLAC. [default: keep, unless the sound changes]",
        choices=["keep", "flac"],
    )
    sampling_rate: Option[int | None] = Option(
        None, "Resample to this rate.", parse=Option.whole_number(1000, 384_000), metavar="HZ"
    )
    min_duration: Option[float | None] = Option(
        None, "Leave out shorter clips.", parse=Option.zero_or_more, metavar="SECONDS"
    )
    max_duration: Option[float | None] = Option(
        None, "Leave out longer clips.", parse=Option.zero_or_more, metavar="SECONDS"
    )
    trim_silence = Option(False, "Cut the silence off both ends, with librosa.")
    silence_db: Option[float | None] = Option(
        None,
        f"Silence is this far below the clip's loudest part. [default: {_USUAL_SILENCE_DB}]",
        parse=Option.zero_or_more,
        metavar="DB",
    )

    def prepare(self) -> None:
        changes_sound = bool(self.sampling_rate or self.trim_silence)
        self._encodes = changes_sound or self.audio_encoding == "flac"
        if changes_sound and self.audio_encoding == "keep":
            raise UsageError(
                "--sampling-rate and --trim-silence store FLAC. Leave out --audio-encoding keep."
            )
        self._max_seconds = math.inf if self.max_duration is None else self.max_duration
        if (self.min_duration or 0) > self._max_seconds:
            raise UsageError("--min-duration is above --max-duration, which leaves no clip.")
        if self.silence_db is not None and not self.trim_silence:
            raise UsageError("--silence-db applies only with --trim-silence.")
        if self.trim_silence:
            # Once and not in each worker: librosa compiles for half a minute on its first import.
            _librosa_trim()

    def fingerprint(self) -> str:
        return version("librosa") if self.trim_silence else ""

    def features(self, columns: Features) -> Features:
        if not isinstance(columns.get("audio"), Audio):
            raise ShardsmithError(
                f"The audio processor needs audio, and none of the columns {', '.join(columns)} is declared "
                "as that. Pass another --processor, or --audio-column if the builder has that option."
            )
        # A source's declared rate is the one that its readers resample to, whatever the files' own.
        audio = Audio(self.sampling_rate or columns["audio"].sampling_rate)
        return Features({**columns, "audio": audio, "duration": Value("float64")})

    def estimate_bytes(self, record: Record) -> int:
        if not self._encodes:
            return super().estimate_bytes(record)
        samples = likely_seconds(record.fields["audio"]) * (self.sampling_rate or _USUAL_RATE)
        return int(samples * _FLAC_BYTES_PER_SAMPLE)

    def process(self, record: Record) -> dict[str, Any]:
        clip = clip_of(record)
        # None is a clip that nobody has transcribed.
        text = record.fields.get("text")
        if has_transcript := isinstance(text, str):
            check_text(text)
        # Spares the decoding. A segment can end a little sooner than it is listed.
        if not self.trim_silence and (listed_seconds(clip) or 0) - 1 > self._max_seconds:
            raise Filtered("too_long")
        audio: Media | dict[str, Any]
        if self._encodes and self.is_last_step and not self.trim_silence:
            changed, seconds = flac_of(clip, self.sampling_rate, has_transcript=has_transcript)
            self._in_range(seconds)
            audio = changed.stored(changed.read())
        elif self._encodes or clip.is_decoded:
            samples, rate = samples_of(clip, self.sampling_rate, has_transcript=has_transcript)
            samples = self._trimmed(samples, clip.name) if self.trim_silence else samples
            seconds = self._in_range(len(samples) / rate)
            changed = decoded_audio(samples, rate, clip, "flac") if self._encodes else clip
            audio = changed.stored(changed.read()) if self.is_last_step else changed
        else:
            content = clip.read()
            seconds = self._in_range(check_audio(content, clip.name, has_transcript=has_transcript))
            audio = clip.stored(content)
        others = super().process(Record(record.key, {**record.fields, "audio": None}))
        return {**others, "audio": audio, "duration": seconds}

    def _trimmed(self, samples: np.ndarray, name: str) -> np.ndarray:
        below = _USUAL_SILENCE_DB if self.silence_db is None else self.silence_db
        # Silence is judged against the loudest part, so librosa would keep a clip that has no other.
        trimmed: np.ndarray = _librosa_trim()(samples, top_db=below)[0] if samples.any() else samples[:0]
        if not len(trimmed):
            raise Reject("empty_media", f"{name} holds only silence")
        return trimmed

    def _in_range(self, seconds: float) -> float:
        if seconds < (self.min_duration or 0):
            raise Filtered("too_short")
        if seconds > self._max_seconds:
            raise Filtered("too_long")
        return seconds


def _librosa_trim() -> Any:
    try:
        from librosa.effects import trim
    except ImportError as error:
        raise ShardsmithError(
            f"--trim-silence needs librosa: pip install 'shardsmith[librosa]' ({error})"
        ) from None
    return trim
