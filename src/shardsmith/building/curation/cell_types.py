"""Gives the cells of a predicate their types: the first with which DuckDB accepts it."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, islice
from typing import Any

from ...dataset.statistics import speaker_hash, speaker_of
from ...errors import UsageError
from .inputs import LIST, NUMBER, TEXT, Input, list_in, problem_in, table_of
from .names import Name, Names, Subject, as_text
from .sql import Node, columns_in, nodes_in, operands_of, sql_of

_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM")
_MEMBERSHIPS = ("COMPARE_IN", "COMPARE_NOT_IN")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE", "OPERATOR_CAST")
_MOST_TYPINGS = 256


def typed_inputs(predicate: Node, names: Names, prefix: str) -> dict[str, Input]:
    """By the names that the predicate's columns get in place of the user's, which start with `prefix`."""
    from duckdb import Error

    text, inputs = sql_of(predicate), _renamed(predicate, names, prefix)
    cells = [called for called, one in inputs.items() if one.name.type is None and one.type == TEXT]
    check, problems = _strict(predicate, cells), []
    for numbers in _choices_of_numbers(predicate, cells):
        tried = inputs | {called: replace(inputs[called], type=NUMBER) for called in numbers}
        try:
            with table_of(tried, []) as table:
                table.filter(check).fetchall()
        except Error as error:
            problems.append(problem_in(error, tried))
            continue
        if numbers and (long := [one for one in _literals(predicate, "INTEGER") if len(one) > 15]):
            raise UsageError(
                f"--where would round {long[0]}. Put it in single quotes, to compare it as text."
            )
        return tried
    raise UsageError(f"--where cannot hold {text}: {problems[0]}")


def _renamed(predicate: Node, names: Names, prefix: str) -> dict[str, Input]:
    nodes, inputs = list(nodes_in(predicate)), dict[str, Input]()
    tested = {id(one) for node in nodes if node["type"] in _NULL_TESTS for one in operands_of(node)}
    calls = {id(first): node for node in nodes if "function_name" in node for first in operands_of(node)[:1]}
    for column in list(columns_in(predicate)):
        name, rest = names.find(column["column_names"], "--where")
        function = calls.get(id(column), {}).get("function_name", "").lower()
        kind = name.type or (LIST if function.startswith(("list_", "array_")) else TEXT)
        if name.type is None and not name.is_kept and function in ("len", "length"):
            name, kind = Name(f"{function}({name.text})", name.stage, partial(_length, name), NUMBER), NUMBER
            calls[id(column)].clear()
            calls[id(column)] |= column
            column = calls[id(column)]
        one = Input(name, kind, id(column) in tested, _aliases(name, predicate))
        inputs[called := f"{prefix}_{len(inputs)}"] = one
        column["column_names"] = [called, *rest]
    return inputs


def _length(name: Name, row: Subject) -> int:
    items = list_in(value := name.value(row))
    return len(as_text(value) if items is None else items)


def _aliases(name: Name, predicate: Node) -> dict[str, str]:
    """A built dataset knows its speakers by hashes, and the user by their names."""
    meant = _literals(predicate, "STRING", "INTEGER") if name.text == "speaker" else []
    return {speaker_of(speaker_hash(one)): one for one in meant}


def _choices_of_numbers(predicate: Node, cells: Sequence[str]) -> Iterator[Sequence[str]]:
    """As few as will do. But cells that are only put in order are numbers, or 10 would come before 9."""
    fewest_first = chain.from_iterable(combinations(cells, size) for size in range(len(cells) + 1))
    nodes = list(nodes_in(predicate))
    is_typed = _literals(predicate, "STRING") or any(node["class"] == "CAST" for node in nodes)
    if predicate["class"] == "COLUMN_REF" or (any(map(_orders, nodes)) and not is_typed):
        yield cells
    yield from islice(fewest_first, _MOST_TYPINGS)
    # For a long sum.
    yield cells


def _orders(node: Node) -> bool:
    is_comparison = node["class"] in ("COMPARISON", "BETWEEN") and node["type"] not in _EQUALITIES
    return is_comparison or node.get("function_name", "").lower() in ("greatest", "least")


def _strict(predicate: Node, cells: Sequence[str]) -> str:
    """To test for equality DuckDB would round the text 0.4 to the whole number 0. To order, it refuses."""
    for node in list(nodes_in(predicate := deepcopy(predicate))):
        if node["type"] in (*_EQUALITIES, *_MEMBERSHIPS) and _any_is(operands_of(node), cells):
            left, right, *_ = operands_of(node)
            for side in (left, right):
                if _literals(side, "BOOLEAN") and side["class"] == "CONSTANT":
                    side["literal"] = {"kind": "INTEGER", "text": "1"}
            node.pop("children", None)
            node |= {"class": "COMPARISON", "type": "COMPARE_LESSTHAN", "left": left, "right": right}
    return sql_of(predicate)


def _any_is(operands: Iterable[Node], cells: Sequence[str]) -> bool:
    return any(one["class"] == "COLUMN_REF" and one["column_names"][0] in cells for one in operands)


def _literals(predicate: Node, *kinds: str) -> list[str]:
    found: Iterable[Any] = (node["literal"] for node in nodes_in(predicate) if node["class"] == "CONSTANT")
    return [literal["text"] for literal in found if literal["kind"] in kinds]
