"""A README.md as a YAML header and a text, in which marked sections are ours and the rest is a person's."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..errors import ShardsmithError

OUR_KEYS = ("configs", "dataset_info")
_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
# The Hub reads YAML 1.2, in which more words are numbers than PyYAML knows: 08, 1e3, 0o7.
_NUMBER = re.compile(r"[-+]?(0o[0-7]+|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)")


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break, and keep the text on one line.
        style = '"' if not data.isprintable() else "'" if _NUMBER.fullmatch(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


@dataclass(frozen=True)
class CardText:
    header: dict[str, Any]
    text: str

    @classmethod
    def parse(cls, content: str) -> "CardText":
        if not (found := _HEADER.match(content)):
            return cls({}, content)
        try:
            return cls(dict(yaml.safe_load(found[1]) or {}), content[found.end() :])
        except (yaml.YAMLError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ShardsmithError(
                f"The header of README.md is not valid. Fix or delete it. {' '.join(str(error).split())}"
            ) from None

    def section(self) -> str:
        start, end = _markers("")
        return self.text.partition(start)[2].partition(end)[0].strip("\n")

    def with_section(self, body: str, name: str = "", *, in_place_of: str | None = None) -> "CardText":
        """Replace the section of that name, or else add it at the end."""
        old_start, old_end = _markers(name if in_place_of is None else in_place_of)
        before, _, rest = self.text.partition(old_start)
        # Without its end marker, where our text stops is unknown, so all of it is kept.
        after = rest.partition(old_end)[2] if old_end in rest else rest
        if before and not before.endswith("\n"):
            before += "\n"
        start, end = _markers(name)
        return CardText(self.header, f"{before}{start}\n{body}\n{end}" + (after or "\n"))

    def render(self) -> str:
        header = yaml.dump(self.header, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
        return f"---\n{header}---\n{self.text}"


def _markers(name: str) -> tuple[str, str]:
    suffix = f" {name}" if name else ""
    return f"<!-- shardsmith:start{suffix} -->", f"<!-- shardsmith:end{suffix} -->"


def read_card(path: Path) -> str:
    """Empty if there is none."""
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
