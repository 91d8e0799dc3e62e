"""Renders a model's chat template in a sandbox, and tells which turn each piece of the text came from.

The template's loops are made to yield a mark as they reach a turn. A mark is an object in the stream of
output, and no text, so nothing that a user types can pass for one.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import count, groupby
from typing import Any, NamedTuple, NoReturn

from jinja2 import Template, TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

# Some templates write the date, and a build must give the same rows on any day.
DATE = datetime(2025, 1, 1)
_GENERATION = 0
_NO_PROMPT = {"add_generation_prompt": False}


class Run(NamedTuple):
    text: str
    turn: int | None
    """The position of its message."""
    is_marked: bool
    """Whether the template's author put it within `{% generation %}`."""


def render(source: str, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[Run]:
    """The text that transformers' `apply_chat_template` gives. A template may raise anything."""
    turns = [_Turn(message, number) for number, message in enumerate(messages)]
    pieces = _placed(_compiled(source).generate(messages=turns, **variables))
    runs = groupby(pieces, lambda piece: piece[1])
    return [Run("".join([text for text, _ in run]), *place) for place, run in runs]


def render_in_steps(source: str, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[Run]:
    """For a template that loops over copies of the messages. An answer is what it adds to the text."""
    template = _compiled(source)
    whole, runs, at = template.render(messages=messages, **variables), [], 0
    for turn in (number for number, message in enumerate(messages) if message["role"] == "assistant"):
        for count_so_far, owner in ((turn, None), (turn + 1, turn)):
            so_far = template.render(messages=messages[:count_so_far], **variables | _NO_PROMPT)
            if not whole.startswith(so_far):
                raise TemplateError("a later turn changes the text of an earlier one")
            runs.append(Run(so_far[at:], owner, False))
            at = len(so_far)
    return [run for run in [*runs, Run(whole[at:], None, False)] if run.text]


def _placed(output: Iterator[str]) -> Iterator[tuple[str, tuple[int | None, bool]]]:
    turn_of_loop: dict[int, int] = {}
    turn, is_marked = None, False
    for piece in output:
        if not isinstance(piece, _Mark):
            if piece:
                yield piece, (turn, is_marked)
        elif piece.block == _GENERATION:
            is_marked = piece.item is True
        else:
            turn_of_loop.pop(piece.block, None)
            if type(piece.item) is _Turn:
                turn_of_loop[piece.block] = piece.item._number
            turn = next(reversed(turn_of_loop.values()), None)


class _Turn(dict[str, Any]):
    def __init__(self, message: Mapping[str, Any], number: int) -> None:
        super().__init__(message)
        # The sandbox hides such a name from the template.
        self._number = number


class _Mark(str):
    """Empty, so it changes nothing where a macro joins its output."""

    block: int
    item: Any

    def __str__(self) -> str:
        return self


# A filter that takes the context is not folded into a constant.
@pass_context
def _mark(_context: Any, item: Any, block: int) -> _Mark:
    mark = _Mark()
    mark.block, mark.item = block, item
    return mark


def _marking(item: nodes.Expr, block: int) -> nodes.Output:
    return nodes.Output([nodes.Filter(item, "_mark", [nodes.Const(block)], [], None, None)])


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (_marking(nodes.Const(is_start), _GENERATION) for is_start in (True, False))
        return nodes.Scope([start, *body, end])


class _LoopMarker(NodeTransformer):
    def __init__(self) -> None:
        self._blocks = count(_GENERATION + 1)

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        loop.body.insert(0, _marking(nodes.Name(loop.target.name, "load"), block := next(self._blocks)))
        return [loop, _marking(nodes.Const(None), block)]


def _date(form: str) -> str:
    # Windows has another flag for a number without its leading zero.
    return DATE.strftime(form.replace("%-", "%#") if sys.platform == "win32" else form)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _as_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own escapes HTML."""
    known = {name: options[name] for name in ("separators", "sort_keys") if name in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **known)


@cache
def _compiled(source: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    sandbox.filters.update(tojson=_as_json, _mark=_mark)
    sandbox.globals.update(raise_exception=_raise, strftime_now=_date)
    tree = _LoopMarker().visit(sandbox.parse(source))
    return sandbox.from_string(tree.set_lineno(1).set_environment(sandbox))
