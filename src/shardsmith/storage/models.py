"""A pretrained model's files, read without importing transformers or torch where that can be avoided."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)
from tokenizers import Tokenizer

from ..errors import ShardsmithError
from .files import digest, sha256_of

# In the order in which transformers looks for them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class ModelFiles:
    """`name` is a local folder or a model on the Hub. Errors call it by the user's `flag`."""

    def __init__(self, name: str, flag: str = "--model") -> None:
        self.name, self._flag = name, flag
        self.commit: str | None = None

    @staticmethod
    def parse_name(value: Any) -> str:
        """For an `Option` that names a model."""
        path: str = os.path.expanduser(value)
        return os.path.abspath(path) if os.path.isdir(path) else path

    def tokenizer(self, kind: str = "AutoTokenizer") -> tuple[Tokenizer, str]:
        """It and its JSON. `kind` is transformers' class that converts an older model's vocabulary."""
        path = self.find("tokenizer.json")
        try:
            if path:
                serialised = path.read_text("utf-8")
            else:
                older = resolve_name(f"transformers:{kind}").from_pretrained(
                    self.name, trust_remote_code=False
                )
                serialised = older.backend_tokenizer.to_str()
            tokenizer = Tokenizer.from_str(serialised)
            # From a folder with no vocabulary, transformers makes a tokenizer of special tokens alone.
            if tokenizer.get_vocab_size() <= len(tokenizer.get_added_tokens_decoder()):
                raise ValueError("it has no vocabulary")
        except Exception as error:  # tokenizers raises nothing more specific
            cause = str(error).strip().partition("\n")[0]
            raise ShardsmithError(
                f"{self._flag} {self.name} has no tokenizer ({cause}). Name another."
            ) from None
        # A training run may have saved these with it.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer, serialised

    def load(self, kind: str) -> Any:
        """Through transformers' class `kind`, such as AutoProcessor. None of the model's code is run."""
        try:
            auto_class = resolve_name(f"transformers:{kind}")
            return auto_class.from_pretrained(self.name, revision=self.commit, trust_remote_code=False)
        except Exception as error:  # from ImportError to KeyError, depending on what is wrong
            if "trust_remote_code" in (problem := " ".join(str(error).split())):
                problem = "it needs code of its own, which is never run"
            raise ShardsmithError(
                f"{kind} cannot load {self.name}: {problem[:400].rstrip('.')}. Fix it, or pass another "
                f"{self._flag}."
            ) from None

    def extractor_settings(self) -> dict[str, Any]:
        """Those of its feature extractor, or none."""
        alone = self.read_json("preprocessor_config.json")
        # transformers 5 saves a whole processor's settings in one file.
        return alone or dict(self.read_json("processor_config.json").get("feature_extractor", {}))

    def weights(self) -> list[Path]:
        """The files that transformers would load. Those of a model on the Hub are downloaded."""
        if not (first := next(filter(None, map(self.find, _WEIGHTS)), None)):
            raise ShardsmithError(
                f"{self._flag} {self.name} has no weights, such as {_WEIGHTS[0]}. Name another."
            )
        index = self.read_json(first.name) if first.suffix == ".json" else {}
        parts = {name: self.find(name) for name in sorted(set(index.get("weight_map", {}).values()))}
        if missing := [name for name, path in parts.items() if not path]:
            raise ShardsmithError(f"{self._flag} {self.name} lacks {missing[0]}. Copy the model again.")
        return [first, *filter(None, parts.values())]

    def weights_digest(self) -> str:
        """For a fingerprint. It goes by the content, wherever the files lie."""
        return digest(list(map(self._sha256, self.weights())))

    def _sha256(self, path: Path) -> str:
        # The Hub's cache names a large file by its hash, which spares reading gigabytes.
        blob = path.resolve().name
        return blob if self.commit and re.fullmatch("[0-9a-f]{64}", blob) else sha256_of(path)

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
        except HFValidationError:
            raise ShardsmithError(
                f"{self._flag} {self.name} is no folder, and no name on the Hub such as owner/model."
            ) from None
        except (HfHubHTTPError, LocalEntryNotFoundError) as error:
            if self.commit and _is_absent(error):
                return None
            raise ShardsmithError(
                f"{self._flag} {self.name} is not a local folder, and the Hub did not give its {file}. Check "
                f"the name and the connection, or log in with `hf auth login`. ({str(error).splitlines()[0]})"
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
