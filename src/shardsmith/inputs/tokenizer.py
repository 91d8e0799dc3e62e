"""A model's tokenizer, without importing transformers or torch where the model has a `tokenizer.json`."""

import os
from contextlib import suppress

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from tokenizers import Tokenizer

from ..errors import ShardsmithError

_FILE = "tokenizer.json"


def load_tokenizer(name: str) -> Tokenizer:
    """`name` is a local folder or a model on the Hub."""
    try:
        tokenizer = _fetch(name)
        # From a folder with no vocabulary, transformers makes a tokenizer of special tokens alone.
        if tokenizer.get_vocab_size() <= len(tokenizer.get_added_tokens_decoder()):
            raise ValueError("it has no vocabulary")
    except Exception as error:  # tokenizers raises nothing more specific
        cause = str(error).strip().partition("\n")[0]
        raise ShardsmithError(
            f"--tokenizer {name} gave no tokenizer ({cause}). Name a local folder that holds one, "
            "or check the name on the Hub and the connection."
        ) from None
    # A training run may have saved these with it.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _fetch(name: str) -> Tokenizer:
    with suppress(RemoteEntryNotFoundError):
        path = os.path.join(name, _FILE) if os.path.isdir(name) else hf_hub_download(name, _FILE)
        if os.path.isfile(path):
            return Tokenizer.from_file(path)
    # Older models have only a vocabulary, which transformers can convert.
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
