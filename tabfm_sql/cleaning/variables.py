"""A column as both a feature and a label: its cells as numbers, and numbers as cells again."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.data.target import Target
from tabfm_sql.features.labels import blank_as_null
from tabfm_sql.features.readers import (
    NUMERIC,
    TEXTUAL,
    UNKNOWN,
    CategoryReader,
    InstantReader,
    NumberReader,
    map_distinct,
)
from tabfm_sql.features.roles import MAX_PLAIN_CATEGORIES, Role, is_id, is_key
from tabfm_sql.features.text.spelling import means_missing
from tabfm_sql.features.whole_numbers import is_named_like_amount, is_named_like_code
from tabfm_sql.series.frequency import DAY, MONDAY, WEEK, YEAR
from tabfm_sql.series.history import YEAR_9999

KEY, FREE_TEXT = "a key", "free text"
MOSTLY_UNIQUE = 0.7  # different values for each filled cell
MAX_COPIES = 5  # of a row, that are put down to a join or to loading it again
SENTENCE_SPACES = 5
FEW_CODES, MIN_KEYS = 30, 20  # different whole numbers
MAX_PLACES = 6
SKEWED = 0.5
INFINITY = 1e100  # as it is judged
_NUMBER_NAME = re.compile(
    r"(?i)(phone|mobile|(^|[\W_])(tel|fax|ssn|iban|imei|isbn|ean|gtin|upc|barcode|passport|card"
    r"|serial|tracking))([\W_]?(no|nr|num|number|\d))?$"
)
_LONG_NUMBER, _EMAIL = r"^([^\d]*\d){7}", r"^\s*[^@\s]+@[^@\s]+\.\pL+\s*$"


class Variable(ABC):
    def __init__(self, column: Column, identifies: str | None = None) -> None:
        self.column = column.without_rows()
        self.identifies = identifies  # KEY or FREE_TEXT, which are never predicted

    @abstractmethod
    def read(self, column: Column) -> Floats:
        """NaN for a cell without a usable value."""

    @abstractmethod
    def write(self, values: Floats) -> pa.Array:
        """As text that DuckDB casts to the column's type."""

    @abstractmethod
    def features(self, column: Column, values: Floats) -> list[Column]:
        """What a model reads of cells that `read` has given these ``values``."""

    def gaps(self, column: Column) -> Flags:
        return np.asarray(blank_as_null(column).values.is_null())


class Categorical(Variable):
    """Its values are class codes, and UNKNOWN for a category that the sample does not have."""

    def __init__(self, column: Column, identifies: str | None = None) -> None:
        super().__init__(column, identifies)
        column = blank_as_null(column)
        self._read = CategoryReader(column, min_rows=1)
        self.count = len(self._read.codes)
        self._cells = replace(column, values=pa.array(self._read.codes.keys(), column.values.type))

    def read(self, column: Column) -> Floats:
        return np.where(self.gaps(column), np.nan, self._read(column))

    def write(self, values: Floats) -> pa.Array:
        return _as_text(replace(self._cells, values=self._cells.values.take(values.astype(int))))

    def features(self, column: Column, values: Floats) -> list[Column]:
        if self.identifies == FREE_TEXT:
            return [column]
        codes = pa.array(np.nan_to_num(values, nan=UNKNOWN).astype(int), mask=np.isnan(values))
        return [Column(column.path, "BIGINT", Kind.INTEGER, codes, column.sizes)]


class Numeric(Variable):
    """Numbers, dates or durations, which may be written as text."""

    def __init__(
        self,
        column: Column,
        read: NumberReader | InstantReader,
        is_for_anomalies: bool,
        identifies: str | None = None,
    ) -> None:
        """For anomalies, skewed amounts are read on a log scale, and infinity counts."""
        super().__init__(column, identifies)
        self._read, self.is_date = read, isinstance(read, InstantReader)
        self._is_for_anomalies = is_for_anomalies
        values = _usable(read, column)
        filled = np.flatnonzero(~np.isnan(values))
        distinct, first = np.unique(values[filled], return_index=True)
        self._low, self._high = distinct[0], distinct[-1]
        is_single = column.sql_type == "FLOAT"  # whose 19.99 is 19.9899997... as a double
        self.step, self._places = grid_of(
            distinct.astype(np.float32).astype(str).astype(float) if is_single else distinct
        )
        # Text keeps its spelling, and very long numbers their digits, by copying the nearest cell.
        self._copied: tuple[Floats, pa.Array] | None = None
        if column.kind is Kind.TEXT or (isinstance(read, NumberReader) and read.origin):
            cells = column.values.take(filled[first]).cast(pa.string())
            self._copied = distinct[:-1] / 2 + distinct[1:] / 2, cells
        self._log_unit = None
        if is_for_anomalies and not self.is_date:
            self._log_unit = _log_unit(values[filled].clip(*fences(distinct)))
        self._fences = fences(self.scaled(distinct))

    def read(self, column: Column) -> Floats:
        values = _usable(self._read, column)
        if self._is_for_anomalies and not self.is_date and pa.types.is_floating(column.values.type):
            cells = column.values.to_numpy(zero_copy_only=False)
            values = np.where(np.isinf(cells), np.sign(cells) * INFINITY, values)
        return self.scaled(values)

    def scaled(self, values: Floats) -> Floats:
        return values if self._log_unit is None else np.arcsinh(values / self._log_unit)

    def unscaled(self, values: Floats) -> Floats:
        return (
            values if self._log_unit is None else np.sinh(values.clip(-700, 700)) * self._log_unit
        )

    def step_at(self, value: float) -> float:
        """How far apart the values that it reads lie there."""
        around = self.unscaled(np.array(value)) + np.array([-0.5, 0.5]) * self.step
        return float(np.ptp(self.scaled(around)))

    def clipped(self, values: Floats) -> Floats:
        """So that a model does not learn from a typing error such as 99999999."""
        return values.clip(*self._fences)

    def write(self, values: Floats) -> pa.Array:
        """Within the range that the column has, and in its steps."""
        values = self.unscaled(values).clip(self._low, self._high)
        if self._copied:
            borders, cells = self._copied
            return cells.take(np.searchsorted(borders, values))
        if self.step:
            steps = np.round((values - self._low) / self.step)
            values = np.round(self._low + steps * self.step, self._places) + 0.0
        return _as_text(replace(self.column, values=pa.array(values)))

    def features(self, column: Column, values: Floats) -> list[Column]:
        """A date comes as its parts, since a model would read a missing one as the mean date."""
        parts = [self.clipped(values)]
        if self.is_date:
            parts += [values % YEAR, (values - MONDAY) % WEEK // DAY, values % DAY]
        return [
            Column((*column.key, at), "DOUBLE", Kind.FRACTION, pa.array(part, from_pandas=True))
            for at, part in enumerate(parts)
        ]

    def gaps(self, column: Column) -> Flags:
        """A remark such as 'on request' has no value either, but it is not overwritten."""
        if column.kind is Kind.TEXT:
            return map_distinct(column.values, means_missing, null=1) == 1
        return super().gaps(column)


def variable_of(
    column: Column,
    role: Role,
    rows: float,
    filled: int,
    is_categorical: bool,
    is_for_anomalies: bool,
) -> Variable | None:
    """None for a column with no usable value.

    It is sampled from that many ``rows``, and is ``filled`` in that many different ones.
    """
    cells = blank_as_null(column).values.drop_null()
    if not len(cells):
        return None
    count = pc.count_distinct(cells).as_py()
    # Where a few categories repeat whole rows, those are no copies.
    originals = max(filled, len(cells) / MAX_COPIES) if count > MAX_PLAIN_CATEGORIES else len(cells)
    is_unique = count > max(2, MOSTLY_UNIQUE * originals)
    if is_categorical:
        return Categorical(column)
    if is_key(column) or is_id(column) or _identifies_someone(column, cells):
        return Categorical(column, KEY)
    read = role.read
    if column.kind not in TEXTUAL:  # a role has no reader for a constant
        is_date = column.kind is Kind.INSTANT
        read = InstantReader(column.sql_type) if is_date else NumberReader.fit(column)
    if not isinstance(read, NumberReader | InstantReader):
        if column.sql_type.startswith("ENUM"):
            return Categorical(column)
        spaces = pc.mean(pc.count_substring(cells, " ")).as_py()
        if is_unique:
            return Categorical(column, FREE_TEXT if role.name == "text" or spaces else KEY)
        return Categorical(column, FREE_TEXT if spaces >= SENTENCE_SPACES else None)
    values = _usable(read, column)
    if not len(distinct := np.unique(values[~np.isnan(values)])):
        return None
    if read.context_type == "BOOLEAN":
        return Categorical(column)
    if column.kind in NUMERIC:
        is_whole = not (distinct % 1).any()
        if len(distinct) <= 2 or (is_whole and _are_codes(column, distinct, len(cells))):
            return Categorical(column, KEY if is_unique else None)
        is_count = count == originals >= MIN_KEYS and distinct[-1] < distinct[0] + 1.1 * rows
        if is_whole and is_count:  # the rows are numbered
            return Numeric(column, read, False, KEY)
    return Numeric(column, read, is_for_anomalies)


def _usable(read: NumberReader | InstantReader, column: Column) -> Floats:
    """A date in the year 9999 stands for no date."""
    values = read(column)
    return (
        np.where(values < YEAR_9999, values, np.nan) if isinstance(read, InstantReader) else values
    )


def fences(distinct: Floats) -> tuple[float, float]:
    """Far outside the middle 96% of a column's different values, which are in order."""
    ends = len(distinct) // 50 + (len(distinct) > 10)
    low, high = distinct[ends], distinct[-1 - ends]
    with np.errstate(over="ignore"):
        return float(low - 2 * (high - low)), float(high + 2 * (high - low))


def _identifies_someone(column: Column, cells: pa.Array) -> bool:
    """Email addresses, and long numbers named as those of phones or cards, however they repeat."""
    is_named = column.kind in (Kind.TEXT, *NUMERIC) and _NUMBER_NAME.search(column.name)
    if not (is_named or column.kind is Kind.TEXT):
        return False
    if column.kind is Kind.FRACTION and (NumberReader("")(column) % 1 > 0).any():
        return False
    texts, pattern = cells.cast(pa.string()), _LONG_NUMBER if is_named else _EMAIL
    return bool(pc.mean(pc.match_substring_regex(texts, pattern)).as_py() > 0.5)


def _are_codes(column: Column, distinct: Floats, filled: int) -> bool:
    """Whole numbers such as accounts or HTTP statuses, between which no other number lies."""
    if is_named_like_code(column):
        return True
    if is_named_like_amount(column) or len(distinct) > min(FEW_CODES, filled / 5):
        return False
    is_one_width = distinct[0] >= 100 and len({*np.log10(distinct).astype(int)}) == 1
    return bool(is_one_width and np.ptp(distinct) > 3 * len(distinct) * grid_of(distinct)[0])


def grid_of(distinct: Floats) -> tuple[float, int]:
    """The step in which the values go, such as 0.01 or a day, and its decimal places; else 0."""
    largest = np.abs(distinct).max()
    for places in range(MAX_PLACES + 1):
        # A DECIMAL does not always become the nearest double.
        if largest < 1e15 / 10**places and np.allclose(distinct.round(places), distinct, 1e-15, 0):
            units = np.round(distinct * 10**places).astype(np.int64)
            return int(np.gcd.reduce(np.diff(units))) / 10**places, places
    return 0.0, 0


def _log_unit(values: Floats) -> float | None:
    """For asinh(value / unit), a logarithm that also takes zeros and negative numbers."""
    positive = values[values > 0]
    if np.mean(values < 0) > 0.02 or len(np.unique(positive)) < 3:
        return None
    unit = np.quantile(positive, 0.05) / (1 if np.mean(values == 0) > 0.02 else 4)
    logs = np.arcsinh(positive / unit)
    before, after = (Target.of_numbers(each).skewness for each in (positive, logs))
    return float(unit) if before > max(SKEWED, abs(after)) else None


def _as_text(column: Column) -> pa.Array:
    values = column.values
    if column.kind is Kind.BOOLEAN:
        values = values.cast(pa.bool_())
    elif column.kind is Kind.DURATION:
        has_days = column.sql_type == "INTERVAL"
        values = pa.array((_clock(each, has_days) for each in values.to_pylist()), pa.string())
    elif column.kind is Kind.INSTANT:
        seconds = np.asarray(values)
        if column.sql_type == "DATE":
            values = pa.array((seconds // DAY).astype(np.int32), pa.date32())
        else:
            values = pa.array(seconds.round().astype(np.int64), pa.timestamp("s")).cast(pa.string())
            if "ZONE" in column.sql_type or "TZ" in column.sql_type:
                values = pc.binary_join_element_wise(values, "+00", "")
    elif column.kind is Kind.INTEGER and pa.types.is_floating(values.type):
        values = values.cast(pa.int64(), safe=False)
    return values.cast(pa.string())


def _clock(seconds: float, has_days: bool) -> str:
    """As a TIME is written, or an INTERVAL."""
    sign = "-" * (seconds < 0)
    whole, microseconds = divmod(round(abs(seconds) * 10**6), 10**6)
    days, whole = divmod(whole, int(DAY)) if has_days else (0, whole)
    clock = f"{sign}{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"
    clock += f".{microseconds:06}".rstrip("0").rstrip(".")
    return f"{sign}{days} days {clock}" if days else clock
