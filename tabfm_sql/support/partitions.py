"""Rows by the values of their partition_by columns. Keys match exactly, or not at all."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.arrays import Ints
from tabfm_sql.features.frame import Column, Frame, Kind
from tabfm_sql.features.readers import NUMERIC, TEXTUAL, mismatch
from tabfm_sql.names import quote_text

Key = tuple[Any, ...]


def key_columns(frame: Frame, names: tuple[str, ...] | None) -> list[Column]:
    columns = [column for name in names or () for column in frame.named(name)]
    for column in columns:
        if column.kind is Kind.OTHER and not column.is_empty:
            raise column.refuse(
                f"is {column.sql_type[:60]}, which partition_by cannot compare",
                f"Select {column.sql}::VARCHAR in its place",
            )
    return columns


def comparable(query: Column, context: Column) -> Column:
    """The query's key column, such that equal values are equal in Python."""
    kinds = {context.kind, query.kind}
    if kinds == {Kind.TEXT, Kind.UUID}:
        if context.kind is Kind.UUID:
            return replace(query, values=pc.utf8_lower(query.values))
        if pc.utf8_lower(context.values).equals(context.values):
            return query
    if len(kinds) == 1 or kinds <= {*NUMERIC} or query.is_empty:
        return query
    raise mismatch(query, context.sql_type)


def split(columns: list[Column], rows: int) -> dict[Key, Ints]:
    """The row numbers of each key. Rows with a NULL in their key are in none."""
    if not columns:
        return {(): np.arange(rows)}
    table = pa.table(
        [*(column.values for column in columns), np.arange(rows)],
        [*map(str, range(len(columns))), "row"],
    )
    names = table.column_names[:-1]
    groups = table.drop_null().group_by(names, use_threads=False).aggregate([("row", "list")])
    keys = zip(*(map(_plain, groups[name].to_pylist()) for name in names), strict=True)
    return {key: at.values.to_numpy() for key, at in zip(keys, groups["row_list"], strict=True)}


def _plain(value: Any) -> Any:
    """As in SQL, the DECIMAL 0.1 equals the DOUBLE 0.1."""
    is_short_fraction = isinstance(value, Decimal) and Decimal(repr(float(value))) == value != int(
        value
    )
    return float(value) if is_short_fraction else value


def show_key(columns: list[Column], key: Key) -> str:
    """Such as acme, or ('acme', 2024) for several columns."""
    parts = []
    for column, value in zip(columns, key, strict=True):
        if column.kind is Kind.BOOLEAN:
            value = "true" if value else "false"
        elif column.kind is Kind.INSTANT:
            value = np.datetime_as_string(
                np.datetime64(int(value * 1000), "ms"), unit="auto"
            ).replace("T", " ")
        quoted = len(key) > 1 and column.kind in (*TEXTUAL, Kind.INSTANT)
        parts.append(quote_text(value) if quoted else str(value))
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
