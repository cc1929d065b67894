"""A relation argument as SQL that can stand in parentheses, and be nothing else."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import duckdb

from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import fold, quote_text
from tabfm_sql.udf.access import has_external_access
from tabfm_sql.udf.csv_scan import CsvFile
from tabfm_sql.udf.csv_sql import CsvSql, guessing_no_dates
from tabfm_sql.udf.csv_types import TEXT
from tabfm_sql.udf.parser import statement_types

_STARTS_LIKE_SQL = re.compile(r"\s*(\(|--|/\*|(select|with|from|values)[\s(*])", re.IGNORECASE)
_CSV = re.compile(r".+\.(csv|tsv)(\.gz|\.zst)?", re.IGNORECASE)
# These endings could as well be a table's name, as in sales.data, so the file must exist.
_MAYBE_CSV = re.compile(r".+\.(txt|data?|tab|psv|test|train)(\.gz|\.zst)?", re.IGNORECASE)


class Relation(NamedTuple):
    select: str | CsvSql
    source: str  # as a user would write it after FROM

    def sql(self) -> str:
        return f"(\n{self.select if isinstance(self.select, str) else self.select.sql()}\n)"


def read_relation(
    text: object,
    argument: str,
    caller: str,
    label_col: str | None = None,
    time_col: str | None = None,
    context: Relation | None = None,
    keys: Iterable[str] = (),
) -> Relation:
    """All after ``caller`` say how to read it if it is the path of a CSV.

    ``keys`` are matched exactly, so they are text wherever the context's are.
    """
    if not isinstance(text, str) or not text.strip():
        raise ArgumentError(
            f"{argument} must be a table name, a file path or a SELECT in a string."
        )
    try:
        kinds = statement_types(text)
    except duckdb.Error as error:
        if _STARTS_LIKE_SQL.match(text):
            raise ArgumentError(f"{argument} is not valid SQL. {error}") from None
        if _CSV.fullmatch(text) or _MAYBE_CSV.fullmatch(text):
            file = CsvFile(text, label_col, time_col)
            if has_external_access(caller) and file.paths:
                csv = _csv(file, context, keys)
                return Relation(csv, csv.call)
            if _CSV.fullmatch(text) or _is_path(text):
                return Relation(f"FROM {guessing_no_dates(text)}", guessing_no_dates(text))
        return _named(text)
    if kinds == [duckdb.StatementType.SELECT]:
        select = _without_semicolons(text)
        return Relation(select, f"({select}\n)" if "--" in select else f"({select})")
    if re.fullmatch(r"[\w ]+", text):  # a table may be called "load" or "update log"
        return _named(text)
    raise ArgumentError(
        f"{argument} must be a single SELECT. A PIVOT needs an IN list, as in ON year IN (2024)."
    )


def _csv(file: CsvFile, context: Relation | None, keys: Iterable[str]) -> CsvSql:
    if context is None or isinstance(context.select, str):
        return CsvSql(file)
    texts = tuple(name for name in keys if context.select.types.get(fold(name)) == TEXT)
    return CsvSql(replace(file, as_text=texts), context.select)


def _is_path(name: str) -> bool:
    return not name.startswith('"') and bool(re.search(r"[/\\]", name) or name.count(".") > 2)


def _named(name: str) -> Relation:
    # query_table splits at dots, which would break a path.
    source = quote_text(name) if _is_path(name) else f"query_table({quote_text(name)})"
    return Relation(f"FROM {source}", source)


def _without_semicolons(sql: str) -> str:
    """Those that end the statement. Any in a string, a name or a comment stay."""
    raw = bytearray(sql.encode())
    for offset, kind in duckdb.tokenize(sql):
        if kind != duckdb.token_type.string_const and raw[offset : offset + 1] == b";":
            raw[offset] = ord(" ")
    return raw.decode()
