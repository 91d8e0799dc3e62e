"""Turns as they are stored for TRL and for LLaMA-Factory."""

import json
import re
from itertools import cycle
from typing import Any

from datasets import Json

from shardsmith import Reject
from shardsmith.corpus import Conversation

from .preferences import Turns

_as_datasets_reads = Json().decode_example
_STRING_OR_FRACTION = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?\d+\.\d++)(?!e)')
_MOST_DECIMALS = 15
# How LLaMA-Factory itself joins the results of parallel calls.
_BETWEEN_RESULTS = "\n</tool_response>\n<tool_response>\n"
_SIDES = (("user", "observation"), ("assistant", "function_call"))


def as_json(turn: dict[str, Any]) -> str:
    """For a `Json` column."""
    text = json.dumps(turn, ensure_ascii=False)
    if turn.keys() == {"role", "content"}:
        return text
    try:
        if _as_datasets_reads(text) != turn:
            return _STRING_OR_FRACTION.sub(lambda found: _padded(found[1]) if found[1] else found[0], text)
    except ValueError as error:
        raise Reject("malformed_row", f"datasets could not read a tool call back ({error})") from None
    return text


def _padded(fraction: str) -> str:
    """`datasets` reads 0.3 as 0.30000000000000004, which a model would learn to write. It gets 0.30 right."""
    spellings = (fraction + "0" * zeros for zeros in range(_MOST_DECIMALS))
    return next((one for one in spellings if _as_datasets_reads(one) == float(fraction)), fraction)


def alternating(turns: Turns) -> list[dict[str, str]]:
    """With LLaMA-Factory's roles, in the only order that it does not skip."""
    joined = [_as_text(turn) for turn in _with_results_joined(turns)]
    roles = [turn["role"] for turn in joined[joined[0]["role"] == "system" :]]
    for before, role, side in zip(["the start", *roles], roles, cycle(_SIDES)):
        if role not in side:
            raise Reject("turn_order", f"LLaMA-Factory skips a row in which {role} follows {before}")
    if len(roles) % 2:
        raise Reject("turn_order", f"LLaMA-Factory skips a row that ends with {roles[-1]}")
    return joined


def _with_results_joined(turns: Turns) -> Turns:
    """The results of parallel calls are one turn there."""
    joined: Turns = []
    for turn in turns:
        text, calls = Conversation.text_of(turn, "<{}>"), turn.get("tool_calls", [])
        if thought := turn.get("reasoning_content"):
            text = f"<think>\n{thought}\n</think>\n\n{text}"
        if joined and joined[-1]["role"] == turn["role"] == "tool":
            joined[-1]["text"] += _BETWEEN_RESULTS + text
        else:
            joined.append({"role": turn["role"], "text": text, "calls": list(calls)})
    return joined


def _as_text(turn: dict[str, Any]) -> dict[str, str]:
    role, text = "observation" if turn["role"] == "tool" else turn["role"], turn["text"]
    if not turn["calls"]:
        return {"role": role, "content": text}
    if "<tool_call>" in text:
        raise Reject(
            "unsupported_turn", "LLaMA-Factory would read a <tool_call> in the text as the turn's call"
        )
    # It searches the text for tags before it parses it.
    calls = json.dumps([call["function"] for call in turn["calls"]], ensure_ascii=False).replace(
        "<", r"\u003c"
    )
    if text and not text.endswith("\n"):
        text += "\n"
    return {"role": "function_call", "content": f"{text}<tool_call>{calls}</tool_call>" if text else calls}
