"""Readers turn a column of either side into float64, with NaN for a missing cell.

A reader is fitted on the context's column. It reads each cell without regard to the others in its
batch, and casts a query column of another type where nothing is lost.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import DataError, Fix
from tabfm_sql.features.text import dates as text_dates
from tabfm_sql.features.text import numbers as text_numbers
from tabfm_sql.features.text.casts import number_cast, refuse_dates, unclear_mark
from tabfm_sql.features.text.spelling import TRUTH, holds_no_value, means_missing, plain
from tabfm_sql.names import quote_text

NUMERIC = (Kind.INTEGER, Kind.FRACTION, Kind.BOOLEAN)
TEXTUAL = (Kind.TEXT, Kind.UUID)
UNKNOWN = -1.0  # the code of a category that is NULL, unseen or seen once
_EXACT = Context(prec=80)


def counts_of(values: pa.Array) -> dict[Any, int]:
    """How often each value occurs, NULL aside, in order of value."""
    distinct, counts = pc.value_counts(values.drop_null()).flatten()
    return dict(sorted(zip(distinct.to_pylist(), counts.to_pylist(), strict=True)))


def map_distinct(values: pa.Array, read: Callable[[Any], float], null: float = math.nan) -> Floats:
    """``read`` of every cell, computed once for each distinct value."""
    encoded = values.dictionary_encode()
    table = np.array([*map(read, encoded.dictionary.to_pylist()), null], dtype=np.float64)
    indices = encoded.indices.fill_null(-1) if values.null_count else encoded.indices
    return table.take(indices.to_numpy())


def mismatch(column: Column, context_type: str) -> DataError:
    return column.refuse(
        f"is {column.sql_type} in the query but {context_type} in the context",
        "Cast one side so that both mean the same",
    )


@dataclass(frozen=True)
class NumberReader:
    context_type: str
    is_duration: bool = False
    origin: int = 0  # subtracted exactly, from values too large for a double to tell apart
    mark: str | None = None  # the decimal mark, if the context's text shows which it is
    unit: str | None = None  # the currency or other unit that the context's text is in

    @classmethod
    def fit(cls, column: Column) -> NumberReader:
        origin = 0
        if column.kind in NUMERIC and not pa.types.is_floating(column.values.type):
            rough = cls(column.sql_type)(column)
            if not column.is_empty and abs(middle := np.nanmedian(rough)) > 1e12:
                origin = int(middle)
        return cls(column.sql_type, column.kind is Kind.DURATION, origin)

    def __call__(self, column: Column) -> Floats:
        if column.is_empty:
            return np.full(len(column.values), np.nan)
        if column.kind not in ((Kind.DURATION,) if self.is_duration else (*NUMERIC, Kind.TEXT)):
            raise mismatch(column, self.context_type)
        if column.kind is not Kind.TEXT and not text_numbers.is_optional(self.unit):
            raise mismatch(column, f"text in {self.unit}")
        if column.kind is Kind.TEXT:
            numbers = map_distinct(column.values, lambda text: self._read_text(text, column))
        elif self.origin:
            numbers = map_distinct(column.values, self._from_origin)
        else:
            values = column.values
            if pa.types.is_decimal(values.type):
                values = values.cast(pa.float64(), safe=False)
            numbers = values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        is_infinite = np.isinf(numbers)
        return np.where(is_infinite, np.nan, numbers) if np.count_nonzero(is_infinite) else numbers

    def _from_origin(self, value: Any) -> float:
        return float(_EXACT.subtract(Decimal(value), self.origin))

    def _read_text(self, text: str, column: Column) -> float:
        shown = quote_text(text[:40])
        number = text_numbers.parse_number(text)
        if number is None:
            if self.context_type == "BOOLEAN" and plain(text) in TRUTH:
                return TRUTH[plain(text)]
            # Where the context is typed, an unknown word is more likely another coding than a gap.
            if means_missing(text) or (self.unit is not None and holds_no_value(text)):
                return math.nan
            cast = number_cast(column, self.mark)
            raise column.refuse(
                f"is read as numbers, but holds {shown}",
                f"Correct it, or write {cast}, with which a cell without digits is missing",
                Fix(column.name, cast),
            )
        units = {number.unit, self.unit or ""}
        agree = len(units) == 1 or ("" in units and all(map(text_numbers.is_optional, units)))
        if not agree and number.with_point != 0:
            raise column.refuse(
                f"holds {shown}, which is in another unit than the context's numbers",
                "Convert both sides to plain numbers in one unit",
            )
        if number.is_bare_whole:
            return self._from_origin(text_numbers.tidy(text))
        # '1.234' is what DuckDB would read it as, unless the context writes decimals with a comma.
        mark = self.mark or ("," if number.with_point is None else ".")
        value = number.with_point if mark == "." else number.with_comma
        is_unclear = "," in text or "INT" in self.context_type
        if value is None or (not self.mark and number.is_ambiguous and is_unclear):
            raise unclear_mark(column, text)
        return value - self.origin


@dataclass(frozen=True)
class InstantReader:
    """Seconds since 1970 in UTC. A value without a zone counts as UTC."""

    context_type: str
    day_first: bool | None = None  # if the context's text shows it

    def __call__(self, column: Column) -> Floats:
        if column.kind is Kind.TEXT:
            return map_distinct(column.values, lambda text: self._read_text(text, column))
        if column.kind is not Kind.INSTANT and not column.is_empty:
            raise mismatch(column, self.context_type)
        return np.asarray(column.values.cast(pa.float64()).to_numpy(zero_copy_only=False))

    def _read_text(self, text: str, column: Column) -> float:
        if holds_no_value(text):
            return math.nan
        date = text_dates.parse_date(text) or text_dates.WrittenDate(None, None)
        day_first = date.month_first is None if self.day_first is None else self.day_first
        seconds = date.day_first if day_first else date.month_first
        if seconds is None or (self.day_first is None and date.is_ambiguous):
            raise refuse_dates(
                column, f"is read as dates, but {quote_text(text[:40])} is not clearly one"
            )
        return seconds


class CategoryReader:
    """Codes in sorted order for the values that the context has often enough, else UNKNOWN."""

    def __init__(self, column: Column, min_rows: int = 2) -> None:
        self._column_type, self._kind = column.sql_type, column.kind
        counts = counts_of(column.values)
        self._commonest: dict[str, str] = {}
        if column.kind in TEXTUAL:
            for text in sorted(counts, key=lambda text: -counts[text]):
                self._commonest.setdefault(plain(text), text)
        merged: Counter[Any] = Counter()
        for value, count in counts.items():
            merged[self._respell(value) if count == 1 else value] += count
        self.seen = len(merged)
        kept = sorted(value for value, count in merged.items() if count >= min_rows)
        self.codes = {value: float(code) for code, value in enumerate(kept)}
        self._values = set(merged)
        # 'F' is a grade or a sex, unless the context has a word for true as well.
        truths = {TRUTH.get(text) for text in self._commonest}
        self._truth = TRUTH if {0.0, 1.0} <= truths or column.kind in NUMERIC else {}

    def __call__(self, column: Column) -> Floats:
        if column.is_empty:
            return np.full(len(column.values), UNKNOWN)
        if column.kind is self._kind or (column.kind in TEXTUAL and self._kind in TEXTUAL):
            return map_distinct(column.values, self._code, UNKNOWN)
        comparable = {column.kind, self._kind} <= {*NUMERIC, Kind.TEXT}
        if not comparable or not self._numbers:
            raise mismatch(column, self._column_type)
        return map_distinct(column.values, lambda value: self._cast(value, column), UNKNOWN)

    def has_seen_none(self, column: Column) -> bool:
        """Whether the column has text, and the context has none of it in any spelling."""
        if column.kind not in TEXTUAL or column.is_empty:
            return False
        texts = (text.as_py() for text in column.values.drop_null().unique())
        return not any(self._respell(t) in self._values or self._code(t) != UNKNOWN for t in texts)

    def _respell(self, value: Any) -> Any:
        return self._commonest.get(plain(value), value) if self._commonest else value

    def _code(self, value: Any) -> float:
        if (code := self.codes.get(value)) is not None:
            return code
        value = self._respell(value)
        if value not in self._values and self._numbers:  # such as '1.0' for '1'
            matches = self._numbers.get(self._as_number(value), [])
            value = matches[0] if len(matches) == 1 else value
        return self.codes.get(value, UNKNOWN)

    @cached_property
    def _numbers(self) -> dict[Any, list[Any]]:
        """The context's categories by what they are as numbers, such as 501 for '00501'."""
        by_number: dict[Any, list[Any]] = {}
        for value in self._values:
            if (number := self._as_number(value)) is not None:
                by_number.setdefault(number, []).append(value)
        return by_number

    def _cast(self, value: Any, column: Column) -> float:
        matches = self._numbers.get(self._as_number(value), [])
        if len(matches) > 1:
            raise mismatch(column, self._column_type)
        return self.codes.get(matches[0], UNKNOWN) if matches else UNKNOWN

    def _as_number(self, value: Any) -> Decimal | None:
        text = plain(str(value))
        try:
            number = Decimal(self._truth.get(text, text))
        except ArithmeticError:
            return None
        return number if number.is_finite() else None
