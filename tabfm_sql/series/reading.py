"""From each series' times and values to panels, or to a refusal with the GROUP BY to write."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import DataError
from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.series.frequency import HOUR, UNITS, Frequency, Grid
from tabfm_sql.series.inference import EXACT, fit_grid, infer_frequency, may_be_repeated_hour
from tabfm_sql.series.panel import Panel, Series
from tabfm_sql.series.seasons import find_seasons

MAX_STEPS = 100_000  # of a series; earlier ones are left out
LONGEST_GAP = 20  # times a series' number of rows; what came before a longer one is left out
OWN_FREQUENCY_ROWS = 8  # from which a series may have another frequency than the others
BUCKETS = ("minute", "hour", "day", "week", "month", "year")


class Observations(NamedTuple):
    """The rows of one series, sorted by time."""

    times: Floats
    values: Floats
    covariates: Floats  # [rows, covariates]


class NoFrequencyError(DataError):
    """The times of the series that were read together show no regular step."""


@dataclass(frozen=True)
class SeriesReader:
    time: Column  # only its name and type matter
    options: Options
    zone: str | None = None  # of a TIMESTAMPTZ column
    source: str = "history"  # the relation, as a user would write it after FROM
    name: Callable[[int], str] = lambda _: "The series"

    def read(
        self, numbers: list[int], rows_of: Callable[[int], Observations]
    ) -> tuple[list[Panel], dict[int, str]]:
        """A panel for each frequency, and why each series that is in none could not be read."""
        times, left_out, shared = {}, {}, np.zeros(0)
        for number in numbers:
            check_cancelled()
            rows = rows_of(number)
            if not np.array_equal(own := self._distinct(number, rows.times), shared):
                shared = own  # most series have the same times, which are then held once
            if np.isnan(rows.values).all():
                left_out[number] = "no forecast: it has no values"
            else:
                times[number] = shared
        pending, panels = list(times), []
        frequency = self._frequency([times[number] for number in pending]) if pending else None
        while frequency and (grids := self._grids(frequency, {n: times[n] for n in pending})):
            series = [self._series(number, grid, rows_of(number)) for number, grid in grids.items()]
            seasons = find_seasons(frequency, [each.values for each in series])
            panels.append(Panel(frequency, series, seasons))
            pending = [number for number in pending if number not in grids]
            long = [times[n] for n in pending if len(times[n]) >= OWN_FREQUENCY_ROWS]
            frequency = None if self.options.frequency else self._infer(long)
        if pending and (not panels or len(pending) > len(times) / 2):
            raise self._irregular([times[number] for number in pending], frequency)
        for number in pending:
            left_out[number] = (
                f"no forecast: its times are not {panels[0].frequency} apart, as those of the "
                f"others are. Write {self._group_by(panels[0].frequency)}"
            )
        return panels, left_out

    @property
    def _has_calendar(self) -> bool:
        return self.time.kind is Kind.INSTANT

    def _infer(self, times: list[Floats]) -> Frequency | None:
        return infer_frequency(times, self._has_calendar, self.zone)

    def _frequency(self, times: list[Floats]) -> Frequency | None:
        if self.options.frequency:
            frequency = replace(Frequency.parse(self.options.frequency), zone=self.zone)
            if frequency.has_calendar != self._has_calendar:
                raise self.time.refuse(
                    f"is the time_col and is {self.time.sql_type}, but frequency is {frequency}",
                    "Give frequency as an INTERVAL for dates and timestamps, or else as a number",
                )
            return frequency if fit_grid(frequency, times[0]) else replace(frequency, zone=None)
        if max(map(len, times)) == 1:
            raise NoFrequencyError(
                f"Column {self.time.sql} has one time for each series, which shows no frequency. "
                "Check series_by, or write frequency := '1 day' or another step."
            )
        return self._infer(times)

    def _grids(self, frequency: Frequency, times: dict[int, Floats]) -> dict[int, Grid]:
        """Of the series that have this frequency. A monthly one among daily ones does not."""
        grids: dict[int, Grid] = {}
        previous, grid = np.zeros(0), None
        for number, own in times.items():
            check_cancelled()
            if own is not previous:
                previous, grid = own, fit_grid(frequency, own)
                if grid and not self.options.frequency and self._is_coarser(own, frequency):
                    grid = None
            if grid:
                grids[number] = grid
        return grids

    def _is_coarser(self, times: Floats, frequency: Frequency) -> bool:
        if len(times) < OWN_FREQUENCY_ROWS or np.diff(times).min() < 1.5 * frequency.length:
            return False
        own = self._infer([times])
        return bool(own and own.length > frequency.length and np.ptp(np.diff(times)) < own.length)

    def _series(self, number: int, grid: Grid, rows: Observations) -> Series:
        steps, is_known = grid.steps(rows.times), ~np.isnan(rows.values)
        known = steps[is_known]
        known = known[known > known.max() - MAX_STEPS]
        gaps = np.flatnonzero(np.diff(known) > LONGEST_GAP * max(len(known), 20))
        first, last = int(known[gaps[-1] + 1 if len(gaps) else 0 :].min()), int(known.max())
        is_kept = (steps >= first) & (steps <= last)
        at, size = steps[is_kept & is_known] - first, last - first + 1
        counts = np.bincount(at, minlength=size)  # over 1 only in the hour that clocks repeat
        values = np.bincount(at, rows.values[is_kept & is_known] / counts[at], size).astype(float)
        values[counts == 0] = np.nan
        covariates = np.full((size, rows.covariates.shape[1]), np.nan)
        covariates[steps[is_kept] - first] = rows.covariates[is_kept]
        return Series(number, grid, first, values, float(rows.times[is_known][-1]), covariates)

    def _distinct(self, number: int, times: Floats) -> Floats:
        repeated = times[1:][np.diff(times) == 0]
        if not len(repeated):
            return times
        distinct = np.unique(times)
        is_local = self._has_calendar and not self.zone and len(distinct) > 24
        is_twice = len(np.unique(repeated)) == len(repeated)
        if is_local and is_twice and np.diff(distinct).min() <= HOUR:
            repeated = repeated[~may_be_repeated_hour(repeated)]
        if not len(repeated):
            return distinct
        frequency = self._infer([distinct])
        raise DataError(
            f"{self.name(number)} has several rows for {self.show(repeated[0])}, and needs one for "
            "each step. If another column tells them apart, add it to series_by. Or add them up:\n"
            f"    {self._group_by(None if frequency else self._bucket([distinct]))}"
        )

    def _irregular(self, times: list[Floats], frequency: Frequency | None) -> DataError:
        if frequency and self.options.frequency:
            cause = f"does not have one row for each step of {frequency}. Add the rows up"
        else:
            frequency, cause = self._bucket(times), "has no regular frequency. Add the rows up"
            if step := self._sparse_step(times):
                cause = (
                    "has no regular frequency. If most steps just have no row, name the step, as "
                    f"in frequency := {quote_text(str(step)) if self._has_calendar else step}. "
                    "Or add the rows up"
                )
        return NoFrequencyError(f"Column {self.time.sql} {cause}:\n    {self._group_by(frequency)}")

    def _sparse_step(self, times: list[Floats]) -> Frequency | None:
        """The longest round step that every time falls on."""
        lengths = [UNITS[unit] for unit in reversed(BUCKETS)] if self._has_calendar else [1]
        steps = (Frequency(length, self._has_calendar, zone=self.zone) for length in lengths)
        return next((s for s in steps if all(fit_grid(s, each, EXACT) for each in times)), None)

    def _bucket(self, times: list[Floats]) -> Frequency:
        """A round step that most often has a row."""
        gaps = np.concatenate([np.diff(each) for each in times])
        wanted = 2 * float(np.median(gaps)) if len(gaps) else 1.0
        if not self._has_calendar:
            return Frequency(10.0 ** np.ceil(np.log10(wanted)), has_calendar=False)
        lengths = [UNITS[unit] for unit in BUCKETS]
        return Frequency(next((each for each in lengths if each >= wanted), lengths[-1]))

    def _group_by(self, frequency: Frequency | None) -> str:
        options, time = self.options, self.time.sql
        if frequency and not frequency.has_calendar:
            time = f"floor({time} / {frequency}) * {frequency} AS {time}"
        elif frequency:
            count, unit = str(frequency).split()
            bucket = f"date_trunc('{unit}'" if count == "1" else f"time_bucket('{frequency}'"
            time = f"{bucket}, {time}){'::DATE' * (self.time.sql_type == 'DATE')} AS {time}"
        keys: Iterable[str] = (*(options.partition_by or ()), *(options.series_by or ()))
        label = quote_name(options.label_col)
        columns = ", ".join([*map(quote_name, keys), time, f"sum({label}) AS {label}"])
        return f"SELECT {columns} FROM {self.source} GROUP BY ALL"

    def show(self, time: float) -> str:
        if not self._has_calendar:
            return f"{time:.15g}"
        clock = Frequency(1, zone=self.zone).wall_clock(np.array([time]))
        text = pa.array(clock.astype("datetime64[s]")).cast(pa.string())[0].as_py()
        return str(text.removesuffix(" 00:00:00"))
