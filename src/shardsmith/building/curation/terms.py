"""The terms of `--where`, which judge rows in batches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import Dropped, Filtered, Reject, UsageError
from .cell_types import typed_inputs
from .inputs import Input, Values, problem_in, table_of
from .names import LISTED, Label, Name, Names, as_text
from .sql import Node, predicates_of, sql_of, terms_of

_LONGEST_VALUE = 60


@dataclass(frozen=True)
class Term:
    text: str
    sql: str
    inputs: dict[str, Input]
    """By what `sql` calls them."""

    @property
    def names(self) -> list[Name]:
        return list({one.name.text: one.name for one in self.inputs.values()}.values())

    @property
    def stage(self) -> int:
        return max((name.stage for name in self.names), default=LISTED)

    def refusal(self, row: Values) -> Dropped:
        for one in self.inputs.values():
            if one.lacks_number(row):
                value = _shown(row[one.name.text])
                return Reject("malformed_row", f"{one.name.text} is {value}, and {self.text} needs a number")
        found = " and ".join(f"{name.text} is {_shown(row[name.text])}" for name in self.names)
        return Filtered("where", f"{self.text} does not hold" + (found and f": {found}"))


def parse_terms(expressions: Sequence[str], names: Names) -> list[Term]:
    try:
        trees = [tree for expression in expressions for tree in terms_of(expression)]
        return [_term(tree, names, f"t{number}") for number, tree in enumerate(trees)]
    except RecursionError:
        raise UsageError("--where is nested too deeply. Write a long list as `key in ('a', 'b')`.") from None


def judge(terms: Sequence[Term], rows: Sequence[Values]) -> list[Dropped | None]:
    """For each row, why the first term that does not hold leaves it out."""
    if not (terms and rows):
        return [None] * len(rows)
    from duckdb import Error

    inputs = {called: one for term in terms for called, one in term.inputs.items()}
    try:
        with table_of(inputs, rows) as table:
            results = table.project(", ".join(f"({term.sql})::BOOLEAN" for term in terms)).fetchall()
    except Error as error:
        raise UsageError(f"--where fails on a row: {problem_in(error, inputs)}") from None
    failures = ((term for term, holds in zip(terms, result, strict=True) if not holds) for result in results)
    return [next((term.refusal(row) for term in its), None) for row, its in zip(rows, failures, strict=True)]


def _term(tree: Node, names: Names, prefix: str) -> Term:
    text = sql_of(tree)
    text = text[1:-1] if text.startswith("(") and tree["class"] != "FUNCTION" else text
    inputs: dict[str, Input] = {}
    for number, predicate in enumerate(predicates_of(tree)):
        inputs |= typed_inputs(predicate, names, f"{prefix}_{number}")
    return Term(text, sql_of(tree), inputs)


def _shown(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.6g}"
    if not (text := as_text(value) if isinstance(value, str | Label | None) else str(value)):
        return "empty"
    shown = text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)
    return shown if isinstance(value, list | dict | bool) or re.fullmatch(r"[-\d.]+", shown) else f"'{shown}'"
