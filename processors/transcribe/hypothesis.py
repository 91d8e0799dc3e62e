"""What the model heard in a clip, and the signs that it made that up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

STOCK_PHRASES = ("Thank you.", "Thank you for watching.", "Thanks for watching.")
"""What Whisper writes for room tone or music, having learnt it from the ends of videos."""
# People repeat themselves too, but not this often and for this long.
_LOOP_REPEATS, _LOOP_TOKENS = 4, 48
# Whisper's own threshold. Whisper also wants a low avg_logprob, but is often sure of the "you" in silence.
_NO_SPEECH_PROB = 0.6
# About twice the pace of quick speech. Even the shortest clip has room for one word.
_CHARACTERS_PER_SECOND, _SPARE_CHARACTERS = 40, 10
_FRAME_SECONDS, _FEWEST_FRAMES = 0.05, 5
# As a ratio of powers: 3 dB. Speech in noise as loud as itself still varies by three times as many.
_STEADY = 2


@dataclass(frozen=True)
class Hypothesis:
    text: str
    language: str
    avg_logprob: float
    no_speech_prob: float
    is_finished: bool
    """If not, it was stopped in a loop or at the model's last position."""

    @property
    def says_no_speech(self) -> bool:
        return self.no_speech_prob > _NO_SPEECH_PROB

    def why_no_speech(self, samples: np.ndarray, rate: int) -> str | None:
        if self.says_no_speech:
            return f"the model gives that a probability of {self.no_speech_prob:.2f}"
        # Some checkpoints have forgotten the token for no speech.
        if _is_steady(samples, rate):
            return "its level never changes"
        return None

    def why_runaway(self, seconds: float) -> str | None:
        if not self.is_finished:
            return "repeats itself or does not end"
        if len(self.text) > _CHARACTERS_PER_SECOND * seconds + _SPARE_CHARACTERS:
            return f"is more than can be said in {seconds:.2f} s"
        return None


def ends_in_loop(tokens: Sequence[int]) -> bool:
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        length = max(_LOOP_TOKENS, period * _LOOP_REPEATS)
        if length <= len(tokens) and tokens[-length:-period] == tokens[period - length :]:
            return True
    return False


def _is_steady(samples: np.ndarray, rate: int) -> bool:
    """Silence, hiss, hum or a tone."""
    width = round(rate * _FRAME_SECONDS)
    if (count := len(samples) // width) < _FEWEST_FRAMES:
        return not samples.any()
    powers = samples[: count * width].reshape(count, width).var(axis=1)
    return bool(powers.max() <= _STEADY * powers.min())
