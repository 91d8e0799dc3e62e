"""Finds the prompt of a preference row whose `chosen` and `rejected` both begin with it."""

import re
from itertools import takewhile
from os.path import commonprefix
from typing import Any

from shardsmith.corpus import guess

from .fields import Fields, keyword
from .tags import MEDIA_FIELDS

CHOSEN, REJECTED = "chosen", "rejected"
# As in Anthropic's HH-RLHF.
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_FIRST_ROLES = ("system", "developer", "user", "human")
_NO_PROMPTS = MEDIA_FIELDS | {CHOSEN, REJECTED, "system"}


def prompt_in_answers(row: Fields, *, has_prompt: bool) -> list[Any]:
    """Its turns, if there are any. Answers that are text lose it, since nothing else marks its end."""
    answers = [row.peek(CHOSEN), row.peek(REJECTED)]
    if all(isinstance(answer, list) for answer in answers):
        return _shared_turns(*answers)
    if has_prompt or not all(isinstance(answer, str) for answer in answers):
        return []
    transcripts = list(map(_turns_of_transcript, answers))
    rests: list[Any]
    if prompt := _shared_turns(*transcripts):
        rests = [turns[len(prompt) :] for turns in transcripts]
    elif not any(transcripts) and not _has_other_text(row) and (start := _shared_words(*answers)):
        guess("Where a row has no prompt, the words that chosen and rejected begin with are the user's turn.")
        prompt = [{"role": "user", "content": start}]
        rests = [answer[len(start) :].lstrip() for answer in answers]
    else:
        return []
    row.take(CHOSEN), row.take(REJECTED)
    row.values[CHOSEN], row.values[REJECTED] = rests
    return prompt


def _shared_turns(chosen: list[Any], rejected: list[Any]) -> list[Any]:
    if not chosen or _role(chosen[0]) not in _FIRST_ROLES:
        return []
    pairs = zip(chosen[:-1], rejected[:-1], strict=False)
    return [turn for turn, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _role(turn: Any) -> str:
    return keyword(str(Fields(turn, "a turn of chosen").take("from", "role")))


def _turns_of_transcript(text: str) -> list[dict[str, str]]:
    before, *pieces = _SPEAKER.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return [] if before else [{"role": role.lower(), "content": said} for role, said in turns]


def _has_other_text(row: Fields) -> bool:
    """It may be the prompt, under a name that is not known. Two answers often begin alike."""
    return any(
        isinstance(value, str) and keyword(name) not in _NO_PROMPTS for name, value in row.values.items()
    )


def _shared_words(chosen: str, rejected: str) -> str:
    found = re.match(r"(?s).*\S(?=\s)", commonprefix([chosen, rejected]))  # noqa: RUF071
    return found[0] if found else ""
