"""A recipe as YAML: a build's options by name, as `info --recipe` prints them and `--recipe` takes them."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..errors import UsageError, escaped

UNKNOWN = "???"
"""Stands for a value that must be given again, as in OmegaConf. A build refuses it."""
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_EXAMPLE = "It takes a line for each option, such as `format: arrow`."


def recipe_yaml(options: Mapping[str, Any], remarks: Mapping[str, str], heading: Iterable[str]) -> str:
    """It holds no control characters but its own line ends."""
    lines = [f"# {escaped(line)}" for line in heading]
    for name, value in options.items():
        # PyYAML would leave in those that turn the direction of text.
        is_plain = escaped(text := json.dumps(value, ensure_ascii=False)) == text
        entry = yaml.safe_dump({name: value}, allow_unicode=is_plain, sort_keys=False, width=math.inf)
        lines += [f"# {escaped(remarks[name])}"] if name in remarks else []
        lines.append(entry.removesuffix("\n"))
    return "\n".join(lines)


def read_recipe(file: Any) -> dict[str, Any]:
    """The options in `file`, by their names as keywords."""
    if not isinstance(file, str | os.PathLike):
        raise UsageError("--recipe takes the path of a YAML file.")
    try:
        content = Path(file).expanduser().read_bytes()
        text = content.decode(json.detect_encoding(content)).rstrip("\x1a\0")
    except OSError as error:
        raise UsageError(
            f"The recipe {file} cannot be read: {error.strerror}. Write one with: "
            "shardsmith info OUT --recipe > FILE"
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"The recipe {file} is not UTF-8 text. Save it as UTF-8.") from None
    options: dict[str, Any] = {}
    for typed, value in _pairs(text, file):
        if (name := typed.strip().removeprefix("--").replace("-", "_")) in options:
            raise UsageError(f"{file} has {typed} twice. Keep one, or give a list if it can be repeated.")
        options[name] = value
    return options


def _pairs(text: str, file: object) -> list[tuple[str, Any]]:
    """With the names that are repeated, which a dictionary would hide."""
    # PyYAML takes neither JSON's tabs nor its pairs of surrogates.
    with suppress(ValueError, RecursionError):
        if isinstance(whole := json.loads(text), dict) and whole:
            return [(name, whole[name]) for name, _ in json.loads(text, object_pairs_hook=list)]
    # Text that was copied from a web page has them, and they cannot be seen.
    remedy = "Replace its no-break spaces with plain ones." if "\xa0" in text else _EXAMPLE
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode) or not root.value:
            raise UsageError(f"The recipe {file} names no options. {remedy}")
        return [(str(_value(name)), _value(value)) for name, value in root.value]
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split())
        if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
            problem = f"line {mark.line + 1}: {', '.join(filter(None, [error.context, error.problem]))}"
        raise UsageError(f"The recipe {file} is not valid YAML ({problem}). {remedy}") from None


def _value(node: yaml.Node) -> Any:
    """Text stays as typed, as a flag's does. PyYAML would make False of the language `no`, and 7 of 007."""
    if isinstance(node, yaml.SequenceNode):
        return list(map(_value, node.value))
    if isinstance(node, yaml.MappingNode):
        return {str(_value(name)): _value(value) for name, value in node.value}
    text: str = node.value
    if getattr(node, "style", None):
        return text
    if found := _NUMBER.fullmatch(text):
        number = float(text) if found[1] else int(text)
        return number if str(number) == text else text
    return _WORDS.get(text.lower(), text)
