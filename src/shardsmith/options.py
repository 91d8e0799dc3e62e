"""An option is declared once, and becomes a flag, a keyword and part of the fingerprint."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, overload

from .errors import UsageError, suggest

T = TypeVar("T")


@dataclass(eq=False)
class Option(Generic[T]):
    """A class attribute of a builder or processor. On an instance it reads as the user's value.

    `parse` turns a flag's text or a keyword's value into the option's value, and raises ValueError for a
    bad one. It defaults to the type of `default`. An option with `multiple` can be repeated, and is a tuple.
    """

    default: T
    help: str
    _: KW_ONLY
    parse: Callable[[Any], Any] | None = None
    choices: Sequence[str] = ()
    multiple: bool = False
    metavar: str | None = None

    def __post_init__(self) -> None:
        self.choices = tuple(self.choices)
        self.is_flag = isinstance(self.default, bool)
        self.name = self.module = self.opposite_flag = ""
        self._parse = self.parse or _PARSERS.get(type(self.default), str)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.module = name, owner.__module__
        if self.default is True:
            self.opposite_flag = flag(f"no_{name}")

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Self | T:
        return self if instance is None else self.default

    def convert(self, given: Any) -> Any:
        if given is None:
            return self.default
        if self.multiple:
            return tuple(map(self._convert_one, given if isinstance(given, list | tuple) else [given]))
        return self._convert_one(given)

    def _convert_one(self, given: Any) -> Any:
        try:
            value = self._parse(given)
        except (TypeError, ValueError) as error:
            # Storage options may hold a secret.
            shown = "that" if self.metavar == "JSON" else repr(given)
            raise UsageError(f"{flag(self.name)} cannot be {shown}: {error}.") from None
        if self.choices and value not in self.choices:
            raise UsageError(f"{flag(self.name)} cannot be {given!r}. {suggest(str(value), self.choices)}")
        return value

    @staticmethod
    def whole_number(least: int = 1, most: float = math.inf) -> Callable[[Any], int]:
        """This and the next four are for `parse`."""
        wanted = f"{least} or more" if most == math.inf else f"from {least} to {most}"

        def parse(value: Any) -> int:
            if not str(value).isdecimal() or not least <= int(value) <= most:
                raise ValueError(f"it takes a whole number, {wanted}")
            return int(value)

        return parse

    @staticmethod
    def zero_or_more(value: Any) -> float:
        if not 0 <= (number := float(value)) < math.inf:
            raise ValueError("it takes a number, 0 or more")
        return number

    @staticmethod
    def above_zero(value: Any) -> float:
        if not 0 < (number := float(value)) < math.inf:
            raise ValueError("it takes a number above 0")
        return number

    @staticmethod
    def share(value: Any) -> float:
        text = str(value).strip()
        if not 0 <= (number := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            raise ValueError("it takes a share from 0 to 1, or from 0% to 100%")
        return number

    @staticmethod
    def existing_file(value: Any) -> Path:
        if not (path := Path(value).expanduser().absolute()).is_file():
            raise ValueError("there is no such file")
        return path


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def declared(owner: type) -> dict[str, Option[Any]]:
    """The options of a class, those of its bases first."""
    members = {name: member for base in reversed(owner.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, Option)}


def assign(target: object, given: Mapping[str, Any]) -> None:
    """Set those of `given` that `target` declares."""
    for name, option in declared(type(target)).items():
        if name in given:
            setattr(target, name, option.convert(given[name]))


def refuse_given(target: object, names: Iterable[str], needs: str) -> None:
    """For those options of `target` that mean nothing without the flag `needs`, where that is not given."""
    for name in names:
        if (value := getattr(target, name)) != (option := getattr(type(target), name)).default:
            given = option.opposite_flag if value is False else flag(name)
            raise UsageError(f"{given} applies only with {needs}.")


def describe(target: object) -> dict[str, Any]:
    """The values of `target`'s options, fit to publish: JSON, and a local path by its last name alone."""
    return {name: _publishable(getattr(target, name)) for name in declared(type(target))}


@contextmanager
def using(variable: ContextVar[T], value: T) -> Iterator[T]:
    """For what a build sets once, and code at any depth reads."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def _publishable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_publishable(item) for item in value]
    if hasattr(value, "parts") or (isinstance(value, str) and os.path.isabs(value)):
        return Path(str(value)).name
    return value if isinstance(value, str | int | float | None) else str(value)


def local_path(value: Any) -> Path:
    return Path(os.path.abspath(os.path.expanduser(value)))


def boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("it takes True or False")
    return bool(value)


_PARSERS: dict[type, Callable[[Any], Any]] = {
    bool: boolean,
    int: lambda value: int(str(value)),
    float: float,
}
