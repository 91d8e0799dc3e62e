"""Whisper's labels for a window: a prompt, and text with or without time tokens."""

from collections.abc import Callable
from typing import Any

from tokenizers import Tokenizer

_SECONDS_PER_TOKEN = 0.02
# The start, language, task and end, and either "no timestamps" or the start of a cue that is cut off.
_OTHER_TOKENS = 5


class WindowLabels:
    def __init__(self, tokenizer: Tokenizer, token: Callable[[str], int], max_labels: int) -> None:
        """`token` gives the id of a special token's name."""
        self._tokenizer, self._max_labels = tokenizer, max_labels
        self.room = max_labels - _OTHER_TOKENS
        """For the cues of a window."""
        self._end, self._untimed, self._previous = map(token, ["endoftext", "notimestamps", "startofprev"])
        self._no_speech = tokenizer.token_to_id("<|nocaptions|>") or token("nospeech")
        # Fine-tunes of some years saved tokenizers without the time tokens, which their models have.
        self._zero = tokenizer.token_to_id("<|0.00|>") or self._untimed + 1

    def count(self, text: str) -> int:
        """With its two time tokens."""
        return len(self._encoded(text).ids) + 2

    def __call__(self, window: Any, prefix: list[int]) -> list[int]:
        if not window.cues:
            return [prefix[0], self._no_speech, self._end]
        labels = [*prefix] if window.is_timed else [*prefix, self._untimed]
        for start, end, text in window.cues:
            words = self._encoded(text).ids
            labels += [self._time(start), *words, self._time(end)] if window.is_timed else words
        if window.next_start is not None:
            labels.append(self._time(window.next_start))
        labels.append(self._end)
        return self._prompt(window.previous_text, self._max_labels - len(labels) - 1) + labels

    def _prompt(self, text: str, room: int) -> list[int]:
        """As much of the text's end as fits: from a word on, or in a script without spaces from a letter."""
        if not text:
            return []
        encoded, most = self._encoded(text), min(room, self._max_labels // 2 - 1)
        ids, words, offsets = encoded.ids, encoded.tokens, encoded.offsets
        tail = range(max(0, len(ids) - most), len(ids))
        # In a token of this kind of vocabulary, Ġ stands for a space.
        starts = [at for at in tail if words[at].startswith("Ġ")]
        starts = starts or [at for at in tail if offsets[at][0] >= offsets[at - 1][1]]
        return [self._previous, *ids[starts[0] :]] if starts else []

    def _encoded(self, text: str) -> Any:
        return self._tokenizer.encode(" " + " ".join(text.split()), add_special_tokens=False)

    def _time(self, seconds: float) -> int:
        return int(self._zero + round(seconds / _SECONDS_PER_TOKEN))
