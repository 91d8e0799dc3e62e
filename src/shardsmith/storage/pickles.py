"""Loads a pickle of NumPy arrays and plain containers. Whatever else it names is refused, never run."""

import pickle
import pickletools
import re
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import IO, Any

import numpy as np

from ..errors import Reject
from ..limits import current_limits

# No records: NumPy could take their bytes for pointers. Objects are never made from bytes.
_PLAIN_DTYPE = re.compile(r"[biufcSU]\d+|O[48]")
# The bytes of each opcode's argument. A negative number says how to find its end.
_ARGUMENTS = {opcode.code.encode("latin-1"): opcode.arg.n for opcode in pickletools.opcodes if opcode.arg}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
# The opcodes that start with a length or an index, and its width.
_SIZED = {code: _LENGTH_BYTES[size] for code, size in _ARGUMENTS.items() if size in _LENGTH_BYTES}
_SIZED |= {pickle.LONG_BINPUT: 4, pickle.FRAME: 8}


def parse_pickle(content: bytes, name: str) -> Any:
    try:
        _check_sizes(content, name)
        return load_plain(BytesIO(content), objects=True)
    except ValueError as error:
        raise Reject("bad_pickle", f"{name}: {error}") from None


def _check_sizes(content: bytes, name: str) -> None:
    """The unpickler takes the memory that a length or an index asks for, before it looks for the data."""
    at, room = 0, (limits := current_limits()).max_record_values
    while at < len(content) and (code := content[at : at + 1]) != pickle.STOP:
        # An opcode makes one value at most, which can take a hundred times its byte.
        if (room := room - 1) < 0:
            raise limits.exceeded("max_record_values", name)
        at += 1
        start = at
        if code in _SIZED:
            at += _SIZED[code]
            number = int.from_bytes(content[start:at], "little")
            if number > len(content):
                raise ValueError("the pickle is cut or damaged")
            at += 0 if code in (pickle.LONG_BINPUT, pickle.FRAME) else number
        elif (size := _ARGUMENTS.get(code, 0)) != pickletools.UP_TO_NEWLINE:
            at += size
        else:
            for _ in range(2 if code in (pickle.GLOBAL, pickle.INST) else 1):
                at = content.find(b"\n", at) + 1 or len(content)
            if code == pickle.PUT and int(content[start:at]) > len(content):
                raise ValueError("the pickle is damaged")


def load_plain(
    file: IO[bytes], convert: Callable[[np.ndarray], Any] = lambda array: array, *, objects: bool = False
) -> Any:
    """The pickled value, with each array passed through `convert` as it is read. Raises ValueError.

    With `objects`, an array may hold plain values and containers too. Such an array is not converted.
    """
    try:
        return _unwrapped(_Unpickler(file, partial(_Array, convert, objects)).load(), {})
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(f"the pickle cannot be loaded: {error}") from None


# A pickle can call what it finds with any arguments, and set any state on the result. So it finds stand-ins,
# which hand NumPy nothing but a checked dtype, a shape and bytes.


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not _PLAIN_DTYPE.fullmatch(code):
            raise ValueError(f"it holds values of type {code!r}")
        self.dtype = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    value: Any
    objects_shape: tuple[int, ...] | None = None

    def __init__(self, convert: Callable[[np.ndarray], Any], may_hold_objects: bool) -> None:
        self._convert, self._may_hold_objects = convert, may_hold_objects

    def fill(self, content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> "_Array":
        self.value = self._convert(np.frombuffer(content, dtype.dtype).reshape(shape, order=order))
        return self

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        if self._may_hold_objects and dtype.dtype.hasobject and isinstance(content, list):
            self.value, self.objects_shape = content, shape
        else:
            self.fill(content, dtype, shape, "F" if is_fortran else "C")


class _Maker:
    """A function whose attributes a pickle cannot set."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def __call__(self, *arguments: Any) -> Any:
        return self._make(*arguments)

    def __setstate__(self, state: object) -> None:
        raise ValueError("it changes a function")


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], array: Callable[[], _Array]) -> None:
        super().__init__(file)
        self._makers: dict[str, Callable[..., Any]] = {
            # A pickle spells as calls the plain values that its protocol has no code for.
            "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
            "__builtin__.bytes": lambda: b"",
            "__builtin__.set": set,
            "builtins.set": set,
            "collections.OrderedDict": dict,
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _refuse_call,
            "numpy.core.multiarray._reconstruct": lambda *_: array(),
            "numpy.core.multiarray.scalar": lambda dtype, content: np.frombuffer(content, dtype.dtype)[0],
            "numpy.core.numeric._frombuffer": lambda *arguments: array().fill(*arguments),
        }

    def find_class(self, module: str, name: str) -> _Maker:
        # NumPy 2 renamed `core`.
        if make := self._makers.get(f"{module.replace('._core', '.core')}.{name}"):
            return _Maker(make)
        raise ValueError(f"it names {module}.{name}, and only NumPy arrays and plain containers are loaded")


def _refuse_call(*_: object) -> None:
    raise ValueError("it calls numpy.ndarray")


def _unwrapped(value: Any, done: dict[int, Any]) -> Any:
    """`done` keeps the work linear where containers are shared."""
    if isinstance(value, _Array):
        if value.objects_shape is None:
            return value.value
        if id(value) not in done:
            done[id(value)] = np.fromiter(_unwrapped(value.value, done), object).reshape(value.objects_shape)
        return done[id(value)]
    if isinstance(value, _Dtype | _Maker):
        raise ValueError("it holds a type, not a value")
    if not isinstance(value, list | tuple | set | frozenset | dict):
        return value
    if id(value) not in done:
        if isinstance(value, dict):
            done[id(value)] = {_unwrapped(key, done): _unwrapped(item, done) for key, item in value.items()}
        else:
            done[id(value)] = type(value)(_unwrapped(item, done) for item in value)
    return done[id(value)]
