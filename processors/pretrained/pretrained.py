"""Any model's own feature extractor or image processor, and its tokenizer."""

import hashlib
import json
import logging
import math
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
from datasets import Array2D, Array3D, Array4D, Array5D, Audio, Features, Image, List, Value
from PIL.Image import fromarray
from threadpoolctl import threadpool_limits

from shardsmith import ModelFiles, Option, Processor, Record, Reject, ShardsmithError, UsageError
from shardsmith.corpus import check_text
from shardsmith.media import clip_of, decode_audio, decode_image, likely_seconds

from .parts import Parts, load_parts

_ARRAYS = {2: Array2D, 3: Array3D, 4: Array4D, 5: Array5D}
# Two inputs that differ in every size show which of an output's sizes are fixed.
_TRIAL_SECONDS = (1.0, 2.3)
_TRIAL_SIDES = ((96, 160), (420, 200))


class Pretrained(Processor):
    libraries = ("av", "pillow", "soxr", "tokenizers", "transformers")

    model: Option[str | None] = Option(
        None, "A Hub name or a local folder.", parse=ModelFiles.parse_name, metavar="NAME"
    )
    text_case = Option(
        "keep", "Change the text's case before it is tokenized.", choices=["keep", "lower", "upper"]
    )
    unknown_tokens = Option(
        "keep", "What becomes of a row with text that the vocabulary lacks.", choices=["keep", "reject"]
    )

    def prepare(self) -> None:
        if not self.model:
            raise UsageError("The transformers processor needs --model, such as facebook/wav2vec2-base-960h.")
        columns = self.builder_columns
        kinds = {"audio": Audio, "image": Image, "text": Value}
        offered = [name for name, kind in kinds.items() if isinstance(columns.get(name), kind)]
        self._parts: Parts = load_parts(self.model, offered)
        self._has_warned = False
        # A forked worker hangs in a thread pool that its parent has started.
        with threadpool_limits(1):
            first, again, second = (self._trial(number) for number in (0, 0, 1))
        if not all(np.array_equal(first[name], again[name], equal_nan=True) for name in first):
            raise ShardsmithError(
                f"{self.model} prepares its input at random, which no build can repeat. Save its processor "
                "in a folder with dither or augmentation off, and pass that as --model."
            )
        self._inputs = {name: _feature(first[name], second[name]) for name in first}
        self._bytes = [sum(array.nbytes for array in trial.values()) for trial in (first, second)]
        self._tokens = self._token_columns()

    def fingerprint(self) -> str:
        # transformers resizes with torchvision where that is installed.
        backend = version("torchvision") if self._parts.medium == "image" and find_spec("torchvision") else ""
        return hashlib.sha256(json.dumps([self._parts.settings(), backend]).encode()).hexdigest()

    def features(self, columns: Features) -> Features:
        kept = {name: kind for name, kind in columns.items() if name != self._parts.medium}
        duration = {"duration": Value("float64")} if self._parts.medium == "audio" else {}
        return Features(kept | duration | self._inputs | dict.fromkeys(self._tokens, List(Value("int32"))))

    def estimate_bytes(self, record: Record) -> int:
        if self._parts.medium != "audio":
            return self._bytes[1] or 4 * super().estimate_bytes(record)
        growth = (self._bytes[1] - self._bytes[0]) / (_TRIAL_SECONDS[1] - _TRIAL_SECONDS[0])
        seconds = likely_seconds(record.fields["audio"])
        return max(0, int(self._bytes[0] + growth * (seconds - _TRIAL_SECONDS[0])))

    def process(self, record: Record) -> dict[str, Any]:
        medium = self._parts.medium
        sample = super().process(Record(record.key, {k: v for k, v in record.fields.items() if k != medium}))
        if self._tokens:
            sample |= self._tokenized(record.fields["text"])
        if medium == "audio":
            clip, extractor = clip_of(record, self._max_seconds), self._parts.extractor
            samples, rate = decode_audio(clip.read(), clip.name, extractor.sampling_rate, self._max_seconds)
            sample |= {"duration": len(samples) / rate, **self._checked(samples, clip.name)}
        elif medium == "image":
            if (media := record.fields["image"]) is None:
                raise Reject("missing_media", "the row has no image")
            sample |= self._checked(decode_image(media.read(), media.name), media.name)
        return sample

    @property
    def _max_seconds(self) -> float:
        """Beyond it the extractor would cut the sound, and the text would keep words that are not in it."""
        extractor = self._parts.extractor
        most = getattr(extractor, "n_samples", None) or getattr(extractor, "nb_max_samples", None)
        return float(most / extractor.sampling_rate) if most else math.inf

    def _trial(self, number: int) -> dict[str, np.ndarray]:
        noise = np.random.default_rng(0)
        if self._parts.medium == "audio":
            length = int(_TRIAL_SECONDS[number] * self._parts.extractor.sampling_rate)
            value: Any = noise.uniform(-0.5, 0.5, length).astype(np.float32)
        elif self._parts.medium == "image":
            value = fromarray(noise.integers(0, 256, (*_TRIAL_SIDES[number], 3), np.uint8))
        else:
            return {}
        try:
            return self._parts.extract(value)
        except (TypeError, ValueError, KeyError) as error:
            raise ShardsmithError(
                f"The processor of {self.model} needs more than the {self._parts.medium} ({error}). Write a "
                "processor script for it, and pass that as --processor."
            ) from None

    def _checked(self, value: Any, name: str) -> dict[str, Any]:
        arrays = self._parts.extract(value)
        for column, array in arrays.items():
            fixed = getattr(self._inputs[column], "shape", ())
            if any(size not in (None, own) for size, own in zip(fixed, array.shape, strict=False)):
                raise Reject(
                    "wrong_shape", f"{name} gives {column} of shape {array.shape}, and the rest {fixed}"
                )
            if not array.size or (array.dtype.kind == "f" and not np.isfinite(array).all()):
                raise Reject("bad_features", f"{name} gives {column} that are empty or not numbers")
        return {column: array if array.ndim else array.item() for column, array in arrays.items()}

    def _token_columns(self) -> dict[str, str]:
        """The tokenizer's outputs, by the columns that hold them."""
        if self._parts.tokenizer is None:
            return {}
        if self._parts.text_is_target:
            return {"labels": "input_ids"}
        return {name: name for name in self._parts.tokenizer("a") if name not in self._inputs}

    def _tokenized(self, text: str | None) -> dict[str, list[int]]:
        tokenizer, text = self._parts.tokenizer, check_text(text)
        text = {"lower": text.lower(), "upper": text.upper()}.get(self.text_case, text)
        tokens = tokenizer(text, verbose=False)
        ids = tokens["input_ids"]
        if len(ids) > (most := self._parts.max_tokens):
            raise Reject("text_too_long", f"the text takes {len(ids)} tokens, and the model {most}")
        # Whisper and CLIP end every text with the token that they call unknown.
        is_distinct = tokenizer.unk_token_id not in (tokenizer.eos_token_id, tokenizer.bos_token_id)
        if unknown := is_distinct and ids.count(tokenizer.unk_token_id):
            problem = f"{unknown} of the text's {len(ids)} tokens are not in the model's vocabulary"
            if self.unknown_tokens == "reject":
                raise Reject("unknown_tokens", problem)
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("shardsmith").warning(
                    "In %r, %s. See --text-case and --unknown-tokens.", text[:40], problem
                )
        return {column: tokens[name] for column, name in self._tokens.items()}


def _feature(one: np.ndarray, other: np.ndarray) -> Any:
    shape = tuple(size if size == its else None for size, its in zip(one.shape, other.shape, strict=True))
    if one.ndim in _ARRAYS and None not in shape[1:]:
        return _ARRAYS[one.ndim](shape, one.dtype.name)
    feature = Value(one.dtype.name)
    for _ in shape:
        feature = List(feature)
    return feature
