"""DuckDB's parser, on a connection of its own, since the caller's is busy with the statement."""

from __future__ import annotations

import os
from functools import cache, lru_cache
from typing import Any

import duckdb

from tabfm_sql.runtime.fork import ProcessLock

_lock = ProcessLock()


@cache
def _connection(process: int) -> duckdb.DuckDBPyConnection:
    """A forked child opens its own. It must not close its parent's, which would crash it."""
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def statement_types(sql: str) -> list[duckdb.StatementType]:
    with _lock:
        return [statement.type for statement in _connection(os.getpid()).extract_statements(sql)]


@lru_cache(maxsize=1024)
def parse_type(text: str) -> Any:
    with _lock:
        return _connection(os.getpid()).sqltype(text)
