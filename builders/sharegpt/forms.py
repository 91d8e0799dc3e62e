"""The forms in which a row holds its conversation, each brought to one list of turns."""

from itertools import chain, cycle
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import guess

from .fields import Fields, as_text, keyword
from .preferences import CHOSEN, REJECTED, prompt_in_answers

TURN_LISTS = ("conversations", "messages", "conversation")
QUESTIONS, ANSWERS = ("query", "instruction"), ("response", "output")
SYSTEM_FIELDS = ("system", "system_prompt")
# What else a preference row calls its question. In other rows these names mean too many things.
PROMPTS = ("prompt", "question")


def _members(first: tuple[str, ...], second: tuple[str, ...]) -> str:
    """A pattern of the text of two members with few others between them."""
    string = r'"(?:[^"\\]++|\\.)*+"'
    return rf'(?i:{"|".join(first)})"\s*:(?:[^"]*+{string}){{0,40}}?[^"]*+"(?i:{"|".join(second)})"\s*:'


# These are searched for in the head of a file.
HAS_TURNS = r'"(?i: *(conversations?|messages) *)"\s*:\s*\['
HAS_QUESTION = f'"(?:{_members(QUESTIONS, ANSWERS)}|{_members(ANSWERS, QUESTIONS)})'
# Neither counts, nor the names of columns as LLaMA-Factory's dataset_info.json has them.
HAS_PREFERENCE = (
    r'"(?=\w+"\s*+:\s*+[\["{](?!(?:chosen|rejected)"))'
    f"(?:{_members((CHOSEN,), (REJECTED,))}|{_members((REJECTED,), (CHOSEN,))})"
)
HAS_ANY_FORM = f"{HAS_TURNS}|{HAS_QUESTION}"


def turns_in(row: Fields, listed: Any) -> list[Any]:
    """`listed` is what the row has under one of `TURN_LISTS`, if anything."""
    if listed is None:
        is_preference = row.peek(*ANSWERS) is None and None not in (row.peek(CHOSEN), row.peek(REJECTED))
        return with_system(turns_of_prompt(row) if is_preference else turns_of_question(row), row)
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
    turns = after_history(asked, row)
    guess(
        "Rows without a list of turns are read as a user's query or instruction, with any input on the next "
        "line, and the assistant's response or output."
    )
    return [*turns, {"role": "assistant", "content": answer}]


def turns_of_prompt(row: Fields) -> list[Any]:
    """Of a preference row. Its answers stay in the row."""
    guess(
        "The prompt of a row with chosen and rejected is read as its conversation, and those two are kept in "
        "extra. Pass --trainer trl-dpo or llama-factory-dpo to train on them."
    )
    if shared := prompt_in_answers(row, has_prompt=row.peek(*PROMPTS, *QUESTIONS, "input") is not None):
        return shared
    prompt = row.take(*QUESTIONS, *PROMPTS, skip_empty=True)
    if isinstance(prompt, list):
        return prompt
    if (asked := [prompt, row.take("input", skip_empty=True)]) == [None, None]:
        raise Reject("no_conversation", "the row has no prompt, and chosen and rejected begin with none")
    return after_history(asked, row)


def after_history(asked: list[Any], row: Fields) -> list[dict[str, Any]]:
    """The turns of any `history`, and a user's with a line for each of `asked`."""
    history = row.take("history", skip_empty=True) or []
    if not isinstance(history, list) or not all(type(pair) is list and len(pair) == 2 for pair in history):
        raise Reject("malformed_row", "the history is not a list of pairs of a query and a response")
    texts = [*chain(*history), "\n".join(as_text(text) for text in asked if text is not None)]
    return [{"role": role, "content": text} for role, text in zip(cycle(["user", "assistant"]), texts)]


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
