"""A README.md as a YAML header and a text. Our config's entries and the marked sections are ours.

The rest is a person's, and stays byte for byte.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import ShardsmithError
from .yaml_edits import YAML_ERRORS, edited, load, with_keys_from

OUR_KEYS = ("configs", "dataset_info")
DEFAULT_CONFIG = "default"
_BOM = "\ufeff"
# What `decoded` makes of other encodings. UTF-16 without its mark shows only by its zeros.
_NOT_UTF_8 = re.compile(r"[\0\udc80-\udcff]")
_HEADER = re.compile(r"(\s*---)[ \t]*(\r?\n)(.*?)^(---[ \t]*(?:\r?\n|\Z))", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class _Layout:
    opening: str = "---"
    newline: str = "\n"
    closing: str = "---"


@dataclass(frozen=True)
class CardText:
    header: dict[str, Any]
    text: str
    source: str = field(default="", compare=False)
    """The header as it was written. `render` edits this until it says what `header` does."""
    layout: _Layout = field(default=_Layout(), compare=False)

    @classmethod
    def parse(cls, content: str) -> "CardText":
        bom, content = _BOM if content.startswith(_BOM) else "", content.removeprefix(_BOM)
        if not (found := _HEADER.match(content)):
            newline = "\r\n" if content.partition("\n")[0].endswith("\r") else "\n"
            return cls({}, content, layout=_Layout(f"{bom}---", newline))
        # Blanks behind the opening dashes are dropped, since `datasets` would see no header.
        opening, newline, source, closing = found.groups()
        with _explaining("is not valid. Fix or delete it"):
            header = load(source.encode(errors="replace").decode())
        return cls(header, content[found.end() :], source, _Layout(bom + opening, newline, closing))

    @classmethod
    def to_edit(cls, content: str) -> "CardText":
        """Only UTF-8 will do: `datasets` reads nothing else, and a guess at the encoding could garble it."""
        if _NOT_UTF_8.search(content):
            raise ShardsmithError("README.md is not UTF-8. Save it so, and run the same command again.")
        return cls.parse(content)

    def entries(self, key: str) -> list[dict[str, Any]]:
        """Of `configs` or `dataset_info`. A lone config may stand without a list, and without its name."""
        value = self.header.get(key)
        listed = [value] if isinstance(value, dict) else value or []
        if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
            raise ShardsmithError(
                f"In the header of README.md, {key} must list entries with a config_name. Fix or delete it."
            )
        return [{"config_name": DEFAULT_CONFIG, **entry} for entry in listed]

    def entry(self, key: str, config: str = DEFAULT_CONFIG) -> dict[str, Any]:
        """Empty if there is none. Which config is the `default` is a person's choice, and is left out."""
        found = next((entry for entry in self.entries(key) if entry["config_name"] == config), {})
        return {name: value for name, value in found.items() if name != "default"}

    def with_entry(self, key: str, config: str, ours: Mapping[str, Any]) -> "CardText":
        entries = self.entries(key)
        names = [entry["config_name"] for entry in entries]
        at = names.index(config) if config in names else len(entries)
        new = {"config_name": config} | {name: value for name, value in ours.items() if name != "config_name"}
        if config in names and "default" in entries[at]:
            new["default"] = entries[at]["default"]
        return self.with_value(key, [*entries[:at], new, *entries[at + 1 :]])

    def with_value(self, key: str, value: Any) -> "CardText":
        return replace(self, header={**self.header, key: value})

    def with_keys_of(self, other: "CardText") -> "CardText":
        """Add the keys that a person wrote there, and that this lacks."""
        new = {key: value for key, value in other.header.items() if key not in (*self.header, *OUR_KEYS)}
        with _explaining():
            source = with_keys_from(self.source, other.source, new, self.layout.newline)
        return replace(self, header=self.header | new, source=source)

    def has_section(self) -> bool:
        return _markers("")[0] in self.text

    def section(self) -> str:
        start, end = _markers("")
        return self.text.partition(start)[2].partition(end)[0].replace("\r\n", "\n").strip("\n")

    def with_section(self, body: str, name: str = "", *, in_place_of: str | None = None) -> "CardText":
        """Replace the section of that name, or else add it at the end."""
        old_start, old_end = _markers(name if in_place_of is None else in_place_of)
        before, found, rest = self.text.partition(old_start)
        newline = self.layout.newline
        # Without its end marker, where our text stops is unknown, so all of it is kept.
        after = rest.partition(old_end)[2] if old_end in rest else rest
        if not found and before and not before.endswith("\n"):
            before += newline
        start, end = _markers(name)
        section = f"{start}\n{body}\n{end}".replace("\n", newline)
        return replace(self, text=before + section + (after or newline))

    def render(self) -> str:
        opening, newline, closing = self.layout.opening, self.layout.newline, self.layout.closing
        with _explaining():
            header = edited(self.source, self.header, newline)
        return opening + newline + header + closing + ("" if closing.endswith("\n") else newline) + self.text


@contextmanager
def _explaining(problem: str = "cannot be edited as it is written. Simplify or delete it") -> Iterator[None]:
    try:
        yield
    except YAML_ERRORS as error:
        raise ShardsmithError(f"The header of README.md {problem}. {' '.join(str(error).split())}") from None


def _markers(name: str) -> tuple[str, str]:
    suffix = f" {name}" if name else ""
    return f"<!-- shardsmith:start{suffix} -->", f"<!-- shardsmith:end{suffix} -->"


def decoded(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def read_card(path: Path) -> str:
    """Empty if there is none. Its line ends and byte order mark are kept."""
    return decoded(path.read_bytes()) if path.is_file() else ""
