"""What the brackets and quotes of JSON text tell without parsing it, even where it is broken or huge."""

import re
from collections.abc import Collection

import numpy as np

_IS_MARK = bytes(byte in b'"[]{}' for byte in range(256))
_STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_TOKEN = re.compile(r'"((?:[^"\\]++|\\.)*+)(?:"(\s*+:)?|\\?\Z)|[][{}]', re.DOTALL)
_PIECE = 1 << 20


class Brackets:
    """Follows one value through its text, a piece at a time."""

    def __init__(self) -> None:
        self.deepest = self._depth = 0
        self._in_string = self._after_backslash = False

    def end_in(self, piece: str) -> int | None:
        """Where in this piece the value ends, if it does."""
        # One byte for each character, and no escaped quote.
        text = piece.encode("latin-1", errors="replace")
        if self._after_backslash:
            text = b" " + text[1:]
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        self._after_backslash = text.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(text.translate(_IS_MARK), bool))
        if not len(places):
            return None
        marks = np.frombuffer(text, np.uint8)[places]
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
        depths = self._depth + np.cumsum(_STEP[marks] * ~in_string, dtype=np.int64)
        closed = (depths <= 0) & ~in_string
        last = int(closed.argmax()) if closed.any() else len(places) - 1
        self._depth, self._in_string = int(depths[last]), bool(in_string[last])
        self.deepest = max(self.deepest, int(depths[: last + 1].max()))
        return int(places[last]) + 1 if closed[last] else None


def is_deeper(text: str, start: int, end: int, most: int) -> bool:
    """Whether the value between these places has more than `most` levels."""
    if end - start <= most or text.count("[", start, end) + text.count("{", start, end) <= most:
        return False
    brackets = Brackets()
    for at in range(start, end, _PIECE):
        if brackets.end_in(text[at : min(end, at + _PIECE)]) is not None or brackets.deepest > most:
            break
    return brackets.deepest > most


def field_name(name: str) -> str:
    return name.strip().lower()


def path_to(names: Collection[str], text: str, start: int, most_depth: int) -> str | None:
    """The brackets around the first field with one of these names, in the value at `start`.

    `{` says that it is the value's own, and `?` stands for a bracket that cannot be right. The path is empty
    if there is no such field, and None if the text ends first.
    """
    path, is_named = "", False
    for token in _TOKEN.finditer(text, start):
        if token[2] and field_name(token[1]) in names:
            return path
        if token[0] in ("[", "{"):
            path += "?" if path.endswith("{") and not is_named else token[0]
        elif token[1] is None:
            path = path[:-1]
        if not 0 < len(path) <= most_depth:
            return path and "?"
        is_named = bool(token[2])
    return None
