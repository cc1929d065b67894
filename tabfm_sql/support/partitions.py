"""Rows by the values of their partition_by columns. Keys match exactly, or not at all."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import numpy as np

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


def check_comparable(context: Column, query: Column) -> None:
    kinds = {context.kind, query.kind}
    if not (len(kinds) == 1 or kinds <= {*NUMERIC} or kinds <= {*TEXTUAL} or query.is_empty):
        raise mismatch(query, context.sql_type)


def split(columns: list[Column], rows: int) -> dict[Key, Ints]:
    """The row numbers of each key. Rows with a NULL in their key are in none."""
    if not columns:
        return {(): np.arange(rows)}
    found = defaultdict(list)
    for row, key in enumerate(zip(*(c.values.to_pylist() for c in columns), strict=True)):
        found[key].append(row)
    return {key: np.array(rows) for key, rows in found.items() if None not in key}


def show_key(columns: list[Column], key: Key) -> str:
    """Such as acme, or ('acme', 2024) for several columns."""
    parts = []
    for column, value in zip(columns, key, strict=True):
        if column.kind is Kind.BOOLEAN:
            value = "true" if value else "false"
        elif column.kind is Kind.INSTANT:
            value = str(datetime(1970, 1, 1) + timedelta(seconds=value)).removesuffix(" 00:00:00")
        quoted = len(key) > 1 and column.kind in (*TEXTUAL, Kind.INSTANT)
        parts.append(quote_text(value) if quoted else str(value))
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
