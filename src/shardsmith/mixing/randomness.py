"""Seeds a user's function from a position, so that augmentation is the same wherever and whenever it runs."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def takes_rng(function: Callable[..., Any]) -> bool:
    # A torch module hides its parameters behind `__call__(*args, **kwargs)`.
    try:
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return False


def seed_globals(seed: int) -> None:
    """The generators that transforms such as torchvision's draw from. `seed` has 64 bits."""
    random.seed(seed)
    np.random.seed(seed >> 32)
    if torch := sys.modules.get("torch"):
        # `torch.manual_seed` would also reseed the GPUs, and so the model's dropout.
        torch.default_generator.manual_seed(seed)


@contextmanager
def globals_restored() -> Iterator[None]:
    """Without workers, those generators are the training loop's too."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(legacy=False)
    torch_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(torch_state)
