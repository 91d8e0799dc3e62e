"""Turns a row's token ids back into text, with the tokenizer that made them."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib.metadata import entry_points
from itertools import chain, groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from ..dataset.manifest import Manifest
from ..dataset.recipe import stored_recipe
from ..errors import ShardsmithError, logger, needs_repair
from ..storage.models import ModelFiles

TOKEN_COLUMNS = ("labels", "input_ids", "token_ids")
# PyTorch's loss ignores this label.
_MASKED = -100
_MANY_REPEATS = 16
_REMEDY = "Pass --model with the folder or Hub name of the model."


class _Vocabulary(NamedTuple):
    decode: Callable[[list[int]], str]
    token_of: Callable[[int], str | None]


class TokenDecoder:
    """The tokenizer is opened when a row first needs it. If it is not at hand, a notice says so."""

    def __init__(self, out: Path, manifest: Manifest, model: str | None) -> None:
        self._out, self._manifest, self._model = out, manifest, model

    def text_of(self, ids: list[int]) -> str | None:
        """With the special tokens, and with a mark for each run of masked, unknown or repeated ids."""
        if not (vocabulary := self._vocabulary):
            return None

        def kind_of(one: int) -> str:
            is_known = 0 <= one < 2**31 and vocabulary.token_of(one) is not None
            return "known" if is_known else "masked" if one == _MASKED else "unknown"

        pieces: list[str] = []
        for kind, group in groupby(ids, kind_of):
            run = list(group)
            if kind == "known":
                pieces += _decoded(run, vocabulary.decode)
            else:
                pieces += [f"[{len(run):,} masked]"] if kind == "masked" else [f"[id {one}]" for one in run]
        return "".join(pieces)

    @cached_property
    def _vocabulary(self) -> _Vocabulary | None:
        if self._model:
            return _vocabulary_of(ModelFiles(ModelFiles.parse_name(self._model)))
        try:
            return self._saved_vocabulary() or _vocabulary_of(ModelFiles(self._own_model(), "The model"))
        except ShardsmithError as error:
            remedy = "" if _REMEDY in str(error) else f" {_REMEDY}"
            logger.warning("Token ids are not decoded. %s%s", error, remedy)
            return None

    def _saved_vocabulary(self) -> _Vocabulary | None:
        """The characters that the dataset carries. It may lie in a store, which transformers cannot open."""
        paths = self._manifest.processor_files()
        if not paths.keys() >= {"tokenizer_config.json", "vocab.json"}:
            return None
        try:
            settings = json.loads((path := self._out / paths["tokenizer_config.json"]).read_bytes())
            if settings.get("tokenizer_class") != "Wav2Vec2CTCTokenizer":
                return None
            ids = json.loads((path := self._out / paths["vocab.json"]).read_bytes())
            tokens = {number: " " if token == "|" else token for token, number in ids.items()}
        except (FileNotFoundError, AttributeError, TypeError, ValueError):
            raise needs_repair(path) from None
        return _Vocabulary(lambda run: "".join(map(tokens.__getitem__, run)), tokens.get)

    def _own_model(self) -> str:
        if recipe := stored_recipe(self._out, self._manifest):
            model = recipe["model"]
        else:
            model = _published_model(self._manifest.recipe)
        if not model:
            raise ShardsmithError(f"The dataset names no tokenizer. {_REMEDY}")
        if os.path.isabs(model) and not os.path.isdir(model):
            raise ShardsmithError(f"The model's folder {model} is gone. {_REMEDY}")
        return model


def _decoded(ids: list[int], decode: Callable[[list[int]], str]) -> Iterator[str]:
    """An image is one token, hundreds of times."""
    repeats = [list(same) for _, same in groupby(ids)]
    for is_long, runs in groupby(repeats, lambda same: len(same) >= _MANY_REPEATS):
        if is_long:
            yield from (f"[{len(same):,} x {decode(same[:1])}]" for same in runs)
        else:
            yield decode(list(chain.from_iterable(runs)))


def _published_model(recipe: dict[str, Any]) -> str | None:
    """Only what is surely a Hub name. The last name of a local folder could be anyone's repo."""
    if not isinstance(model := recipe["options"].get("model") or recipe["options"].get("tokenizer"), str):
        return None
    # A script may have taken a relative path as it was.
    installed = {"none", *entry_points(group="shardsmith.processors").names}
    is_ours = recipe["builder"] in entry_points(group="shardsmith.builders").names
    if model.count("/") == 1 and is_ours and installed.issuperset(recipe["processor"].split(", ")):
        return model
    raise ShardsmithError(f"This copy knows its model only as {model}, which may be a folder. {_REMEDY}")


def _vocabulary_of(files: ModelFiles) -> _Vocabulary:
    # Until one file is found, one that the repo lacks looks like a failure of the Hub.
    with suppress(ShardsmithError):
        files.find("config.json")
    if files.find("tokenizer.json") or not _is_for_ctc(files):
        tokenizer, _ = files.tokenizer()
        return _Vocabulary(partial(tokenizer.decode, skip_special_tokens=False), tokenizer.id_to_token)
    try:
        letters = resolve_name("transformers:AutoTokenizer").from_pretrained(
            files.name, trust_remote_code=False
        )
    except Exception as error:  # transformers raises many kinds
        cause = str(error).strip().partition("\n")[0]
        raise ShardsmithError(f"The tokenizer of {files.name} does not open ({cause}).") from None
    # Labels are no model's output, so a doubled letter is meant.
    decode = partial(letters.decode, group_tokens=False, clean_up_tokenization_spaces=False)
    return _Vocabulary(decode, {number: token for token, number in letters.get_vocab().items()}.get)


def _is_for_ctc(files: ModelFiles) -> bool:
    """Such a tokenizer has a vocabulary alone, and no form that `tokenizers` reads."""
    return bool(files.find("vocab.json")) and not files.find("merges.txt")
