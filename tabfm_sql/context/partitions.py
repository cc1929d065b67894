"""A pool's rows by the values of their partition_by columns. Keys match exactly, or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.context.pool import Pool
from tabfm_sql.data.arrays import Ints
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.errors import DataError, NothingToLearnError, TabFMError
from tabfm_sql.features.labels import choose_positive, label_column
from tabfm_sql.features.readers import NUMERIC, TEXTUAL, mismatch
from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.runtime.progress import notify

Key = tuple[Any, ...]


class Partitions:
    """Without partition_by there is one, under the key ()."""

    def __init__(self, whole: Pool) -> None:
        self.whole, self.options = whole, whole.options
        self.key_columns = _key_columns(whole.frame, self.options.partition_by)
        self._rows = rows_by_key(self.key_columns, len(whole))
        label = whole.frame.named(self.options.label_col)
        if self.options.has_label and (not self._rows or label[0].is_empty):
            raise self._no_rows()

    def each[T](self, work: Callable[[Key, Pool], Iterable[T]]) -> list[T]:
        """What ``work`` gives for each partition that has something to learn from.

        It is an error if none has.
        """
        found: list[T] = []
        skipped: list[NothingToLearnError] = []
        for key in self.keys:
            try:
                with self.naming(key):
                    pool = self.pool(key)
                    found += work(key, pool) if pool else ()
            except NothingToLearnError as error:
                skipped.append(error)
        if len(skipped) == len(self._rows):
            raise skipped[0]
        for reason in skipped:
            notify(f"{reason} It gets no result.")
        return found

    @property
    def keys(self) -> list[Key]:
        return sorted(self._rows)

    @cached_property
    def positive(self) -> str | None:
        """The class that metrics and reasons are about, if all partitions together have two."""
        label = label_column(self.whole.frame, self.options.label_col, self.options.task)
        return choose_positive(label, self.whole.weight, self.options)

    def size(self, key: Key) -> int:
        return len(self._rows.get(key, ()))

    def rows(self, key: Key) -> Pool:
        """All the rows of one partition, in the order that they came."""
        return self.whole.take(self._rows[key]) if key else self.whole

    def pool(self, key: Key) -> Pool | None:
        """The labelled rows of one partition."""
        if key not in self._rows:
            return None
        pool = self.rows(key).labelled()
        if pool is None and not key:
            raise self._no_rows()
        return pool

    def route(self, query: Frame) -> dict[Key, Ints]:
        columns = [comparable(query.columns[c.key], c) for c in self.key_columns]
        return rows_by_key(columns, query.rows)

    def show(self, key: Key) -> str | None:
        return _show_key(self.key_columns, key) if key else None

    @contextmanager
    def naming(self, key: Key) -> Iterator[None]:
        """Errors raised inside name their partition."""
        try:
            yield
        except TabFMError as error:
            if key:
                error.args = (f"In partition {self.show(key)}: {error}",)
            raise

    def _no_rows(self) -> DataError:
        options = self.options
        needs = [f"a value in {quote_name(name)}" for name in options.not_null]
        before = f", before {options.as_of}" if options.as_of else ""
        return DataError(
            f"The context has no rows with {' and '.join(needs)}{before}. "
            "Give it rows whose label is known."
        )


def _key_columns(frame: Frame, names: tuple[str, ...] | None) -> list[Column]:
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


def rows_by_key(columns: list[Column], rows: int) -> dict[Key, Ints]:
    """The row numbers of each key. Rows with a NULL in their key are in none."""
    if not columns:
        return {(): np.arange(rows)}
    table = pa.table(
        [*(column.values for column in columns), np.arange(rows)],
        [*map(str, range(len(columns))), "row"],
    )
    names = table.column_names[:-1]
    groups = table.drop_null().group_by(names, use_threads=False).aggregate([("row", "list")])
    parts = (
        map(int if column.sql_type == "BIGNUM" else _plain, groups[name].to_pylist())
        for name, column in zip(names, columns, strict=True)
    )
    members = (at.values.to_numpy() for at in groups["row_list"])
    return dict(zip(zip(*parts, strict=True), members, strict=True))


def _plain(value: Any) -> Any:
    """As in SQL, the DECIMAL 0.1 equals the DOUBLE 0.1."""
    is_short_fraction = isinstance(value, Decimal) and Decimal(repr(float(value))) == value != int(
        value
    )
    return float(value) if is_short_fraction else value


def _show_key(columns: list[Column], key: Key) -> str:
    """Such as acme, or ('acme', 2024) for several columns."""
    parts = []
    for column, value in zip(columns, key, strict=True):
        if column.kind is Kind.BOOLEAN:
            value = "true" if value else "false"
        elif column.kind is Kind.INSTANT:
            value = _show_instant(Decimal(str(value)))
        quoted = len(key) > 1 and column.kind in (*TEXTUAL, Kind.INSTANT)
        parts.append(quote_text(value) if quoted else str(value))
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _show_instant(seconds: Decimal) -> str:
    """With as many digits as it takes. Nanoseconds reach only to the year 2262."""
    nanoseconds = int(seconds * 10**9)
    instant: np.datetime64 = np.datetime64(nanoseconds // 1000, "us")
    if nanoseconds % 1000:
        instant = np.datetime64(nanoseconds, "ns")
    return str(np.datetime_as_string(instant, unit="auto")).replace("T", " ")
