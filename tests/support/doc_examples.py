"""Finds the examples in a page of the docs, and runs them as a reader would: in order, in one folder."""

import os
import re
import shlex
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

import click

from shardsmith.scripts.cli import commands

from .outputs import COMMAND, ROOT

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_BLOCK = re.compile(r"^(?:<!-- not run: (.+?) -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    code: str
    why_not_run: str | None

    @property
    def is_run(self):
        return self.language in ("sh", "python") and not self.why_not_run

    def lines(self):
        joined = self.code.replace("\\\n", " ").splitlines()
        lines = [line for line in joined if line.strip() and not line.startswith("#")]
        # `make` takes a variable on either side of its name.
        return [re.sub(r"^((?:\w+=\S+ )+)make ", r"make \1", line) for line in lines]


def examples(page):
    text = page.read_text("utf-8")
    return [
        Example(page, text.count("\n", 0, found.start(3)), found[2], found[3], found[1])
        for found in _BLOCK.finditer(text)
    ]


def run(example, namespace):
    """One that is marked as not run is still checked: its syntax, its commands and their flags."""
    if example.language == "python":
        code = compile("\n" * example.line + example.code, str(example.page), "exec")
        if example.is_run:
            exec(code, namespace)
    elif example.language == "sh":
        if example.is_run and not all(map(_is_plain_command, example.lines())):
            _bash(example.code)
        else:
            for line in example.lines():
                _command(shlex.split(line, comments=True), example.is_run)


def _is_plain_command(line):
    """Whether it needs no shell. In this process, it saves two seconds of imports."""
    unquoted = re.sub(r"'[^']*'| #.*", "", line)
    return re.match("shardsmith |pip install |make ", line) and not re.search(r"[|&;<>$*~`]", unquoted)


def _bash(script):
    path = os.pathsep.join([os.path.dirname(COMMAND), os.environ["PATH"]])
    assert not re.search(r"(^|\s)(pip install|make) ", script, re.MULTILINE), (
        "Give set-up commands a block of their own."
    )
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], env={**os.environ, "PATH": path}, check=True)


def _command(words, is_run):
    if words[0] == "shardsmith" and is_run:
        assert commands.main(words[1:], "shardsmith", standalone_mode=False) in (None, 0), words
    elif words[0] == "shardsmith":
        command, arguments = commands, words[1:]
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        try:
            command.make_context(command.name, arguments)
        except click.BadParameter as error:
            # The files that it names are not here.
            if not isinstance(error.param.type, click.Path) or isinstance(error, click.MissingParameter):
                raise
    elif words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, capture_output=True, check=True)
    elif words[:2] == ["pip", "install"]:
        # test_wheel.py installs the package.
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"][
            "optional-dependencies"
        ]
        assert set(re.findall(r"[\[,](\w+)(?=[,\]])", " ".join(words))) <= set(extras), words
