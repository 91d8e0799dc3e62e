"""What a Whisper checkpoint says about its inputs, read without importing transformers or torch."""

import hashlib
from dataclasses import dataclass

from tokenizers import Tokenizer

from shardsmith import ModelFiles, ShardsmithError

from .log_mel import LogMel

# The multilingual models have one token more.
_ENGLISH_ONLY_VOCABULARY = 51864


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
        tokenizer, vocabulary = files.tokenizer("WhisperTokenizer")
        max_labels = config.get("max_target_positions", 448)
        is_multilingual = config.get("vocab_size") != _ENGLISH_ONLY_VOCABULARY
        settings = repr([log_mel, max_labels, is_multilingual])
        fingerprint = hashlib.sha256((settings + vocabulary).encode()).hexdigest()
        return cls(log_mel, tokenizer, max_labels, is_multilingual, fingerprint)
