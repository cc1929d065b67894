"""A relation's rows as the series of each partition, with the covariates that are known ahead."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabfm_sql.context.partitions import comparable, rows_by_key
from tabfm_sql.context.pool import release_unused
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.data.target import REGRESSION
from tabfm_sql.errors import ArgumentError, DataError, Fix, LimitError
from tabfm_sql.features.encoders import Encoder
from tabfm_sql.features.labels import label_column
from tabfm_sql.features.plan import read_roles
from tabfm_sql.features.readers import NumberReader
from tabfm_sql.limits import MAX_HORIZON
from tabfm_sql.names import fold
from tabfm_sql.options import Options
from tabfm_sql.runtime.progress import notify
from tabfm_sql.series.frequency import HOUR, TOLERANCE, Frequency
from tabfm_sql.series.inference import may_be_repeated_hour
from tabfm_sql.series.panel import Panel, Series
from tabfm_sql.series.reading import NoFrequencyError, Observations, SeriesReader

SORTED_ROWS = 1 << 18
WITH_ZONE = "WITH TIME ZONE"
YEAR_9999 = 253_370_678_400  # less a day, in seconds. Warehouses write it for "no date"


@dataclass
class History:
    rows: Frame  # the time, the label and the covariates
    series: Ints  # of each row, from 0
    keys: Frame  # of each series
    names: list[str]  # of each series, for messages
    partition: Ints  # of each series
    options: Options
    zone: str  # the connection's TimeZone
    source: str  # as a user would write it after FROM
    future: Frame | None = None  # the time, the covariates, and any of the keys

    def partitions(self) -> Iterator[tuple[list[Panel], dict[int, str]]]:
        """For each partition, what `SeriesReader.read` gives. Series have their numbers here."""
        options = self.options
        label = label_column(self.rows, options.label_col, REGRESSION)
        read = NumberReader(label.sql_type)
        _check_times(replace(self.time, values=self.time.values.unique()))
        if label.is_empty:
            raise label.refuse(
                "has no values to forecast from", "Give it rows whose value is known"
            )
        zone = self.zone if WITH_ZONE in self.time.sql_type else None
        reader = SeriesReader(self.time.without_rows(), options, zone, self.source, self._name)
        members = _rows_of_series(self.series, self.keys.rows)
        by_partition = np.argsort(self.partition, kind="stable")
        partitions = np.split(by_partition, np.cumsum(np.bincount(self.partition))[:-1])
        unread = 0
        for numbers in partitions:
            encode = self._encoders([members[number] for number in numbers])

            def observations(number: int, encode: _Encoders = encode) -> Observations:
                at = members[number]
                times = _as_numbers(replace(self.time, values=self.time.values.take(at)))
                values = read(replace(label, values=label.values.take(at)))
                order = np.lexsort((values, times))
                return Observations(times[order], values[order], encode(self.rows, at[order]))

            try:
                panels, left_out = reader.read(numbers.tolist(), observations)
            except NoFrequencyError as error:  # one poor partition does not fail the rest
                if (unread := unread + 1) == len(partitions):
                    raise
                panels, left_out = [], dict.fromkeys(numbers.tolist(), f"no forecast: {error}")
            panels = [replace(panel, is_category=encode.is_category) for panel in panels]
            yield [self._with_future(panel, encode, reader) for panel in panels], left_out

    def release_rows(self) -> None:
        """Once the panels have been read, only they are needed."""
        count, self.series = self.rows.rows, self.series[:0].copy()
        self.rows = Frame([column.without_rows() for column in self.rows.columns.values()], 0)
        release_unused(count)

    def horizon(self, frequency: Frequency) -> int:
        """In steps. An INTERVAL is rounded up."""
        span = Frequency.parse(self.options.horizon or "")
        if not span.has_calendar:
            steps = span.length
        elif frequency.has_calendar:
            is_open = len(frequency.open_steps) / frequency.per_week if frequency.open_steps else 1
            steps = max(math.ceil(is_open * span.length / frequency.length - TOLERANCE), 1)
        else:
            raise ArgumentError("time_col holds numbers, so give horizon as a number of steps.")
        if steps > MAX_HORIZON:
            raise LimitError(
                f"horizon is {steps:,.0f} steps of {frequency}, and the limit is {MAX_HORIZON:,}. "
                "Shorten it, or add the rows up to longer steps."
            )
        return int(steps)

    @property
    def time(self) -> Column:
        return self.rows.named(self.options.time_col or "")[0]

    def _name(self, number: int) -> str:
        return f"The series {self.names[number]}" if self.keys.columns else "The history"

    def _encoders(self, members: list[Ints]) -> _Encoders:
        """Fitted on one partition's rows."""
        others = {fold(self.options.label_col), fold(self.time.name)}
        columns = [column for column in self.rows.columns.values() if column.key[0] not in others]
        own = Frame(columns, self.rows.rows).take(np.concatenate(members)) if columns else None
        roles = read_roles(own.columns.values(), self.options) if own else {}
        for column, role in roles.items():
            if not role.encoder and not self.options.partition_by:
                notify(f"The covariate {column.sql} is not used: {role.detail}.")
        used = {c.without_rows(): role.encoder for c, role in roles.items() if role.encoder}
        return _Encoders(used)

    @cached_property
    def _future_rows(self) -> list[Ints]:
        """Of each series. Keys that `future` lacks, as a calendar does, match every series."""
        assert self.future
        keys = [
            column for column in self.keys.columns.values() if column.key in self.future.columns
        ]
        theirs = [comparable(self.future.columns[column.key], column) for column in keys]
        found, rows = (
            rows_by_key(theirs, self.future.rows),
            [np.zeros(0, np.int64)] * self.keys.rows,
        )
        for key, numbers in rows_by_key(keys, self.keys.rows).items():
            for number in numbers if key in found else ():
                rows[number] = found[key]
        return rows

    @cached_property
    def _future_times(self) -> Floats:
        assert self.future
        time = self.future.columns.get(self.time.key)
        kinds = {
            (each.kind is Kind.INSTANT, each.kind is Kind.TEXT, WITH_ZONE in each.sql_type)
            for each in (time, self.time)
            if each
        }
        if time is None or len(kinds) > 1:
            raise self.time.refuse(
                f"is {self.time.sql_type} in the history, but not in future",
                f"Cast it there, as in {self.time.sql}::{self.time.sql_type}",
            )
        return _as_numbers(time)

    def _with_future(self, panel: Panel, encode: _Encoders, reader: SeriesReader) -> Panel:
        if self.future is None or not len(panel.is_category):
            return panel
        horizon = self.horizon(panel.frequency) + panel.frequency.clock_change
        return panel.of(self._extended(each, horizon, encode, reader) for each in panel.series)

    def _extended(
        self, series: Series, horizon: int, encode: _Encoders, reader: SeriesReader
    ) -> Series:
        assert self.future
        rows = self._future_rows[series.number]
        rows = rows[self._future_times[rows] > series.end]
        rows = rows[np.argsort(self._future_times[rows], kind="stable")]
        times = self._future_times[rows]
        ahead = series.positions(times) - len(series)
        is_used = (ahead >= 0) & (ahead < horizon) & series.grid.is_on_time(times)
        times, ahead, found = times[is_used], ahead[is_used], encode(self.future, rows[is_used])
        known = np.full((horizon, found.shape[1]), np.nan)
        by_content = np.lexsort(found.T)
        known[ahead[by_content]] = found[by_content]
        differs = ~np.isclose(known[ahead], found, equal_nan=True).all(1)
        frequency = series.grid.frequency
        if frequency.has_calendar and frequency.length <= HOUR:
            differs &= ~may_be_repeated_hour(frequency.wall_clock(times))
        if differs.any():
            raise DataError(
                f"{self._name(series.number)} has several rows in future for "
                f"{reader.show(times[differs][0])}, which differ. Give future one row for each "
                "step of each series, with the columns of series_by."
            )
        return replace(series, covariates=np.vstack([series.covariates, known]))


class _Encoders:
    """Covariates as numbers, read as AI_PREDICT reads features. An unknown category is NaN."""

    def __init__(self, encoders: dict[Column, Encoder]) -> None:
        self._encoders = encoders
        flags = [[each.role == "category"] * each.width for each in encoders.values()]
        self.is_category = np.array([flag for each in flags for flag in each], bool)

    def __call__(self, frame: Frame, rows: Ints) -> Floats:
        if not self._encoders:
            return np.zeros((len(rows), 0))
        frame.require(self._encoders, "future")
        own = Frame((frame.columns[column.key] for column in self._encoders), frame.rows).take(rows)
        x = np.hstack(
            [encode(own.columns[column.key]) for column, encode in self._encoders.items()]
        )
        return np.where(self.is_category & (x < 0), np.nan, x)


def _rows_of_series(series: Ints, count: int) -> list[Ints]:
    """Sorted a block at a time, since sorting all rows at once takes 16 bytes for each."""
    blocks = [series[first : first + SORTED_ROWS] for first in range(0, len(series), SORTED_ROWS)]
    sizes = sum((np.bincount(block, minlength=count) for block in blocks), np.zeros(count, int))
    order, free = np.empty(len(series), np.min_scalar_type(len(series))), np.cumsum(sizes) - sizes
    for number, block in enumerate(blocks):
        rows, own = np.argsort(block, kind="stable"), np.bincount(block, minlength=count)
        places = np.repeat(free - np.cumsum(own) + own, own) + np.arange(len(block))
        order[places] = number * SORTED_ROWS + rows
        free += own
    return np.split(order, free[:-1])


def _as_numbers(time: Column) -> Floats:
    return NumberReader("")(replace(time, kind=Kind.FRACTION))


def _check_times(time: Column) -> None:
    if len(time.path) > 1 or time.kind not in (Kind.INSTANT, Kind.INTEGER, Kind.FRACTION):
        raise time.refuse(
            f"is the time_col but is {time.sql_type[:60]}",
            f"Make it a date, a timestamp or a number, as in {time.sql}::TIMESTAMP for text such "
            f"as '2025-01-31', or strptime({time.sql}, '%Y-%m') for '2025-01'",
        )
    times, is_date = _as_numbers(time), time.kind is Kind.INSTANT
    if not np.isfinite(times).all() or (is_date and times.max() >= YEAR_9999):
        raise time.refuse(
            f"is the time_col and holds infinity{' or the year 9999' * is_date}",
            f"Leave those rows out: WHERE isfinite({time.sql})"
            + f" AND year({time.sql}) < 9999" * is_date,
        )
    if time.kind is Kind.INTEGER:
        for form, digits in (("%Y%m%d", 8), ("%Y%m", 6)):
            years, months = np.divmod(times // 10 ** (digits - 6), 100)
            if ((years >= 1900) & (years < 2200) & (months >= 1) & (months <= 12)).all():
                date = f"strptime({time.sql}::VARCHAR, '{form}')::DATE"
                raise time.refuse(
                    f"is the time_col and holds dates as numbers, such as {times[0]:.0f}",
                    f"Write {date}",
                    Fix(time.name, date),
                )
