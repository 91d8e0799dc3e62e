"""A part of a configuration that knows where it is, and which of its keys were read."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import UsageError


class Section(Mapping[str, Any]):
    """Taking a key's value counts as reading it. Asking whether it is there does not."""

    def __init__(self, value: Any, path: str = "") -> None:
        if value is not None and not isinstance(value, dict):
            raise UsageError(f"{path or 'The configuration'} must hold names and values, not {value!r:.60}.")
        self._values: dict[str, Any] = value or {}
        self._path = path
        self._read: set[str] = set()
        self._parts: dict[str, Section] = {}

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def path_of(self, name: str) -> str:
        return f"{self._path}.{name}" if self._path else str(name)

    def peek(self, name: str) -> Any:
        """Its value, without counting it as read."""
        return self._values.get(name)

    def section(self, name: str) -> "Section":
        return self._part(name, self.get(name))

    def listed(self, name: str) -> list[Any]:
        if not isinstance(value := self.get(name) or [], list | tuple):
            raise UsageError(f"{self.path_of(name)} must be a list, not {value!r:.60}.")
        return list(value)

    def sections(self, name: str) -> list["Section"]:
        return [self._part(f"{name}[{at}]", entry) for at, entry in enumerate(self.listed(name))]

    def required(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise UsageError(f"{self._path} has no {name}. Add it.")
        return value

    def ignore(self, *names: str) -> None:
        """For keys that are known to have no effect, and so need no notice."""
        self._read.update(names)

    def unread(self) -> Iterator[str]:
        """The path of each key, at any depth, that has a value and was not read."""
        for name, value in self._values.items():
            if name not in self._read and value is not None:
                yield self.path_of(name)
        for part in self._parts.values():
            yield from part.unread()

    def _part(self, name: str, value: Any) -> "Section":
        return self._parts.setdefault(name, Section(value, self.path_of(name)))
