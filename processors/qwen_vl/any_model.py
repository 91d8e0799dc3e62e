"""Any other chat model, through its own tokenizer or processor. None of its code is ever run."""

from typing import Any

import numpy as np

from shardsmith import ModelFiles, Reject, ShardsmithError
from shardsmith.media import processor_ids

from .answers import Piece
from .chat_model import ChatModel, Tokens
from .pictures import Shown


def any_model(files: ModelFiles) -> ChatModel:
    whole = files.read_json("processor_config.json")
    sees = "image_processor" in whole or files.find("preprocessor_config.json")
    if not sees and "vision_config" in files.read_json("config.json"):
        raise ShardsmithError(f"--model {files.name} has no processor. Save the model's own beside it.")
    loaded = files.load("AutoProcessor" if sees else "AutoTokenizer")
    tokenizer = getattr(loaded, "tokenizer", loaded)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ShardsmithError(
            f"--model {files.name} has no tokenizer that tells where in the text its tokens are. Name a chat "
            "model that has a tokenizer.json."
        )
    if tokenizer is not loaded:
        return AnyVision(files, loaded)
    return ChatModel(files, tokenizer.backend_tokenizer, tokenizer.special_tokens_map, loaded.chat_template)


class AnyVision(ChatModel):
    def __init__(self, files: ModelFiles, processor: Any) -> None:
        self._processor, tokenizer = processor, processor.tokenizer
        placeholders = {
            kind: str(token)
            for kind in ("image", "video")
            if (token := getattr(processor, f"{kind}_token", None))
            and hasattr(processor, f"{kind}_processor")
        }
        if not placeholders:
            raise ShardsmithError(
                f"The processor of {files.name} has no token for images. Name a chat model."
            )
        templates = processor.chat_template or tokenizer.chat_template
        super().__init__(
            files, tokenizer.backend_tokenizer, tokenizer.special_tokens_map, templates, placeholders
        )
        self.video_settings = processor.video_processor.to_dict() if "video" in placeholders else {}
        self._visual_ids = [one for one in [*processor.image_token_ids, *processor.video_token_ids] if one]

    def _with_media(self, pieces: list[Piece], shown: Shown) -> Tokens:
        text = "".join(piece.text for piece in pieces)
        try:
            ids = np.array(processor_ids(self._processor, text, shown.columns()), np.int32)
        except ValueError as error:
            raise Reject("unsupported_media", f"the model's processor says: {str(error)[:200]}") from None
        visual = int(np.isin(ids, self._visual_ids).sum())
        return Tokens(ids, _carried_over(self._encode(pieces), ids), visual)


def _carried_over(plain: Tokens, expanded: np.ndarray) -> np.ndarray:
    """Which ids are trained on, once the processor has put media between the answers.

    An answer holds no media, so its ids are unchanged. If they occur again, as where a user has typed them,
    the n-th time before is the n-th time after.
    """
    before, after = ("".join(map(chr, ids.tolist())) for ids in (plain.ids, expanded))
    is_trained = np.zeros(len(expanded), bool)
    edges = np.flatnonzero(np.diff(plain.is_trained, prepend=False, append=False)).tolist()
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        old, new = (_places(before[start:end], text) for text in (before, after))
        if len(old) != len(new):
            raise Reject("template_error", "the model's processor changes the tokens of an answer")
        at = new[old.index(start)]
        is_trained[at : at + end - start] = True
    return is_trained


def _places(part: str, text: str) -> list[int]:
    places = [text.find(part)]
    while places[-1] >= 0:
        places.append(text.find(part, places[-1] + 1))
    return places[:-1]
