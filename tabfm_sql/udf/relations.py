"""A relation argument as SQL that can stand in parentheses, and be nothing else."""

from __future__ import annotations

import re

import duckdb

from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import quote_text
from tabfm_sql.udf.parser import statement_types

_STARTS_LIKE_SQL = re.compile(r"\s*(\(|--|/\*|(select|with|from|values)[\s(*])", re.IGNORECASE)


def relation_sql(text: object, argument: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ArgumentError(
            f"{argument} must be a table name, a file path or a SELECT in a string."
        )
    try:
        kinds = statement_types(text)
    except duckdb.Error as error:
        if _STARTS_LIKE_SQL.match(text):
            raise ArgumentError(f"{argument} is not valid SQL. {error}") from None
        return _named(text)
    if kinds == [duckdb.StatementType.SELECT]:
        return f"(\n{_without_semicolons(text)}\n)"
    if re.fullmatch(r"[\w ]+", text):  # a table may be called "load" or "update log"
        return _named(text)
    raise ArgumentError(
        f"{argument} must be a single SELECT. A PIVOT needs an IN list, as in ON year IN (2024)."
    )


def _named(name: str) -> str:
    # query_table splits at dots, which would break a path.
    is_path = not name.startswith('"') and (re.search(r"[/\\]", name) or name.count(".") > 2)
    return f"(FROM {quote_text(name)})" if is_path else f"(FROM query_table({quote_text(name)}))"


def _without_semicolons(sql: str) -> str:
    """Those that end the statement. Any in a string, a name or a comment stay."""
    raw = bytearray(sql.encode())
    for offset, kind in duckdb.tokenize(sql):
        if kind != duckdb.token_type.string_const and raw[offset : offset + 1] == b";":
            raw[offset] = ord(" ")
    return raw.decode()
