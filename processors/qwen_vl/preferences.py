"""A preference row as a prompt and two answers, from its `messages` and what `extra` holds."""

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import Conversation, json_text, note_row

Turns = list[dict[str, Any]]
"""As `Conversation.messages`."""

# The last two are ms-swift's, whose conversation ends with the chosen answer.
REJECTED = ("rejected", "rejected_response", "rejected_messages")


def answer_in(extra: Mapping[str, Any], *names: str) -> Any:
    """A flag or a score of such a name is no answer."""
    answers = map(extra.get, names)
    return next((answer for answer in answers if answer and isinstance(answer, str | dict | list)), None)


def note_if_undesirable(extra: Mapping[str, Any], source: str) -> None:
    """As KTO's corpora mark a bad answer."""
    if extra.get("label", extra.get("kto_tag")) is False:
        note_row("Rows whose label calls their answer undesirable, and that are trained on", source)


def split_preference(messages: Turns, extra: Mapping[str, Any]) -> tuple[Turns, Turns, Turns]:
    """The prompt, the chosen answer and the rejected one. `extra` has its names in lower case."""
    if (given := answer_in(extra, *REJECTED)) is None:
        raise Reject("no_preference", "the row has no rejected answer. Pass a --trainer without dpo")
    if extra.get("rejected_images"):
        raise Reject("unsupported_media", "the rejected answer has images of its own")
    rejected = _turns(given, "rejected")
    is_whole = rejected[0]["role"] != "assistant"
    if given := answer_in(extra, "chosen"):
        chosen = _turns(given, "chosen")
    elif messages[-1]["role"] == "assistant":
        chosen = messages if is_whole else messages[-1:]
    else:
        raise Reject("no_preference", "the row has no chosen answer")
    if is_whole:
        messages, chosen, rejected = _without_shared_turns(messages, chosen, rejected)
    elif [_gist(messages[-1])] == list(map(_gist, chosen)):
        messages = messages[:-1]
    if list(map(_gist, chosen)) == list(map(_gist, rejected)):
        raise Reject("no_preference", "chosen and rejected are the same")
    answers = chosen, rejected
    if any(not answer or answer[0]["role"] != "assistant" for answer in answers):
        raise Reject("no_preference", "chosen and rejected are not two answers to one prompt")
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        raise Reject("no_preference", "the prompt does not end with a turn of the user or of a tool")
    if any(part["type"] != "text" for answer in answers for turn in answer for part in turn["content"]):
        raise Reject("unsupported_media", "chosen or rejected holds media or their tag")
    return messages, chosen, rejected


def _without_shared_turns(messages: Turns, chosen: Turns, rejected: Turns) -> tuple[Turns, Turns, Turns]:
    """The prompt is taken from `messages`, which have the system prompt and the tags of the media."""
    system = messages[: _count_system(messages)]
    own, chosen, rejected = (turns[_count_system(turns) :] for turns in (messages, chosen, rejected))
    together = zip(own, chosen[:-1], rejected[:-1], strict=False)
    shared = len(list(takewhile(lambda turns: len(set(map(_gist, turns))) == 1, together)))
    return system + own[:shared], chosen[shared:], rejected[shared:]


def _count_system(turns: Turns) -> int:
    return next((number for number, turn in enumerate(turns) if turn["role"] != "system"), len(turns))


def _gist(turn: Mapping[str, Any]) -> tuple[str, str, str]:
    return turn["role"], Conversation.text_of(turn), json.dumps(turn.get("tool_calls"))


def _turns(answer: Any, name: str) -> Turns:
    """Of a text, a turn or a list of turns."""
    listed = [{"content": answer}] if isinstance(answer, str) else answer
    listed = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(turn, dict) for turn in listed):
        raise Reject("malformed_row", f"{name} is not a text, a turn or a list of turns")
    stored = []
    for turn in listed:
        role = str(turn.get("from") or turn.get("role") or "assistant")
        content = next((turn[key] for key in ("value", "content", "text") if turn.get(key) is not None), None)
        if content is None and not (turn.get("tool_calls") or turn.get("function_call")):
            raise Reject("malformed_row", f"a turn of {name} has no value or content")
        parts = content if isinstance(content, list) else [] if content is None else [content]
        stored.append({"role": role, "content": "".join(_text(one, name) for one in parts)})
    return Conversation.of({"messages": stored, "extra": json_text({"messages": listed})}).messages


def _text(part: Any, name: str) -> str:
    if not isinstance(part, dict) or "type" not in part:
        return part if isinstance(part, str) else json_text(part)
    if (kind := str(part["type"]).removesuffix("_url")) in ("image", "video", "audio"):
        return f"<{kind}>"
    if kind != "text" or not isinstance(text := part.get("text", part.get("value")), str):
        raise Reject("malformed_row", f"{name} has a part of type {kind[:40]} that holds no plain text")
    return text
