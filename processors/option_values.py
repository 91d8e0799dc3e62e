"""Parsers for the numbers that the processors' options take."""

import math
from collections.abc import Callable
from typing import Any


def whole_number(least: int, most: float = math.inf) -> Callable[[Any], int]:
    wanted = f"{least} or more" if most == math.inf else f"from {least} to {most}"

    def parse(value: Any) -> int:
        if not str(value).isdecimal() or not least <= int(value) <= most:
            raise ValueError(f"it takes a whole number, {wanted}")
        return int(value)

    return parse


def zero_or_more(value: Any) -> float:
    if not 0 <= (number := float(value)) < math.inf:
        raise ValueError("it takes a number, 0 or more")
    return number


def above_zero(value: Any) -> float:
    if not 0 < (number := float(value)) < math.inf:
        raise ValueError("it takes a number above 0")
    return number
