"""Finds the assistant's answers in a rendered conversation, and refuses one that the template would mangle.

What a template does with tools, and how it opens an answer, is learnt once, from made-up conversations.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from shardsmith import Reject
from shardsmith.corpus import Conversation

from .template import Run, render, render_in_steps

Message = Mapping[str, Any]
ROLES = frozenset({"system", "user", "assistant", "tool"})

_QUESTION, _ANSWER, _RESULT, _ARGUMENT, _PURPOSE = (f"probe{number}x" for number in range(5))
_CALL_AS_TEXT = "<tool_call>\n{}\n</tool_call>"
_CALLS_AT_END = re.compile(r"(?:\s*<tool_call>\n[^\n]*\n</tool_call>)+\s*\Z")


class Piece(NamedTuple):
    text: str
    is_trained: bool


def _said(role: str, text: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": [{"type": "text", "text": text}], **more}


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str], *, takes_parts: bool) -> None:
        """Raises `Reject` if the template does not render, or if its answers cannot be told from the rest."""
        self.source, self._special_tokens, self._takes_parts = source, special_tokens, takes_parts
        self._headers: list[str] = []
        self._render = render
        chat = [_said("user", _QUESTION), _said("assistant", _ANSWER)] * 2
        answers = [run for run in self._runs(chat, None) if _ANSWER in run.text]
        self._is_marked = any(run.is_marked for run in answers)
        if not self._is_marked and [run.turn for run in answers] != [1, 3]:
            self._render = render_in_steps
        self._learn_headers(chat, None)
        # Some authors mark an answer's words, and not its end.
        self._trains_to_end = False
        self._trains_to_end = not _after_answer(self._pieces(chat, None))
        trained = _trained(pieces := self._pieces(chat, None))
        if trained.count(_ANSWER) != 2 or _QUESTION in trained:
            raise Reject("template_error", "its answers cannot be told from the rest")
        self.has_end_mark = bool(_after_answer(pieces))
        self._learn_tools()

    def pieces(self, conversation: Conversation) -> list[Piece]:
        messages = [self._with_calls(message) for message in conversation.messages]
        if self._trains_results and any(message["role"] == "tool" for message in messages):
            raise Reject("unsupported_turn", "the model's template writes a tool's result into an answer")
        return self._pieces(messages, conversation.tools, conversation.exempt)

    def _learn_headers(self, chat: list[dict[str, Any]], tools: Any) -> None:
        """What opens an answer is written for the model, and is no part of what it learns to write."""
        last = self._runs(chat[:-1], tools, add_generation_prompt=True)[-1]
        prompt = last.text if last.turn is None else ""
        for run in self._runs(chat, tools):
            before, found, _ = run.text.partition(_ANSWER)
            if found:
                # A space belongs to the token after it.
                self._headers.append((commonprefix([before, prompt]) or before).rstrip(" "))  # noqa: RUF071
        self._headers = sorted(set(filter(None, self._headers)), key=len, reverse=True)

    def _learn_tools(self) -> None:
        call = {"name": "find", "arguments": {"what": _ARGUMENT}}
        what = {"type": "object", "properties": {"what": {"type": "string", "description": "What"}}}
        tools = [
            {"type": "function", "function": {"name": "find", "description": _PURPOSE, "parameters": what}}
        ]
        chat = [
            _said("user", _QUESTION),
            _said("assistant", "", tool_calls=[{"type": "function", "id": "call00001", "function": call}]),
            _said("tool", _RESULT, name="find", tool_call_id="call00001"),
            _said("assistant", _ANSWER),
        ]
        pieces: list[Piece] = []
        with suppress(Reject):
            self._learn_headers(chat, tools)
            pieces = self._pieces(chat, tools)
        trained = _trained(pieces)
        self.takes_tools = any(_PURPOSE in piece.text for piece in pieces)
        self._takes_calls, self._trains_results = _ARGUMENT in trained, _RESULT in trained
        self._has_own_spelling = self._takes_calls and _call_as_text(call) not in trained

    def _with_calls(self, message: Message) -> Message:
        """Tool calls as the template takes them. One that knows none would drop them, so it gets text."""
        if calls := message.get("tool_calls"):
            if self._takes_calls:
                return message
            lines = [Conversation.text_of(message), *(_call_as_text(call["function"]) for call in calls)]
            return _said(message["role"], "\n".join(filter(None, lines)))
        # The builder spells a typed tool call as Qwen does.
        if self._has_own_spelling and message["role"] == "assistant":
            text, found, rest = Conversation.text_of(message).partition("<tool_call>")
            if _CALLS_AT_END.match(found + rest):
                calls = "[" + ",".join(re.findall("<tool_call>\n(.*)", found + rest)) + "]"
                (called,) = Conversation.of({"messages": [{"role": "tool_call", "content": calls}]}).messages
                return {**message, **called, **_said("assistant", text.rstrip())}
        return message

    def _pieces(self, messages: Sequence[Message], tools: Any, exempt: Collection[int] = ()) -> list[Piece]:
        runs = self._runs(messages, tools)
        _check_complete(messages, runs)
        pieces, opened = [], set()
        for text, turn, is_marked in runs:
            if self._is_marked:
                pieces.append(Piece(text, (is_marked or turn in opened) and turn not in exempt))
                if is_marked and self._trains_to_end and turn is not None:
                    opened.add(turn)
            elif turn is None or messages[turn]["role"] != "assistant" or turn in exempt:
                pieces.append(Piece(text, False))
            else:
                start = (
                    0 if turn in opened else self._end_of_header(text, Conversation.text_of(messages[turn]))
                )
                pieces += [Piece(text[:start], False), Piece(text[start:], True)]
                opened.add(turn)
        return pieces

    def _end_of_header(self, text: str, answer: str) -> int:
        """A default system prompt may come before it. One that is typed in the answer does not count."""
        found = [
            (text.index(header), -len(header))
            for header in self._headers
            if text.startswith(header) or text.count(header) > answer.count(header)
        ]
        start, length = min(found, default=(0, 0))
        return start - length

    def _runs(
        self, messages: Sequence[Message], tools: Any, add_generation_prompt: bool = False
    ) -> list[Run]:
        if not self._takes_parts:
            messages = [{**message, "content": Conversation.text_of(message)} for message in messages]
        given = {"tools": tools, "documents": None, "add_generation_prompt": add_generation_prompt}
        try:
            return self._render(self.source, messages, **self._special_tokens, **given) or [
                Run("", None, False)
            ]
        except MemoryError:
            raise
        except Exception as error:
            raise Reject("template_error", f"the model's template says: {str(error)[:200]}") from None


def _trained(pieces: list[Piece]) -> str:
    return "".join(piece.text for piece in pieces if piece.is_trained)


def _after_answer(pieces: list[Piece]) -> str:
    return _trained(pieces).rpartition(_ANSWER)[2].strip()


def _call_as_text(function: Mapping[str, Any]) -> str:
    return _CALL_AS_TEXT.format(json.dumps(function, ensure_ascii=False))


def _check_complete(messages: Sequence[Message], runs: list[Run]) -> None:
    """Templates pass over a role that they do not know, or a second system prompt, without a word."""
    written = {run.turn for run in runs}
    if not (unplaced := [number for number in range(len(messages)) if number not in written]):
        return
    whole = "".join(run.text for run in runs)
    for number in unplaced:
        texts = [part.get("text", "").strip() for part in messages[number]["content"]]
        if not all(text in whole or json.dumps(text, ensure_ascii=False)[1:-1] in whole for text in texts):
            role = messages[number]["role"][:40]
            raise Reject("unsupported_turn", f"the model's template leaves out turn {number + 1}, of {role}")
