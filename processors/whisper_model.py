"""What a Whisper checkpoint says about its inputs, read without importing transformers or torch."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)
from tokenizers import Tokenizer

from shardsmith import ShardsmithError

from .log_mel import LogMel

# The multilingual models have one token more.
_ENGLISH_ONLY_VOCABULARY = 51864


def model_name(value: Any) -> str:
    path: str = os.path.expanduser(value)
    return os.path.abspath(path) if os.path.isdir(path) else path


@dataclass(frozen=True)
class WhisperModel:
    log_mel: LogMel
    tokenizer: Tokenizer
    max_labels: int
    is_multilingual: bool
    fingerprint: str

    @classmethod
    def load(cls, name: str) -> "WhisperModel":
        files = ModelFiles(name)
        config = files.read_json("config.json")
        # transformers 5 saves a whole processor's settings in one file.
        extractor = files.read_json("preprocessor_config.json") or files.read_json(
            "processor_config.json"
        ).get("feature_extractor")
        if not extractor or not str(extractor.get("feature_extractor_type", "Whisper")).startswith("Whisper"):
            raise ShardsmithError(
                f"{name} has no Whisper feature extractor. Pass --model with a Whisper checkpoint, "
                "or a folder that WhisperProcessor.save_pretrained wrote."
            )
        if extractor.get("dither"):
            raise ShardsmithError(f"{name} asks for random dither, which no build can repeat. Set it to 0.")
        names = {"feature_size": "mels", "sampling_rate": "rate", "n_fft": "window", "hop_length": "hop"}
        names["chunk_length"] = "seconds"
        log_mel = LogMel(
            **{ours: int(extractor[theirs]) for theirs, ours in names.items() if theirs in extractor}
        )
        tokenizer, vocabulary = _load_tokenizer(files)
        max_labels = config.get("max_target_positions", 448)
        is_multilingual = config.get("vocab_size") != _ENGLISH_ONLY_VOCABULARY
        settings = repr([log_mel, max_labels, is_multilingual])
        fingerprint = hashlib.sha256((settings + vocabulary).encode()).hexdigest()
        return cls(log_mel, tokenizer, max_labels, is_multilingual, fingerprint)


def _load_tokenizer(files: "ModelFiles") -> tuple[Tokenizer, str]:
    try:
        if path := files.find("tokenizer.json"):
            serialised = path.read_text("utf-8")
        elif files.find("vocab.json"):
            from transformers import WhisperTokenizer

            serialised = WhisperTokenizer.from_pretrained(files.name).backend_tokenizer.to_str()
        else:
            raise ValueError("it has neither tokenizer.json nor vocab.json")
        tokenizer = Tokenizer.from_str(serialised)
        if tokenizer.token_to_id("<|startoftranscript|>") is None:
            raise ValueError("it lacks Whisper's special tokens")
    except ShardsmithError:
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        raise ShardsmithError(
            f"{files.name} has no usable Whisper tokenizer: {error}. Save one there, or pass another --model."
        ) from None
    # A training run may have saved these with it.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, serialised


class ModelFiles:
    def __init__(self, name: str) -> None:
        self.name = name
        self.commit: str | None = None

    def read_json(self, file: str) -> dict[str, Any]:
        if not (path := self.find(file)):
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise ShardsmithError(f"{path} is not valid JSON ({error}). Save the model again.") from None

    def find(self, file: str) -> Path | None:
        if os.path.isdir(self.name):
            return path if (path := Path(self.name, file)).is_file() else None
        with suppress(HFValidationError):
            known = self.commit and try_to_load_from_cache(self.name, file, revision=self.commit)
            if known:
                return Path(known) if isinstance(known, str) else None
        try:
            path = Path(hf_hub_download(self.name, file, revision=self.commit))
        except (HFValidationError, HfHubHTTPError, LocalEntryNotFoundError) as error:
            if self.commit and _is_absent(error):
                return None
            raise ShardsmithError(
                f"--model {self.name} is not a local folder, and the Hub did not give its {file}. Check the "
                f"name and the connection, or log in with `hf auth login`. ({str(error).splitlines()[0]})"
            ) from None
        except EntryNotFoundError:
            return None
        # The first file settles the commit, so that the others match it and need no request once cached.
        self.commit = path.parent.name
        return path


def _is_absent(error: Exception) -> bool:
    """A mirror answers with a bare 404, which the client takes for a failure and does not remember."""
    response = getattr(error.__cause__ or error, "response", None)
    return bool(constants.HF_HUB_OFFLINE or getattr(response, "status_code", None) == 404)
