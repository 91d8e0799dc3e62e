"""When a clip is completely silent. Its transcript would teach a model to make up words."""

import numpy as np

from ..errors import Reject

# One step of 16-bit audio: dither, or what a codec makes of zeros.
_LOUDEST_SILENCE = 2.0**-15
_GLANCED_SAMPLES = 64


def is_silent(samples: np.ndarray) -> bool:
    """Of mono samples at their own rate, since resampling overshoots."""
    # A few samples settle it for nearly every clip, whatever its length.
    glance = samples[:: len(samples) // _GLANCED_SAMPLES + 1]
    return all(
        part.max(initial=0) <= _LOUDEST_SILENCE and part.min(initial=0) >= -_LOUDEST_SILENCE
        for part in (glance, samples)
    )


def only_silence(name: str) -> Reject:
    return Reject("silent_audio", f"{name} has a transcript, but is completely silent")
