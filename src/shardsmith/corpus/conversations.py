"""A stored conversation in the form that chat templates and TRL take: typed parts, tools and tool calls."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import Reject

_TAG = re.compile("<(image|video|audio)>")
# The other names of ShareGPT, LLaMA-Factory, ms-swift, OpenAI and Gemini. A call is the assistant's.
_CALL = "function_call"
_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function", "tool_response", "function_response"], "tool"),
    **dict.fromkeys([_CALL, "tool_call"], _CALL),
}
# What chat templates read of a turn, besides its role, content and calls.
_TURN_FIELDS = ("name", "tool_call_id", "reasoning_content")
# Where one of these is 0 or false, an answer is to be read and not learnt.
_WEIGHTS = ("loss", "weight", "loss_weight", "loss_scale", "train")


@dataclass(frozen=True)
class Conversation:
    messages: list[dict[str, Any]]
    """Each has a `role`, a list of typed parts as `content`, and perhaps `tool_calls`."""
    tools: list[dict[str, Any]] | None = None
    exempt: frozenset[int] = frozenset()
    """The positions of the answers that the row keeps out of the loss."""
    ends: tuple[int, ...] = ()
    """For each message, how many stored turns there are up to its end."""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Conversation":
        """Of a row's `messages` and `extra`. Calls in turns of their own join the answer before them."""
        extra = cls.extra_of(row)
        messages: list[dict[str, Any]] = []
        exempt, ends = set(), {}
        turns = zip(row["messages"], cls.details_in(extra, len(row["messages"])), strict=True)
        for count, (stored, details) in enumerate(turns, 1):
            message = _message(stored, details)
            # Apart, they would teach the model to stop before each call.
            if not message["content"] and messages and messages[-1]["role"] == message["role"]:
                messages[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
            else:
                messages.append(message)
            ends[last := len(messages) - 1] = count
            if details and message["role"] == "assistant" and 0 in map(details.get, _WEIGHTS):
                exempt.add(last)
        tools = _objects(extra.get("tools") or extra.get("functions"), "the list of tools")
        return cls(messages, list(map(_as_function, tools)) or None, frozenset(exempt), tuple(ends.values()))

    @staticmethod
    def extra_of(row: Mapping[str, Any]) -> dict[str, Any]:
        """With its names in lower case. A user's builder may have any text there, or none."""
        if not isinstance(text := row.get("extra"), str) or not text.startswith('{"'):
            return {}
        return {name.strip().lower(): value for name, value in json.loads(text).items()}

    @staticmethod
    def text_of(message: Mapping[str, Any], tag: str = "") -> str:
        """`tag`, such as `<{}>`, stands for each part that is no text."""
        return "".join([part.get("text", tag.format(part["type"])) for part in message["content"]])

    @staticmethod
    def details_in(extra: Mapping[str, Any], turns: int) -> list[dict[str, Any]]:
        """What else each turn held, which the sharegpt builder keeps in `extra`."""
        for found in map(extra.get, ("conversations", "messages")):
            if type(found) is list and len(found) == turns and all(type(one) is dict for one in found):
                return found
        return [{}] * turns


def _message(stored: Mapping[str, str], details: Mapping[str, Any]) -> dict[str, Any]:
    role, text = _ROLES.get(stored["role"].strip().lower(), stored["role"]), stored["content"]
    calls = details.get("tool_calls") or details.get(_CALL)
    if role == _CALL:
        role, text, calls = "assistant", "", text
    message: dict[str, Any] = {"role": role, "content": _parts(text)}
    if calls := _objects(calls, "a tool call"):
        message["tool_calls"] = [_as_call(call) for call in calls]
        if not text:
            # Templates put a line break between any content and the calls.
            message["content"] = []
    return message | {name: details[name] for name in _TURN_FIELDS if details.get(name)}


def _parts(text: str) -> list[dict[str, str]]:
    """At least one, since templates look at the first."""
    parts = [
        {"type": piece} if number % 2 else {"type": "text", "text": piece}
        for number, piece in enumerate(_TAG.split(text))
        if piece
    ]
    return parts or [{"type": "text", "text": ""}]


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    """Corpora write one object or a list, as JSON or as its text."""
    value = _parsed(value, what) or []
    objects = [_parsed(item, what) for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, dict) for item in objects):
        raise Reject("malformed_row", f"{what} is not a JSON object or a list of them")
    return objects


def _parsed(value: Any, what: str) -> Any:
    try:
        return json.loads(value.strip() or "null", strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise Reject("malformed_row", f"{what} is not JSON ({error})") from None


def _as_function(item: dict[str, Any]) -> dict[str, Any]:
    """In OpenAI's wrapping, which templates expect."""
    return item if "function" in item or "name" not in item else {"type": "function", "function": item}


def _as_call(call: dict[str, Any]) -> dict[str, Any]:
    function = (call := _as_function(call)).get("function")
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise Reject("malformed_row", "a tool call has no name")
    # OpenAI writes the arguments as text, and templates want an object.
    given = function.get("arguments", function.get("parameters"))
    arguments = _parsed(given, f"the arguments of {function['name'][:80]}") or {}
    return {"type": "function", **call, "function": {"name": function["name"], "arguments": arguments}}
