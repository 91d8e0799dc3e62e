"""What decoding needs to know of a Whisper checkpoint, read without importing transformers or torch."""

import hashlib
import json
import re
from typing import Any

from shardsmith import ModelFiles, ShardsmithError
from shardsmith.processors.whisper import is_english_only

FLAG = "--transcribe-model"
_CONTROL_TOKEN = re.compile(r"<\|(.+)\|>")
_LANGUAGE_CODE = re.compile("[a-z]{2,3}")
_NEEDED_TOKENS = ("endoftext", "startoftranscript", "transcribe", "notimestamps")
_USUAL_EXTRACTOR = {"sampling_rate": 16000, "n_fft": 400, "hop_length": 160}
_FRAMES_PER_POSITION = 2


class Checkpoint:
    """Of its generation config only `suppress_tokens` counts: a fine-tune's is often stale, or samples."""

    def __init__(self, name: str) -> None:
        self.files = files = ModelFiles(name, FLAG)
        config = files.read_json("config.json")
        if config.get("model_type") != "whisper":
            raise ShardsmithError(
                f"{FLAG} {name} has no config.json of a Whisper model. Name a folder that save_pretrained "
                "wrote, with any adapter merged, or a model such as openai/whisper-small."
            )
        self.tokenizer, vocabulary = files.tokenizer("WhisperTokenizer")
        size = config.get("vocab_size", 51865)
        self.tokens: dict[str, int] = {
            found[1]: number
            for number, token in sorted(self.tokenizer.get_added_tokens_decoder().items())
            if number < size and (found := _CONTROL_TOKEN.fullmatch(token.content))
        }
        """By their names, such as `notimestamps` and `hi`."""
        if lacking := [token for token in _NEEDED_TOKENS if token not in self.tokens]:
            raise ShardsmithError(f"The tokenizer of {name} has no <|{lacking[0]}|>. Pass another {FLAG}.")
        self.end = self.tokens["endoftext"]
        self.is_multilingual = not is_english_only(self.tokenizer, config)
        self.languages = (
            list(filter(_LANGUAGE_CODE.fullmatch, self.tokens)) if self.is_multilingual else ["en"]
        )
        self.max_tokens: int = config.get("max_target_positions", 448)

        generation = files.read_json("generation_config.json")
        asked = generation.get("suppress_tokens", config.get("suppress_tokens")) or ()
        # An older tokenizer lacks the time tokens.
        unwritten = {*asked, *self.tokens.values(), *range(self.tokenizer.get_vocab_size(), size)}
        self.suppressed = sorted(token for token in unwritten - {self.end} if 0 <= token < size)

        saved = files.extractor_settings()
        self.extractor: dict[str, Any] = {
            key: saved.get(key, usual) for key, usual in _USUAL_EXTRACTOR.items()
        }
        self.rate: int = self.extractor["sampling_rate"]
        frames = _FRAMES_PER_POSITION * config.get("max_source_positions", 1500)
        self.seconds: int = frames * self.extractor["hop_length"] // self.rate
        self.extractor |= {"feature_size": config.get("num_mel_bins", 80), "chunk_length": self.seconds}
        self.spellings = files.read_json("normalizer.json")

        parts = [config, vocabulary, self.suppressed, self.extractor, self.spellings, files.weights_digest()]
        self.digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def prompt(self, language: str) -> list[int]:
        """The tokens between `<|startoftranscript|>` and the text. `language` is a code, or none."""
        task = ["transcribe"] if language == "none" else [language, "transcribe"]
        return [self.tokens[name] for name in [*(task if self.is_multilingual else ()), "notimestamps"]]
