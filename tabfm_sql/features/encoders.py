"""Encoders turn one column into the numbers that a model reads: [rows, width], NaN for missing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import KEY_SEPARATOR, TAG_SEPARATOR, Column
from tabfm_sql.features.readers import CategoryReader, counts_of, mismatch
from tabfm_sql.features.text.spelling import plain

Reader = Callable[[Column], Floats]

DAY = 86_400
OUTLIER_GAP = 100
MAX_TAGS = 100


class Encoder(Protocol):
    role: str
    width: int

    def __call__(self, column: Column) -> Floats: ...


class Number:
    """The value itself, unless it lies so far out that it would flatten all the others."""

    role, width = "number", 1

    def __init__(self, read: Reader, values: Floats) -> None:
        self._read = read
        self._clip = OutlierClipper(values)

    def __call__(self, column: Column) -> Floats:
        return self._clip(self._read(column))[:, None]


class Flag:
    """For a column that holds one value or nothing: whether the value is there."""

    role, width = "flag", 1

    def __init__(self, read: Reader, value: float) -> None:
        self._read, self._value = read, value

    def __call__(self, column: Column) -> Floats:
        return (self._read(column) == self._value).astype(np.float64)[:, None]


class Category:
    role, width = "category", 1

    def __init__(self, read: CategoryReader) -> None:
        self.read = read

    def __call__(self, column: Column) -> Floats:
        return self.read(column)[:, None]


class Tags:
    """For a LIST of text: a flag for each of the commonest tags, and how many tags a row has."""

    role = "tags"

    def __init__(self, column: Column) -> None:
        self._context_type = column.sql_type
        rows: Counter[str] = Counter()
        sets = set()
        for joined, count in counts_of(column.values).items():
            sets.add(tags := self._split(joined))
            rows.update(dict.fromkeys(sorted(tags), count))
        repeated = sorted((tag for tag in rows if rows[tag] > 1), key=lambda t: (-rows[t], t))
        self.tags, self.seen = repeated[:MAX_TAGS], len(rows)
        self.varies = len(sets) + bool(column.values.null_count) > 1
        self.width = len(self.tags) + 1

    def __call__(self, column: Column) -> Floats:
        if column.is_empty:
            return np.full((len(column.values), self.width), np.nan)
        if not column.has_tags:
            raise mismatch(column, self._context_type)
        encoded = column.values.dictionary_encode()
        sets = map(self._split, encoded.dictionary.to_pylist())
        table = [[*(tag in tags for tag in self.tags), len(tags)] for tags in sets]
        return np.array([*table, [np.nan] * self.width])[np.asarray(encoded.indices.fill_null(-1))]

    @staticmethod
    def _split(joined: str) -> frozenset[str]:
        return frozenset(map(plain, joined.split(TAG_SEPARATOR))) - {""}


class Entries:
    """For a MAP from text to numbers: the number of each of the commonest keys, or 0 without it."""

    role = "map"

    def __init__(self, column: Column) -> None:
        self._context_type = column.sql_type
        rows = counts_of(self._split(column)[1])
        repeated = sorted((key for key in rows if rows[key] > 1), key=lambda key: -rows[key])
        self.keys, self.seen = repeated[:MAX_TAGS], len(rows)
        self.width = len(self.keys)
        self._clips = [OutlierClipper(np.r_[0, each]) for each in self._read(column).T]

    def __call__(self, column: Column) -> Floats:
        if column.is_empty:
            return np.full((len(column.values), self.width), np.nan)
        if not column.has_entries:
            raise mismatch(column, self._context_type)
        pairs = zip(self._clips, self._read(column).T, strict=True)
        return np.column_stack([clip(values) for clip, values in pairs])

    def _read(self, column: Column) -> Floats:
        rows, keys, numbers = self._split(column)
        # The last column takes the keys that have none of their own.
        at = pc.index_in(keys, pa.array(self.keys, keys.type)).fill_null(self.width)
        table = np.zeros((len(column.values), self.width + 1))
        table[rows, np.asarray(at)] = np.where(np.isinf(numbers), np.nan, numbers)
        table[np.asarray(column.values.is_null())] = np.nan
        return table[:, :-1]

    @staticmethod
    def _split(column: Column) -> tuple[Ints, pa.Array, Floats]:
        """The row, the key and the number of every entry."""
        filled = pc.if_else(pc.equal(column.values, ""), None, column.values)
        entries = pc.split_pattern(filled, TAG_SEPARATOR)
        pairs = pc.split_pattern(entries.flatten(), KEY_SEPARATOR)
        numbers = np.asarray(pc.list_element(pairs, 1).cast(pa.float64()))
        return np.asarray(pc.list_parent_indices(entries)), pc.list_element(pairs, 0), numbers


class Instant:
    """Seconds since 1970, year, month, day and weekday, in UTC. Missing is the context's mean."""

    role, width = "date", 5

    def __init__(self, read: Reader, values: Floats) -> None:
        self._read = read
        self._clip = OutlierClipper(values)
        self._mean = np.nanmean(self._clip(values))

    def __call__(self, column: Column) -> Floats:
        seconds = self._read(column)
        seconds = np.where(np.isnan(seconds), self._mean, seconds)
        clipped = self._clip(seconds)
        days = (seconds // DAY).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        year = (clipped // DAY).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
        day, weekday = (days - months).astype(int) + 1, (days.astype(int) + 3) % 7
        return np.column_stack([clipped, year, months.astype(int) % 12 + 1, day, weekday])


class OutlierClipper:
    """Clips extreme outliers, so that one 1e300 does not flatten the column.

    Values beyond a hundredfold gap are clipped softly, which keeps their order. Other columns pass
    unchanged, but for a change of unit where their squares would not fit in a double.
    """

    def __init__(self, values: Floats) -> None:
        distinct = np.unique(values[~np.isnan(values)])
        self._centre = distinct[(len(distinct) - 1) // 2]
        reach = np.sort(np.abs(distinct / 2 - self._centre / 2))  # halved, so as not to overflow
        reach[1:] = reach[1:].clip(np.finfo(np.float64).tiny)
        first = max(len(reach) - max(3, len(reach) // 10 + 1), len(reach) // 2, 1)
        gaps = np.flatnonzero(reach[first + 1 :] / OUTLIER_GAP > reach[first:-1])
        self._limit = reach[first + gaps[0]] if len(gaps) else None
        size = self._limit or reach[-1]
        self._unit = 1.0 if size == 0 or 1e-100 < size < 1e100 else size

    def __call__(self, values: Floats) -> Floats:
        if self._limit is not None:
            offset = values / 2 - self._centre / 2
            excess = np.log(np.maximum(np.abs(offset), self._limit)) - np.log(self._limit)
            soft = self._centre + 2 * np.copysign(self._limit, offset) * (1 + np.tanh(excess / 8))
            values = np.where(excess > 0, soft, values)
        if self._unit != 1:
            with np.errstate(over="ignore"):
                values = values / self._unit
        return values.clip(-1e150, 1e150)
