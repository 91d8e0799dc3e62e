"""An expression of `--where` as DuckDB's syntax tree: checked, cut into terms, and turned back into SQL."""

import json
import os
from collections.abc import Collection, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from ...errors import UsageError
from ...storage.database import connect, interruptible

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]

_STATEMENT = "SELECT 1 WHERE "
_REFUSED = {"SUBQUERY": "a query", "WINDOW": "a window", "STAR": "*", "PARAMETER": "a parameter"}
_CHANGING_FUNCTIONS = """
    SELECT function_name FROM duckdb_functions() GROUP BY ALL HAVING bool_and(stability != 'CONSISTENT')
"""


def cursor() -> "DuckDBPyConnection":
    return _database(os.getpid()).cursor()


@cache
def _database(_process: int) -> "DuckDBPyConnection":
    database = connect(memory_limit="1GB", temp_directory="")
    database.execute("SET lock_configuration = true").fetchall()
    return database


def query(sql: str, *values: Any) -> list[tuple[Any, ...]]:
    with interruptible(), cursor() as database:
        return database.execute(sql, values).fetchall()


def terms_of(expression: str) -> list[Node]:
    """The conditions that AND joins."""
    parsed = _parsed(expression)
    if parsed.get("error_type") == "parser":
        raise UsageError(
            f"--where cannot be {expression!r}: {parsed['error_message']}. A column that is called like a "
            'word of SQL goes in double quotes, as in "offset" > 1.'
        )
    condition = parsed["error"] or _take_condition(parsed)
    if parsed != _without_condition():
        raise UsageError(f"--where cannot be {expression!r}: it takes one condition, and nothing after it.")
    _check_pure(condition)
    return list(_joined(condition, {"CONJUNCTION_AND"}))


def predicates_of(term: Node) -> Iterator[Node]:
    """Its smallest parts that are true or false."""
    return _joined(term, {"CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT"})


def sql_of(node: Node) -> str:
    statement = _without_condition()
    statement["statements"][0]["node"]["where_clause"] = node
    [(sql,)] = query("SELECT json_deserialize_sql(?)", json.dumps(statement))
    return str(sql).removeprefix(_STATEMENT)


def nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, dict) and "class" in value:
        yield value
    for part in _parts(value):
        yield from nodes_in(part)


def operands_of(node: Node) -> list[Node]:
    sides = [node[side] for side in ("left", "right", "input", "lower", "upper", "child") if side in node]
    return [*sides, *node.get("children", ()), *(one["expression"] for one in node.get("arguments", ()))]


def columns_in(value: Any, own: Collection[str] = ()) -> Iterator[Node]:
    """The references to columns. `own` are the parameters of the lambdas around `value`."""
    if isinstance(value, dict) and value.get("class") == "COLUMN_REF":
        if value["column_names"][0].lower() not in own:
            yield value
    # JSON's arrow, as in `extra->'a'`, parses as a lambda too.
    elif isinstance(value, dict) and value.get("class") == "LAMBDA" and value["expr"]["class"] != "CONSTANT":
        parameters = [one["column_names"][0].lower() for one in columns_in(value["lhs"])]
        yield from columns_in(value["expr"], [*own, *parameters])
    else:
        for part in _parts(value):
            yield from columns_in(part, own)


def _parts(value: Any) -> Collection[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _parsed(expression: str) -> Node:
    text = (_STATEMENT + expression).encode(errors="replace").decode()
    [(tree,)] = query("SELECT json_serialize_sql(?)", text)
    return dict(json.loads(tree))


def _take_condition(parsed: Node) -> Any:
    return parsed["statements"][0]["node"].pop("where_clause", None)


def _without_condition() -> Node:
    _take_condition(parsed := _parsed("true"))
    return parsed


def _joined(node: Node, joints: Collection[str]) -> Iterator[Node]:
    if node["type"] not in joints:
        yield node
        return
    for child in node["children"]:
        yield from _joined(child, joints)


def _check_pure(condition: Node) -> None:
    nodes = list(nodes_in(condition))
    if refused := [_REFUSED[node["class"]] for node in nodes if node["class"] in _REFUSED]:
        raise UsageError(f"--where judges each row by its own values, so it cannot hold {refused[0]}.")
    called = {node["function_name"].lower() for node in nodes if node["class"] == "FUNCTION"}
    if any(map(str.isidentifier, called)) and (
        changing := called & {f for (f,) in query(_CHANGING_FUNCTIONS)}
    ):
        raise UsageError(
            f"--where cannot call {min(changing)}(), whose result changes from run to run. "
            'For a share of the rows, pass "hash(key) % 10 = 0".'
        )
