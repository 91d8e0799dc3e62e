"""The terms of `--where`: each is typed by the way it uses its names, and judges rows in batches."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import pyarrow as pa

from ...errors import Dropped, Filtered, Reject, UsageError
from ...storage.database import interruptible
from .names import LISTED, Label, Name, Names, as_text
from .sql import Node, columns_in, cursor, nodes_in, predicates_of, sql_of, terms_of

WHERE = "where"
_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM")
_MEMBERSHIPS = ("COMPARE_IN", "COMPARE_NOT_IN")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE", "OPERATOR_CAST")
_WORDS = {"true": 1.0, "false": 0.0, **dict.fromkeys(["", "na", "n/a", "nan", "none", "null", "-"])}
# With three digits after it, a comma may mark thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d*,(?:\d{1,2}|\d{4,})|0,\d+)")
_MOST_TYPINGS, _LONGEST_VALUE = 256, 60

Values = Mapping[str, Any]
"""A row's, by name."""


@dataclass(frozen=True)
class _Input:
    """A name as one predicate takes it."""

    name: Name
    is_number: bool = False
    empty_is_null: bool = False

    @property
    def type(self) -> pa.DataType:
        return pa.float64() if self.is_number else self.name.type or pa.string()

    def column(self, rows: Sequence[Values]) -> pa.Array:
        values = [row[self.name.text] for row in rows]
        if self.is_number:
            values = [
                None if number is None or math.isnan(number) else number for number in map(_number, values)
            ]
        elif self.name.type is None:
            values = [as_text(value) or (None if self.empty_is_null else "") for value in values]
        return pa.array(values, self.type)

    def lacks_number(self, row: Values) -> bool:
        return self.is_number and math.isnan(_number(row[self.name.text]) or 0)


@dataclass(frozen=True)
class Term:
    text: str
    sql: str
    inputs: dict[str, _Input]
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
        return Filtered(WHERE, f"{self.text} does not hold" + (found and f": {found}"))


def parse_terms(expressions: Sequence[str], names: Names) -> list[Term]:
    try:
        trees = [tree for expression in expressions for tree in terms_of(expression)]
        return [_term(tree, names, f"t{number}") for number, tree in enumerate(trees)]
    except RecursionError:
        raise UsageError("--where is nested too deeply. Write a long list as `key in ('a', 'b')`.") from None


def judge(terms: Sequence[Term], rows: Sequence[Values]) -> list[Dropped | None]:
    """For each row, why the first term that does not hold leaves it out."""
    from duckdb import Error

    if not (terms and rows):
        return [None] * len(rows)
    inputs = {called: one for term in terms for called, one in term.inputs.items()}
    try:
        with _table(inputs, rows) as table:
            results = table.project(", ".join(f"({term.sql})::BOOLEAN" for term in terms)).fetchall()
    except Error as error:
        raise UsageError(f"--where fails on a row: {_problem(error, inputs)}") from None
    return [
        None
        if all(holds)
        else next(term for term, its in zip(terms, holds, strict=True) if not its).refusal(row)
        for row, holds in zip(rows, results, strict=True)
    ]


@contextmanager
def _table(inputs: Mapping[str, _Input], rows: Sequence[Values]) -> Iterator[Any]:
    columns = {called: one.column(rows) for called, one in inputs.items()}
    with interruptible(), cursor() as database:
        yield database.from_arrow(pa.table(columns or {"nothing": pa.nulls(len(rows))}))


def _term(tree: Node, names: Names, prefix: str) -> Term:
    text = sql_of(tree)
    text = text[1:-1] if text.startswith("(") and tree["class"] != "FUNCTION" else text
    inputs: dict[str, _Input] = {}
    for number, predicate in enumerate(predicates_of(tree)):
        inputs |= _typed(predicate, names, f"{prefix}_{number}")
    return Term(text, sql_of(tree), inputs)


def _typed(predicate: Node, names: Names, prefix: str) -> dict[str, _Input]:
    """Its columns are renamed. As few cells as will do are numbers, and the rest text."""
    from duckdb import Error

    text, found = sql_of(predicate), dict[str, Name]()
    for column in columns_in(predicate):
        name, rest = names.find(column["column_names"], "--where")
        called = next((its for its in found if found[its].text == name.text), f"{prefix}_{len(found)}")
        found[called], column["column_names"] = name, [called, *rest]
    nullable = _operands(node for node in nodes_in(predicate) if node["type"] in _NULL_TESTS)
    cells = [called for called, name in found.items() if name.type is None]
    # As text, 10 would come before 9.
    ordered = _operands(node for node in nodes_in(predicate) if _orders_cells(node, cells))
    check, problems = _strict(predicate, cells), []
    for numbers in islice(_subsets([called for called in cells if called not in ordered]), _MOST_TYPINGS):
        inputs = {
            called: _Input(name, called in (*numbers, *ordered), called in nullable)
            for called, name in found.items()
        }
        if predicate["class"] == "COLUMN_REF" and cells and not numbers:
            continue
        try:
            with _table(inputs, []) as table:
                table.filter(check).fetchall()
            return inputs
        except Error as error:
            problems.append(_problem(error, inputs))
    raise UsageError(f"--where cannot hold {text}: {problems[0]}")


def _strict(predicate: Node, cells: Sequence[str]) -> str:
    """To test for equality DuckDB would round the text 0.4 to the whole number 0. To order, it refuses."""
    for node in list(nodes_in(predicate := deepcopy(predicate))):
        if node["type"] in (*_EQUALITIES, *_MEMBERSHIPS) and _operands([node]) & set(cells):
            left, right, *_ = _children(node)
            for literal in (side.get("literal", {}) for side in (left, right)):
                literal |= {"kind": "INTEGER", "text": "1"} if literal.get("kind") == "BOOLEAN" else {}
            node.pop("children", None)
            node |= {"class": "COMPARISON", "type": "COMPARE_LESSTHAN", "left": left, "right": right}
    return sql_of(predicate)


def _orders_cells(node: Node, cells: Sequence[str]) -> bool:
    is_order = node["class"] in ("COMPARISON", "BETWEEN") and node["type"] not in _EQUALITIES
    return is_order and all(_called(operand) in cells for operand in _children(node))


def _operands(nodes: Iterable[Node]) -> set[str]:
    return {_called(child) for node in nodes for child in _children(node)}


def _children(node: Node) -> list[Node]:
    sides = ("left", "right", "input", "lower", "upper", "child")
    return [*node.get("children", ()), *(node[side] for side in sides if side in node)]


def _called(node: Node) -> str:
    return str(node.get("column_names", [""])[0])


def _subsets(items: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The smallest first, but all of them early, for a long sum."""
    for size in dict.fromkeys(
        [0, 1, len(items), *range(len(items))] if len(items) > 6 else range(len(items) + 1)
    ):
        yield from combinations(items, size)


def _problem(error: Exception, inputs: Mapping[str, _Input]) -> str:
    """DuckDB's first sentence, with the user's names."""
    names = {called: one.name.text for called, one in inputs.items()}
    message = re.sub(r"^[\w ]+ Error: ", "", str(error)).partition("\n")[0].rstrip(".")
    return re.sub(r"\bt\d+_\d+_\d+\b", lambda found: names.get(found[0], found[0]), message) + "."


def _number(value: Any) -> float | None:
    """NaN for what is neither a number nor empty."""
    if isinstance(value, Label):
        return value.number
    if (text := as_text(value).strip().lower()) in _WORDS:
        return _WORDS[text]
    try:
        return float(text.replace(",", ".") if "," in text and _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return math.nan


def _shown(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.6g}"
    if not (text := as_text(value) if isinstance(value, str | Label | None) else str(value)):
        return "empty"
    shown = text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)
    return shown if isinstance(value, list | dict | bool) or re.fullmatch(r"[-\d.]+", shown) else f"'{shown}'"
