"""Adds the functions to a connection of DuckDB's Python client."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from tabfm_sql.runtime import cancellation, ctrl_c
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.udf import access, handles
from tabfm_sql.udf.macros import AI_IS_TAKEN, NO_PROGRESS_BAR, bigquery_sql, macro_sql, new_caller
from tabfm_sql.udf.registry import UDFS
from tabfm_sql.udf.udf import Udf

_registering = ProcessLock()
_callers = weakref.WeakKeyDictionary[duckdb.DuckDBPyConnection, str]()
_plain_cursor = duckdb.DuckDBPyConnection.cursor


def _as_function(udf: Udf) -> Callable[..., pa.Array]:
    return lambda *arguments: udf(*arguments)


# A database keeps a bare pointer to each callable, even after the connection that gave it closes.
_FUNCTIONS = {udf: _as_function(udf) for udf in UDFS}


class Connection(duckdb.DuckDBPyConnection):
    """A connection whose cursors have the functions too: TEMP macros belong to one cursor."""

    __slots__ = ()

    def cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = super().cursor()
        with suppress(duckdb.CatalogException):  # registered in a transaction that did not commit
            _add_macros(cursor)
        if "sql.magic" in sys.modules:
            # JupySQL does not recognise DuckDB 2.0, so it would not find a notebook's data frames.
            with suppress(duckdb.InvalidInputException):  # the configuration is locked
                cursor.execute("SET python_scan_all_frames = true").fetchall()
        return cursor

    def duplicate(self) -> duckdb.DuckDBPyConnection:
        return self.cursor()

    def close(self) -> None:
        super().close()
        handles.release(_callers[self])

    def __exit__(self, *_: object) -> None:
        self.close()

    def interrupt(self) -> None:
        """DuckDB alone would wait for the batch of rows that is being scored."""
        super().interrupt()
        cancellation.interrupt(_callers[self])


def connect(*args: Any, **kwargs: Any) -> duckdb.DuckDBPyConnection:
    con = add_functions(duckdb.connect(*args, **kwargs))
    with suppress(duckdb.InvalidInputException):  # the configuration is locked
        con.execute(NO_PROGRESS_BAR).fetchall()
    return con


def add_functions(con: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    ctrl_c.listen()
    with _registering:
        _add_udfs(con)
        if not con.execute(AI_IS_TAKEN).fetchall():
            # A transaction may write to one database only, and the user's may be open.
            with _plain_cursor(con) as cursor:
                cursor.execute(bigquery_sql()).fetchall()
    _add_macros(con)
    return con


def caller_of(con: duckdb.DuckDBPyConnection) -> str:
    """The name by which its macros speak for it."""
    return _callers[con]


def _add_udfs(con: duckdb.DuckDBPyConnection) -> None:
    """Once for each database. An open transaction would not see those that a cursor added."""
    listing = "SELECT function_name FROM duckdb_functions() WHERE list_contains(?, function_name)"
    present = con.execute(listing, [[udf.name for udf in UDFS]]).fetchall()
    for udf in UDFS:
        if (udf.name,) not in present:
            try:
                _add_udf(con, udf)
            except duckdb.NotImplementedException:  # it remembers one that a rollback took away
                with _plain_cursor(con) as cursor:
                    _add_udf(cursor, udf)


def _add_udf(con: duckdb.DuckDBPyConnection, udf: Udf) -> None:
    how: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    returns = con.sqltype(udf.sql_return_type)
    con.create_function(udf.name, _FUNCTIONS[udf], None, returns, side_effects=udf.volatile, **how)


def _add_macros(con: duckdb.DuckDBPyConnection) -> None:
    """Once for each cursor."""
    if con not in _callers:
        caller = _callers[con] = new_caller()
        access.CHECKS[caller] = partial(_has_external_access, weakref.ref(con))
        weakref.finalize(con, access.CHECKS.pop, caller)
    con.execute(macro_sql(_callers[con])).fetchall()
    con.__class__ = Connection


def _has_external_access(connection: weakref.ref[duckdb.DuckDBPyConnection]) -> bool:
    """The setting holds for the whole database, so a cursor can tell while the caller is busy."""
    if (con := connection()) is None:
        return False
    with _plain_cursor(con) as cursor:
        [(allowed,)] = cursor.execute(
            "SELECT system.main.current_setting('enable_external_access')"
        ).fetchall()
    return allowed is True
