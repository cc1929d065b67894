"""Rows as flat Arrow columns that remember their SQL types."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.errors import DataError, Fix
from tabfm_sql.names import fold, quote_name, quote_text

ColumnKey = tuple[str | int, ...]  # the same for the same column on both sides
TAG_SEPARATOR, KEY_SEPARATOR = "\x1f", "\x1e"  # between tags or entries, and after an entry's key


class Kind(Enum):
    """What SQL's types come down to, with the Arrow type of a column's values."""

    INTEGER = "an integer type, or a decimal without places"
    FRACTION = "a finite or infinite float64, or a decimal; NaN is NULL"
    BOOLEAN = "int8"
    TEXT = "string"
    UUID = "string in the usual form"
    INSTANT = "float64 seconds since 1970 in UTC"
    DURATION = "float64 seconds"
    OTHER = "int8 zeros, which tell only which rows are NULL; or a LIST's or MAP's parts joined"


@dataclass(frozen=True, eq=False)
class Column:
    path: tuple[str | int, ...]  # a column's name, then a STRUCT's field or an ARRAY's position
    sql_type: str
    kind: Kind
    values: pa.Array
    sizes: tuple[int, ...] = ()  # of the ARRAYs that it is part of
    frozen_reader: tuple[Any, ...] = ()  # see features.inference.freeze_reader

    @property
    def name(self) -> str:
        """The name of the SQL column that this is, or is part of."""
        return str(self.path[0])

    @property
    def key(self) -> ColumnKey:
        return _key(self.path, self.sizes)

    @property
    def sql(self) -> str:
        """The expression that gives these values."""
        steps = (f".{quote_name(s)}" if isinstance(s, str) else f"[{s}]" for s in self.path)
        return "".join(steps)[1:]

    @property
    def is_empty(self) -> bool:
        return bool(self.values.null_count == len(self.values))

    @property
    def has_tags(self) -> bool:
        return self._is_joined and not self.has_entries

    @property
    def has_entries(self) -> bool:
        """Whether it is a MAP to numbers."""
        return self._is_joined and self.sql_type.startswith("MAP")

    @property
    def _is_joined(self) -> bool:
        return self.kind is Kind.OTHER and bool(pa.types.is_large_string(self.values.type))

    def without_rows(self) -> Column:
        """Its name and type alone."""
        return replace(self, values=pa.nulls(0, self.values.type))

    def refuse(self, cause: str, advice: str, fix: Fix | None = None) -> DataError:
        """A part of a STRUCT or an ARRAY cannot be replaced by itself, so it gets no ``fix``."""
        fixes = [fix] if fix and (len(self.path) == 1 or fix.exclude) else []
        return DataError(f"Column {self.sql} {cause}. {advice}.", fixes)


@lru_cache(maxsize=1 << 14)  # every batch of query rows makes its columns anew
def _key(path: tuple[str | int, ...], sizes: tuple[int, ...]) -> tuple[str | int, ...]:
    return (*(fold(step) if isinstance(step, str) else step for step in path), *sizes)


class Frame:
    def __init__(self, columns: Iterable[Column], rows: int) -> None:
        self.columns = {column.key: column for column in columns}
        self.rows = rows

    def named(self, name: str) -> list[Column]:
        """The column of that name, or its parts."""
        name = fold(name)
        return [column for key, column in self.columns.items() if key[0] == name]

    def require(self, columns: Iterable[Column], side: str) -> None:
        for column in columns:
            if column.key not in self.columns:
                raise column.refuse(
                    f"is in the context, but the {side} has no such column, field or ARRAY size",
                    f"Add it, or write exclude := [{quote_text(column.name)}]",
                    Fix(column.name, exclude=True),
                )

    def updated(self, columns: Iterable[Column]) -> Frame:
        """With these in place of the columns of the same names."""
        return Frame([*self.columns.values(), *columns], self.rows)

    def take(self, rows: np.ndarray) -> Frame:
        at = pa.array(rows)
        taken = (replace(column, values=column.values.take(at)) for column in self.columns.values())
        return Frame(taken, len(rows))

    def order(self, first: Iterable[Column] = ()) -> np.ndarray:
        """Row numbers sorted by content, so the same whatever order the rows came in."""
        columns = dict.fromkeys([*first, *self.columns.values()])
        table = pa.table({str(i): column.values for i, column in enumerate(columns)})
        by = [(name, "ascending") for name in table.column_names]
        return np.asarray(pc.sort_indices(table, by), dtype=np.int64)

    def sha256(self) -> str:
        """A digest of the names, the types and the rows in any order."""
        return self.ordered_sha256(self.order())

    def ordered_sha256(self, order: np.ndarray | None = None) -> str:
        """A digest of the names, the types and the rows in that order, or in their present one."""
        digest = hashlib.sha256()
        for column in self.columns.values():
            if order is not None:  # one at a time, so that the rows are never held twice
                column = replace(column, values=column.values.take(order))
            # What lies under a NULL, or outside a slice, is arbitrary.
            values = pa.concat_arrays([column.values.drop_null()])
            digest.update(repr((column.key, column.sql_type)).encode())
            digest.update(np.packbits(np.asarray(column.values.is_valid())).tobytes())
            if pa.types.is_large_string(values.type):
                lengths = np.asarray(pc.binary_length(values))
                digest.update(lengths.tobytes())
                digest.update(values.buffers()[2][: lengths.sum()])
            elif len(values):
                digest.update(values.buffers()[1][: len(values) * values.type.byte_width])
        return digest.hexdigest()
