"""Adds the functions to a connection of DuckDB's Python client."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import duckdb
import pyarrow as pa

from tabfm_sql.functions.macros import macro_sql
from tabfm_sql.functions.udf import Udf
from tabfm_sql.functions.udfs import UDFS

_SQL_TYPES = {"string": "VARCHAR", "bool": "BOOLEAN", "int64": "BIGINT", "double": "DOUBLE"}
_registering = threading.Lock()


def _as_function(udf: Udf) -> Callable[..., pa.Array]:
    return lambda *arguments: udf(*arguments)


# A database keeps a bare pointer to each callable, even after the connection that gave it closes.
_FUNCTIONS = {udf: _as_function(udf) for udf in UDFS}


class Connection(duckdb.DuckDBPyConnection):
    """A connection whose cursors have the functions too: TEMP macros belong to one cursor."""

    __slots__ = ()

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return add_macros(super().cursor())

    def duplicate(self) -> duckdb.DuckDBPyConnection:
        return self.cursor()


def add_udfs(con: duckdb.DuckDBPyConnection) -> None:
    """Once for each database."""
    with _registering:
        for udf, function in _FUNCTIONS.items():
            options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
            if not _exists(con, udf.name):
                returns = con.sqltype(_sql_type(udf.return_type))
                con.create_function(
                    udf.name, function, None, returns, side_effects=udf.volatile, **options
                )


def add_macros(con: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Once for each cursor."""
    con.execute(macro_sql()).fetchall()
    con.__class__ = Connection
    return con


def _exists(con: duckdb.DuckDBPyConnection, name: str) -> bool:
    found = con.execute("FROM duckdb_functions() WHERE function_name = ?", [name]).fetchall()
    return bool(found)


def _sql_type(arrow: pa.DataType) -> str:
    if pa.types.is_struct(arrow):
        return "STRUCT(" + ", ".join(f'"{f.name}" {_sql_type(f.type)}' for f in arrow) + ")"
    if pa.types.is_map(arrow):
        return f"MAP({_sql_type(arrow.key_type)}, {_sql_type(arrow.item_type)})"
    if pa.types.is_list(arrow):
        return _sql_type(arrow.value_type) + "[]"
    return _SQL_TYPES[str(arrow)]
