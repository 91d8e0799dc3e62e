"""Any model's own feature extractor or image processor, and its tokenizer. None of its code is ever run."""

import hashlib
import json
import math
import os
from importlib.metadata import version
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import numpy as np
from datasets import Array2D, Array3D, Array4D, Array5D, Audio, Features, Image, List, Value
from PIL.Image import fromarray
from threadpoolctl import threadpool_limits

from shardsmith import ModelFiles, Option, Processor, Record, Reject, ShardsmithError, UsageError
from shardsmith.corpus import check_text, check_transcript, logger, note_row
from shardsmith.media import as_media, clip_of, likely_seconds, pixels_of, samples_of

from . import alphabet, frames
from .vocabulary import DELIMITER, Vocabulary, characters_in

_ARRAYS = {2: Array2D, 3: Array3D, 4: Array4D, 5: Array5D}
_MEDIUM_OF_SECTION = {"feature_extractor": "audio", "image_processor": "image"}
_EXTRACTOR_OF_MEDIUM = {"audio": "AutoFeatureExtractor", "image": "AutoImageProcessor"}
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt")
# Two inputs that differ in every size show which of an output's sizes are fixed.
_PROBE_SECONDS = (1.0, 2.3)
_PROBE_SIDES = ((96, 160), (420, 200))
_NEW = "new"
# A config.json leaves out what is the default for its type.
_TEXT_POSITIONS = {"clip": 77, "siglip": 64, "siglip2": 64}


def _parse_vocabulary(value: Any) -> str:
    path: str = os.path.expanduser(value)
    return os.path.abspath(path) if value != _NEW and os.path.exists(path) else path


class Pretrained(Processor):
    libraries = ("av", "pillow", "soxr", "tokenizers", "transformers")

    model: Option[str | None] = Option(
        None, "A Hub name or a local folder.", parse=ModelFiles.parse_name, metavar="NAME"
    )
    vocabulary: Option[str | None] = Option(
        None,
        "For CTC, in place of the model's tokenizer: new makes one of the training text's characters, and a "
        "folder, Hub name or vocab.json gives one. It is saved in OUT/processor.",
        parse=_parse_vocabulary,
        metavar="new|PATH",
    )
    text_case = Option(
        "keep", "Change the text's case before it is tokenized.", choices=["keep", "lower", "upper"]
    )
    unknown_tokens = Option(
        "keep", "What becomes of a row with text that the vocabulary lacks.", choices=["keep", "reject"]
    )
    long_text = Option(
        "reject",
        "What becomes of text with more tokens than the model takes.",
        choices=["reject", "truncate"],
    )

    def prepare(self) -> None:
        if not self.model:
            raise UsageError("The transformers processor needs --model, such as facebook/wav2vec2-base-960h.")
        kinds = {"audio": Audio, "image": Image, "text": Value}
        offered = [name for name, kind in kinds.items() if isinstance(self.builder_columns.get(name), kind)]
        files = ModelFiles(self.model)
        config = files.read_json("config.json")
        has_tokenizer = any(map(files.find, _TOKENIZER_FILES))
        self._medium = _medium(files, offered, has_tokenizer)
        self._extractor: Any = self._medium and files.load(_EXTRACTOR_OF_MEDIUM[self._medium])
        uses_tokenizer = has_tokenizer and "text" in offered and not self.vocabulary
        self._tokenizer: Any = files.load("AutoTokenizer") if uses_tokenizer else None
        self._max_tokens = _max_tokens(config, self._tokenizer) if uses_tokenizer else 0
        self._has_warned = False
        # A forked worker hangs in a thread pool that its parent has started.
        with threadpool_limits(1):
            first, again, second = (self._probe(number) for number in (0, 0, 1))
        if not all(np.array_equal(first[name], again[name], equal_nan=True) for name in first):
            raise ShardsmithError(
                f"{self.model} prepares its input at random, which no build can repeat. Save its processor "
                "in a folder with dither or augmentation off, and pass that as --model."
            )
        self._inputs = {name: _feature(first[name], second[name]) for name in first}
        self._bytes = [sum(array.nbytes for array in arrays.values()) for arrays in (first, second)]
        self._tokens = self._token_columns(config)
        if self.long_text == "truncate" and self._medium == "audio" and "labels" in self._tokens:
            raise UsageError("A truncated transcript would not match its sound. Leave out --long-text.")
        self._prepare_ctc(files, config, has_text="text" in offered)

    def _prepare_ctc(self, files: ModelFiles, config: dict[str, Any], has_text: bool) -> None:
        is_speech = self._medium == "audio" and has_text
        if self.vocabulary and (not is_speech or config.get("is_encoder_decoder") or "text_config" in config):
            problem = f"{self.model} is no such model" if has_text else "the rows have no text"
            raise UsageError(f"--vocabulary is for a CTC model that learns to transcribe, and {problem}.")
        self._vocabulary = _vocabulary_in(self.vocabulary) if self.vocabulary not in (None, _NEW) else None
        self._listed_characters: set[str] | None = None
        self._convolutions: list[frames.Convolution] | None = None
        is_bert = type(self._extractor).__name__.startswith("SeamlessM4T")
        self._processor_class = "Wav2Vec2BertProcessor" if is_bert else "Wav2Vec2Processor"
        if not is_speech:
            return
        is_known = config.get("model_type") in frames.MODEL_TYPES
        if is_known and "labels" in self._tokens:
            self._convolutions = frames.convolutions_of(files.load("AutoConfig"))
        elif is_known:
            logger.warning("%s has no tokenizer, so there are no labels. See --vocabulary new.", self.model)
        elif self.vocabulary or "CTC" in f"{type(self._tokenizer).__name__} {config.get('architectures')}":
            why = f"is of the type {config.get('model_type')}" if config else "has no config.json"
            logger.warning("%s %s, so labels are not checked against its frames.", self.model, why)

    def fit_to_corpus(self, training: alphabet.Splits, others: alphabet.Splits) -> dict[str, str]:
        if self.vocabulary == _NEW:
            known, lacking = alphabet.gather(training, others, self._text_of)
            self._vocabulary, self._listed_characters = Vocabulary.of_characters(known), known | lacking
            self._has_warned = True
        return self._vocabulary.files(self._extractor, self._processor_class) if self._vocabulary else {}

    def fingerprint(self) -> str:
        """Of all that shapes the outputs, and nothing about where it was loaded from."""
        extractor, tokenizer = self._extractor, self._tokenizer
        settings = [type(extractor).__name__, extractor and extractor.to_json_string(), self._convolutions]
        # transformers resizes with torchvision where that is installed.
        if self._medium == "image" and find_spec("torchvision"):
            settings.append(version("torchvision"))
        if tokenizer is not None:
            # First, since a tokenizer's rules hold the truncation of its last call.
            example = tokenizer("a")["input_ids"]
            flags = sorted(item for item in tokenizer.init_kwargs.items() if isinstance(item[1], int))
            backend = getattr(tokenizer, "backend_tokenizer", None)
            rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
            settings += [type(tokenizer).__name__, flags, rules, example, self._tokens, self._max_tokens]
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()

    def features(self, columns: Features) -> Features:
        kept = {name: kind for name, kind in columns.items() if name != self._medium}
        duration = {"duration": Value("float64")} if self._medium == "audio" else {}
        return Features(kept | duration | self._inputs | dict.fromkeys(self._tokens, List(Value("int32"))))

    def estimate_bytes(self, record: Record) -> int:
        if self._medium != "audio":
            return self._bytes[1] or 4 * super().estimate_bytes(record)
        growth = (self._bytes[1] - self._bytes[0]) / (_PROBE_SECONDS[1] - _PROBE_SECONDS[0])
        seconds = likely_seconds(record.fields["audio"])
        return max(0, int(self._bytes[0] + growth * (seconds - _PROBE_SECONDS[0])))

    def process(self, record: Record) -> dict[str, Any]:
        others = {name: value for name, value in record.fields.items() if name != self._medium}
        sample = super().process(Record(record.key, others))
        if self._tokens:
            sample |= self._tokenized(record)
        if self._medium == "audio":
            extractor = self._extractor
            # Beyond this the extractor would cut the sound, and the text would keep words that are not in it.
            max_samples = getattr(extractor, "n_samples", None) or getattr(extractor, "nb_max_samples", None)
            max_seconds = (max_samples or math.inf) / extractor.sampling_rate
            clip = clip_of(record, max_seconds)
            has_text = isinstance(text := record.fields.get("text"), str) and bool(text.strip())
            samples, rate = samples_of(clip, extractor.sampling_rate, max_seconds, has_transcript=has_text)
            sample |= {"duration": len(samples) / rate, **self._checked(samples, clip.name)}
            if self._convolutions is not None:
                mask = sample.get("attention_mask")
                length = len(sample[extractor.model_input_names[0]]) if mask is None else int(mask.sum())
                frames.check_fit(sample["labels"], length, self._convolutions, clip.name)
        elif self._medium == "image":
            media = as_media(record.fields["image"])
            sample |= self._checked(pixels_of(media), media.name)
        return sample

    def _extract(self, value: Any) -> dict[str, np.ndarray]:
        """The extractor's outputs for one clip or image, without the batch's axis."""
        rate = {"sampling_rate": self._extractor.sampling_rate} if self._medium == "audio" else {}
        outputs = self._extractor(value, return_tensors="np", **rate)
        arrays = {name: np.asarray(output) for name, output in outputs.items()}
        # Those that cut an image into patches put the patches of the whole batch on that axis.
        return {name: array[0] if array.shape[:1] == (1,) else array for name, array in arrays.items()}

    def _probe(self, number: int) -> dict[str, np.ndarray]:
        noise = np.random.default_rng(0)
        if self._medium == "audio":
            length = int(_PROBE_SECONDS[number] * self._extractor.sampling_rate)
            value: Any = noise.uniform(-0.5, 0.5, length).astype(np.float32)
        elif self._medium == "image":
            value = fromarray(noise.integers(0, 256, (*_PROBE_SIDES[number], 3), np.uint8))
        else:
            return {}
        try:
            return self._extract(value)
        except (TypeError, ValueError, KeyError) as error:
            raise ShardsmithError(
                f"The processor of {self.model} needs more than the {self._medium} ({error}). Write a "
                "processor script for it, and pass that as --processor."
            ) from None

    def _checked(self, value: Any, name: str) -> dict[str, Any]:
        arrays = self._extract(value)
        for column, array in arrays.items():
            fixed = getattr(self._inputs[column], "shape", ())
            if any(size not in (None, own) for size, own in zip(fixed, array.shape, strict=False)):
                raise Reject(
                    "wrong_shape", f"{name} gives {column} of shape {array.shape}, and the rest {fixed}"
                )
            if not array.size or (array.dtype.kind == "f" and not np.isfinite(array).all()):
                raise Reject("bad_features", f"{name} gives {column} that are empty or not numbers")
        return {column: array if array.ndim else array.item() for column, array in arrays.items()}

    def _token_columns(self, config: dict[str, Any]) -> dict[str, str]:
        """The tokenizer's outputs, by the columns that hold them."""
        if self._tokenizer is None:
            return {"labels": "input_ids"} if self.vocabulary else {}
        # CLIP and CLAP read the text. Recognisers and captioners are taught to write it.
        if self._medium and (config.get("is_encoder_decoder") or "text_config" not in config):
            return {"labels": "input_ids"}
        return {name: name for name in self._tokenizer("a") if name not in self._inputs}

    def _text_of(self, text: str | None) -> str:
        text = check_transcript(text) if self._medium == "audio" else check_text(text)
        return {"lower": text.lower(), "upper": text.upper()}.get(self.text_case, text)

    def _tokenized(self, record: Record) -> dict[str, list[int]]:
        tokenizer, text = self._tokenizer, self._text_of(record.fields["text"])
        if self.vocabulary:
            return {"labels": self._spelled(text)}
        tokens = tokenizer(text, verbose=False)
        if (length := len(tokens["input_ids"])) > (limit := self._max_tokens):
            if self.long_text == "reject":
                hint = "" if self._medium == "audio" else " (see --long-text)"
                raise Reject("text_too_long", f"the text takes {length} tokens, and the model {limit}{hint}")
            # The tokenizer keeps the end token, whose state CLIP takes for the whole text.
            tokens = tokenizer(text, truncation=True, max_length=limit)
            note_row(f"Rows whose text was truncated to {limit:,} tokens", record.key)
        # Whisper and CLIP end every text with the token that they call unknown.
        if tokenizer.unk_token_id not in (tokenizer.eos_token_id, tokenizer.bos_token_id):
            self._check_known(text, tokens["input_ids"], tokenizer.unk_token_id)
        return {column: tokens[name] for column, name in self._tokens.items()}

    def _spelled(self, text: str) -> list[int]:
        # --holdout and --dedup try rows before there is a vocabulary, to learn which of them survive.
        vocabulary = self._vocabulary or Vocabulary.of_characters(characters_in(text))
        self._check_known(text, ids := vocabulary.encode(text), vocabulary.unknown_id)
        if self._listed_characters and (unseen := characters_in(text) - self._listed_characters):
            raise ShardsmithError(
                f"--vocabulary new is made before any step runs, and a step has since written "
                f"{alphabet.listed(sorted(unseen))} into the text. {alphabet.TWO_BUILDS}"
            )
        return ids

    def _check_known(self, text: str, ids: list[int], unknown_id: int) -> None:
        if unknown := ids.count(unknown_id):
            problem = f"{unknown} of the text's {len(ids)} tokens are not in the model's vocabulary"
            if self.unknown_tokens == "reject":
                raise Reject("unknown_tokens", problem)
            if not self._has_warned:
                self._has_warned = True
                logger.warning("In %r, %s. See --text-case and --unknown-tokens.", text[:40], problem)


def _medium(files: ModelFiles, offered: list[str], has_tokenizer: bool) -> str | None:
    """Which of the corpus's columns the model's extractor reads: audio or image. None for a model of text."""
    # transformers 5 saves a whole processor's settings in one file.
    whole = files.read_json("processor_config.json")
    wanted = [medium for section, medium in _MEDIUM_OF_SECTION.items() if section in whole]
    if not wanted and (settings := files.read_json("preprocessor_config.json")):
        # Older image processors call themselves feature extractors too.
        wanted = ["audio" if "sampling_rate" in settings else "image"]
    if not wanted and not has_tokenizer:
        raise ShardsmithError(
            f"{files.name} has no feature extractor, image processor or tokenizer. Pass --model with a "
            "transformers checkpoint, or a folder that save_pretrained wrote."
        )
    wanted = wanted or ["text"]
    if not (found := [column for column in wanted if column in offered]):
        raise ShardsmithError(
            f"{files.name} takes {' or '.join(wanted)}, and the corpus has no such column. Pass another "
            f"--model, or name the column with --{wanted[0]}-column if the builder has that option."
        )
    return None if found == ["text"] else found[0]


def _max_tokens(config: dict[str, Any], tokenizer: Any) -> int:
    """A tokenizer need not know its model's limit: SigLIP 2's states none."""
    usual = _TEXT_POSITIONS.get(config.get("model_type", ""), math.inf)
    positions = (config.get("text_config") or {}).get("max_position_embeddings") or usual
    return int(config.get("max_target_positions") or min(positions, tokenizer.model_max_length))


def _vocabulary_in(name: Any) -> Vocabulary:
    """`name` is a processor's folder, a dataset that has one, a model on the Hub, or a vocab.json."""
    kind = resolve_name("transformers:Wav2Vec2CTCTokenizer")
    if os.path.isdir(inner := os.path.join(name, "processor")):
        name = inner
    folder, file = os.path.split(name) if os.path.isfile(name) else (name, "vocab.json")
    files = ModelFiles(folder, "--vocabulary")
    ids = files.read_json(file)
    settings = files.read_json("tokenizer_config.json") if ids and file == "vocab.json" else {}
    if settings:
        tokenizer = files.load("AutoTokenizer")
    elif ids and all(type(number) is int for number in ids.values()):
        usual = {"pad_token": "[PAD]", "unk_token": "[UNK]"}
        tokenizer = kind(files.find(file), **{role: token for role, token in usual.items() if token in ids})
    else:
        tokenizer = None
    if not isinstance(tokenizer, kind) or not all(type(one) is int for one in tokenizer.encoder.values()):
        raise UsageError(f"--vocabulary {name} has no ids for a Wav2Vec2CTCTokenizer. Name another, or new.")
    delimiter = settings.get("word_delimiter_token", " " if " " in ids and DELIMITER not in ids else None)
    if isinstance(delimiter, str) and delimiter != DELIMITER:
        raise UsageError(
            f"--vocabulary {name} parts words with {delimiter!r}, and transformers loads only "
            f"{DELIMITER!r} for that. Rename the token."
        )
    return Vocabulary.of_tokenizer(tokenizer)


def _feature(one: np.ndarray, other: np.ndarray) -> Any:
    shape = tuple(size if size == its else None for size, its in zip(one.shape, other.shape, strict=True))
    if one.ndim in _ARRAYS and None not in shape[1:]:
        return _ARRAYS[one.ndim](shape, one.dtype.name)
    feature = Value(one.dtype.name)
    for _ in shape:
        feature = List(feature)
    return feature
