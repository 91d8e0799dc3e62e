"""A CTC vocabulary of characters, in the files that `Wav2Vec2CTCTokenizer` reads."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# In wav2vec2's order, so that the ids in a checkpoint's configuration stay right.
_SPECIAL = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
# transformers forgets any other delimiter when it loads a tokenizer. So a bar in the text, which Hindi often
# has for its full stop, is spelled with the full-width one. NFKC turns that back.
DELIMITER, BAR = "|", "\uff5c"


@dataclass(frozen=True)
class Vocabulary:
    ids: dict[str, int]
    settings: dict[str, Any]
    """The tokenizer's special tokens, and `do_lower_case`."""

    @classmethod
    def of_characters(cls, characters: Collection[str]) -> "Vocabulary":
        tokens = [*_SPECIAL.values(), DELIMITER, *sorted(characters)]
        settings = {**_SPECIAL, "do_lower_case": False}
        return cls({token: number for number, token in enumerate(tokens)}, settings)

    @classmethod
    def of_tokenizer(cls, tokenizer: Any) -> "Vocabulary":
        settings = {name: getattr(tokenizer, name) for name in (*_SPECIAL, "do_lower_case")}
        return cls(dict(sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])), settings)

    @property
    def unknown_id(self) -> int:
        return self.ids[self.settings["unk_token"]]

    def encode(self, text: str) -> list[int]:
        """Unlike the tokenizer, it takes any run of whitespace for one delimiter, and nothing else."""
        # That is what the tokenizer means by lower case.
        text = text.upper() if self.settings["do_lower_case"] else text
        text = DELIMITER.join(text.replace(DELIMITER, BAR).split())
        ids, unknown = self._ids_in_text, self.unknown_id
        return [ids.get(token, unknown) for token in self._token.findall(text)]

    def files(self, extractor: Any, processor_class: str) -> dict[str, str]:
        """Those of a processor's folder. `save_pretrained` would note where it was loaded from."""
        named = {"processor_class": processor_class}
        tokenizer = {"tokenizer_class": "Wav2Vec2CTCTokenizer", "clean_up_tokenization_spaces": False}
        contents = {
            "preprocessor_config.json": json.loads(extractor.to_json_string()) | named,
            "tokenizer_config.json": tokenizer | self.settings | named,
            "vocab.json": self.ids,
        }
        return {name: json.dumps(one, ensure_ascii=False, indent=2) + "\n" for name, one in contents.items()}

    @cached_property
    def _ids_in_text(self) -> dict[str, int]:
        reserved = {self.settings[name] for name in ("pad_token", "bos_token", "eos_token")}
        return {token: number for token, number in self.ids.items() if token not in reserved}

    @cached_property
    def _token(self) -> re.Pattern[str]:
        longer = sorted((token for token in self._ids_in_text if len(token) > 1), key=len, reverse=True)
        return re.compile("|".join([*map(re.escape, longer), "."]))


def characters_in(text: str) -> set[str]:
    """Those that a new vocabulary needs for it. A corpus may mark unclear words with the unknown token."""
    return set("".join(text.replace(_SPECIAL["unk_token"], " ").replace(DELIMITER, BAR).split()))
