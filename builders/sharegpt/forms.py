"""The forms in which a row holds its conversation, each brought to one list of turns."""

from typing import Any

from shardsmith import Reject
from shardsmith.corpus import guess

from .fields import Fields, as_text, keyword

TURN_LISTS = ("conversations", "messages", "conversation")
QUESTIONS, ANSWERS = ("query", "instruction"), ("response", "output")
SYSTEM_FIELDS = ("system", "system_prompt")


def _members(first: tuple[str, ...], second: tuple[str, ...]) -> str:
    """A pattern of the text of two members with few others between them."""
    string = r'"(?:[^"\\]++|\\.)*+"'
    return rf'(?i:{"|".join(first)})"\s*:(?:[^"]*+{string}){{0,40}}?[^"]*+"(?i:{"|".join(second)})"\s*:'


# These are searched for in the head of a file.
HAS_TURNS = r'"(?i: *(conversations?|messages) *)"\s*:\s*\['
HAS_QUESTION = f'"(?:{_members(QUESTIONS, ANSWERS)}|{_members(ANSWERS, QUESTIONS)})'
HAS_ANY_FORM = f"{HAS_TURNS}|{HAS_QUESTION}"


def turns_in(row: Fields, listed: Any) -> list[Any]:
    """`listed` is what the row has under one of `TURN_LISTS`, if anything."""
    if listed is None:
        return with_system(turns_of_question(row), row)
    if not isinstance(listed, list):
        raise Reject("malformed_row", "the conversation is not a list of turns")
    return with_system([turn for item in listed for turn in turns_of_pair(item)], row)


def turns_of_question(row: Fields) -> list[dict[str, Any]]:
    """Any `history`, then ms-swift's `query` and `response`, or Alpaca's `instruction` and `output`."""
    if not row.has_any(QUESTIONS):
        raise Reject("no_conversation", "the row has no conversations or messages")
    asked = [row.take(*QUESTIONS, skip_empty=True), row.take("input", skip_empty=True)]
    if asked == [None, None] or (answer := row.take(*ANSWERS, skip_empty=True)) is None:
        raise Reject("no_conversation", "the row has no query or instruction, or no response or output")
    history = row.take("history", skip_empty=True) or []
    if not isinstance(history, list) or not all(type(pair) is list and len(pair) == 2 for pair in history):
        raise Reject("malformed_row", "the history is not a list of pairs of a query and a response")
    guess(
        "Rows without a list of turns are read as a user's query or instruction, with any input on the next "
        "line, and the assistant's response or output."
    )
    pairs = [*history, ["\n".join(as_text(text) for text in asked if text is not None), answer]]
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for pair in pairs for role, text in zip(roles, pair, strict=True)]


def turns_of_pair(item: Any) -> list[Any]:
    """Two of ms-swift's `{"human": ..., "assistant": ...}`. Any other item is one turn."""
    if not isinstance(item, dict) or "from" in item or "role" in item:
        return [item]
    if (rest := Fields(item, "a turn")).has_any(["from", "role"]):
        return [item]
    texts = {
        # XTuner writes a pair as input and output, and the system prompt in the first.
        "system": rest.take("system", skip_empty=True),
        "user": rest.take("human", "user", "input"),
        "tool": rest.take("tool"),
        "assistant": rest.take("assistant", "gpt", "bot", "output"),
    }
    turns = [{"role": role, "content": text} for role, text in texts.items() if text is not None]
    # Beside another field, `user` alone may be the name of who speaks.
    if len(turns) < (2 if rest.values else 1):
        return [item]
    guess("An item of a conversation that holds a question and its answer is read as two turns.")
    return [*turns[:-1], rest.values | turns[-1]]


def with_system(turns: list[Any], row: Fields) -> list[Any]:
    """With the row's `system` in front, unless they have their own. The field stays in the row."""
    if (system := row.peek(*SYSTEM_FIELDS)) is None:
        return turns
    first = Fields(turns[0], "turn 1")
    if keyword(str(first.take("from", "role"))) != "system":
        return [{"role": "system", "content": system}, *turns]
    if first.take("value", "content", "text") != system:
        guess("Where a row has a system turn and another system field, the field is kept only in extra.")
    return turns
