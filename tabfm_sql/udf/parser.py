"""DuckDB's parser, on a connection of its own, since the caller's is busy with the statement."""

from __future__ import annotations

import json
import os
from functools import cache, lru_cache
from typing import Any

import duckdb

from tabfm_sql.runtime.fork import ProcessLock

Node = dict[str, Any]  # of a syntax tree

_lock = ProcessLock()


@cache
def _connection(process: int) -> duckdb.DuckDBPyConnection:
    """A forked child opens its own. It must not close its parent's, which would crash it."""
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def statement_types(sql: str) -> list[duckdb.StatementType]:
    with _lock:
        return [statement.type for statement in _connection(os.getpid()).extract_statements(sql)]


def evaluate(sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    with _lock:
        return _connection(os.getpid()).execute(sql, parameters).fetchall()


def parse_select(sql: str) -> Node:
    tree = json.loads(evaluate("SELECT json_serialize_sql(?::VARCHAR)", sql)[0][0])
    if tree["error"] or len(tree["statements"]) != 1:
        raise duckdb.ParserException(tree.get("error_message", "It must be one statement."))
    return tree["statements"][0]["node"]


def write_select(select: Node) -> str:
    tree = json.dumps({"error": False, "statements": [{"node": select}]})
    return evaluate("SELECT json_deserialize_sql(?::JSON)", tree)[0][0]


@lru_cache(maxsize=1024)
def parse_type(text: str) -> Any:
    with _lock:
        return _connection(os.getpid()).sqltype(text)
