"""The user's `target`, checked and rewritten so that the order of the events cannot change it."""

from __future__ import annotations

from functools import cache
from typing import Any

import duckdb

from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.udf.parser import Node, evaluate, parse_select, write_select

_SUMS = {"sum", "fsum", "kahan_sum", "sumkahan"}
_MEANS = {"avg", "mean", "favg"}
_COUNTS = {"count_if", "countif"}  # which DuckDB makes NULL for no rows
_IN_ANY_ORDER = {"count", "count_star", "min", "max", "bool_and", "bool_or", "median", *_COUNTS}
_IN_ANY_ORDER |= {"quantile_cont", "quantile_disc"}  # whose ORDER BY may name their values
_EXAMPLES = "such as 'count(*) = 0' or 'sum(amount)'"


def target_sql(target: str, time: str) -> str:
    """Sums are exact and 0 for no rows. Other aggregates read their rows in order of ``time``."""
    select = _parse(target)
    found: list[str] = []

    def rewritten(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(rewritten, node)]
        if not isinstance(node, dict) or node.get("class") in ("SUBQUERY", "LAMBDA"):
            return node
        if node.get("class") in ("COLUMN_REF", "STAR", "WINDOW"):
            what = ".".join(map(quote_name, node.get("column_names", ()))) or "OVER or *"
            raise ArgumentError(
                f"target must be an aggregate over an entity's events, {_EXAMPLES}, but "
                f"{quote_text(target)} has {what} outside of any aggregate."
            )
        if node.get("class") == "FUNCTION" and node["function_name"].lower() in _aggregates():
            found.append(node["function_name"])
            return _repeatable(node, time)
        node = {name: rewritten(part) for name, part in node.items()}
        if node.get("function_name") == "/":  # 0 / 0 would be NaN, which is above every number
            divisor = node["arguments"][1]
            divisor["expression"] = _within("nullif(x, 0)", divisor["expression"])
        return node

    select["select_list"] = rewritten(select["select_list"])
    if not found:
        raise ArgumentError(
            f"target must be an aggregate over an entity's events, {_EXAMPLES}, but "
            f"{quote_text(target)} has none."
        )
    return write_select(select).removeprefix("SELECT ")


def _parse(target: str) -> Node:
    try:
        select = parse_select(f"SELECT {target}")
    except duckdb.Error as error:
        raise ArgumentError(f"target is not valid SQL. {error}") from None
    bare = parse_select("SELECT 1") | {"select_list": select.get("select_list")}
    if select != bare or len(select["select_list"]) != 1:
        raise ArgumentError(
            f"target must be one expression, {_EXAMPLES}. To count only some events, write "
            "count(*) FILTER (WHERE ...)."
        )
    select["select_list"][0]["alias"] = ""
    return select


def _repeatable(aggregate: Node, time: str) -> Node:
    name, arguments = aggregate["function_name"].lower(), aggregate["arguments"]
    if name in _SUMS | _MEANS:
        for argument in arguments:
            argument["expression"] = _within("tabfm_exact(x)", argument["expression"])
    elif name not in _IN_ANY_ORDER:
        keys = [argument["expression"] for argument in arguments]
        keys = keys[:1] if aggregate["distinct"] else [_expression(time), *keys]
        aggregate["order_bys"]["orders"] += [
            {"type": "ASCENDING", "null_order": "NULLS_LAST", "expression": key}
            for key in keys
            if key["class"] != "CONSTANT"
        ]
    if name in _SUMS:
        return _within("coalesce(x::DOUBLE, 0)", aggregate)
    return _within("coalesce(x, 0)", aggregate) if name in _COUNTS else aggregate


def _expression(sql: str) -> Node:
    return parse_select(f"SELECT {sql}")["select_list"][0]


def _within(template: str, inner: Node) -> Node:
    """The expression ``template``, with ``inner`` in the place of its one column."""

    def filled(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(filled, node)]
        if not isinstance(node, dict):
            return node
        is_column = node.get("class") == "COLUMN_REF"
        return inner if is_column else {name: filled(part) for name, part in node.items()}

    return filled(_expression(template))


@cache
def _aggregates() -> set[str]:
    listed = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    return {name for (name,) in evaluate(listed)}
