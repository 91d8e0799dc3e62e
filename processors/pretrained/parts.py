"""Loads what a model has for preparing its input. No code of the model's own is ever run."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardsmith import ModelFiles, ShardsmithError

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt")
_MEDIUM_OF_SECTION = {"feature_extractor": "audio", "image_processor": "image"}


@dataclass(frozen=True)
class Parts:
    medium: str | None
    """The column that the extractor reads: audio or image."""
    extractor: Any
    tokenizer: Any
    text_is_target: bool
    max_tokens: float

    def extract(self, value: Any) -> dict[str, np.ndarray]:
        """The extractor's outputs for one clip or image, without the batch's axis."""
        rate = {"sampling_rate": self.extractor.sampling_rate} if self.medium == "audio" else {}
        outputs = self.extractor(value, return_tensors="np", **rate)
        arrays = {name: np.asarray(output) for name, output in outputs.items()}
        # Those that cut an image into patches put the patches of the whole batch on that axis.
        return {name: array[0] if array.shape[:1] == (1,) else array for name, array in arrays.items()}

    def settings(self) -> list[Any]:
        """All that shapes the outputs, and nothing about where it was loaded from."""
        extractor, tokenizer = self.extractor, self.tokenizer
        settings: list[Any] = [type(extractor).__name__, extractor and extractor.to_json_string()]
        if tokenizer is not None:
            plain = {
                name: value for name, value in tokenizer.init_kwargs.items() if isinstance(value, bool | int)
            }
            backend = getattr(tokenizer, "backend_tokenizer", None)
            rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
            settings += [type(tokenizer).__name__, sorted(plain.items()), rules, tokenizer("a")["input_ids"]]
        return [*settings, self.text_is_target, self.max_tokens]


def load_parts(name: str, columns: Collection[str]) -> Parts:
    """Those parts of the model that apply to a corpus with these of the columns audio, image and text."""
    files = ModelFiles(name)
    config = files.read_json("config.json")
    media = _media(files)
    has_tokenizer = any(map(files.find, _TOKENIZER_FILES))
    medium = next((medium for medium in media if medium in columns), None)
    if not media and not has_tokenizer:
        raise ShardsmithError(
            f"{name} has no feature extractor, image processor or tokenizer. Pass --model with a "
            "transformers checkpoint, or a folder that save_pretrained wrote."
        )
    if not medium and (media or "text" not in columns):
        wanted = " or ".join(media) or "text"
        raise ShardsmithError(
            f"{name} takes {wanted}, and the corpus has no such column. Pass another --model, or name the "
            f"column with --{(media or ['text'])[0]}-column if the builder has that option."
        )

    import transformers

    def load(kind: str) -> Any:
        try:
            return getattr(transformers, kind).from_pretrained(
                name, revision=files.commit, trust_remote_code=False
            )
        except Exception as error:  # from ImportError to KeyError, by what is amiss
            if "trust_remote_code" in (problem := " ".join(str(error).split())):
                problem = "it needs code of its own, which is never run"
            raise ShardsmithError(
                f"{kind} cannot load {name}: {problem[:400].rstrip('.')}. Fix that, or pass another --model."
            ) from None

    extractor = medium and load("AutoFeatureExtractor" if medium == "audio" else "AutoImageProcessor")
    tokenizer = load("AutoTokenizer") if has_tokenizer and "text" in columns else None
    # CLIP and CLAP read the text. Recognisers and captioners are taught to write it.
    reads_text = not medium or "text_config" in config
    is_target = bool(medium) and (bool(config.get("is_encoder_decoder")) or not reads_text)
    most = math.inf if tokenizer is None else config.get("max_target_positions") or tokenizer.model_max_length
    return Parts(medium, extractor, tokenizer, is_target, most)


def _media(files: ModelFiles) -> list[str]:
    # transformers 5 saves a whole processor's settings in one file.
    whole = files.read_json("processor_config.json")
    if media := [medium for section, medium in _MEDIUM_OF_SECTION.items() if section in whole]:
        return media
    # Older image processors call themselves feature extractors too.
    settings = files.read_json("preprocessor_config.json")
    return ["audio" if "sampling_rate" in settings else "image"] if settings else []
