"""How far apart the steps of a series are, and at which times they fall.

Times are seconds since 1970, or plain numbers where the time column holds those.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Flags, Floats, Ints

MINUTE, HOUR, DAY, WEEK, YEAR = 60, 3600, 86_400, 604_800, 31_556_952
MONTH = YEAR // 12
MONDAY = 4 * DAY  # the first one of 1970
UNITS = {
    "year": YEAR,
    "quarter": 3 * MONTH,
    "month": MONTH,
    "week": WEEK,
    "day": DAY,
    "hour": HOUR,
    "minute": MINUTE,
    "second": 1,
    "microsecond": 1e-6,
}
TOLERANCE = 0.15  # of a step, by which a time may be early or late: a day in a week


@dataclass(frozen=True)
class Frequency:
    length: float  # of a step; for months, their mean length
    has_calendar: bool = True  # false for plain numbers
    # Of the steps of a week from Monday, those that exist, such as 0 to 4 for business days.
    open_steps: tuple[int, ...] = ()
    zone: str | None = None  # on whose wall clock the steps are regular

    @classmethod
    def parse(cls, literal: str) -> Frequency:
        """From the option `frequency`, or from any other duration of `Options`."""
        if literal == "business day":
            return cls(DAY, open_steps=(0, 1, 2, 3, 4))
        if parts := re.findall(r"(\d+) ([a-z]+?)s?\b", literal):
            return cls(sum(int(count) * UNITS[unit] for count, unit in parts))
        return cls(float(literal), has_calendar=False)

    def __str__(self) -> str:
        if not self.has_calendar:
            return f"{self.length:g}"
        unit = next((u for u, size in UNITS.items() if self.length % size == 0), "microsecond")
        count = round(self.length / UNITS[unit])
        return f"{count} {unit}{'s' * (count != 1)}"

    @property
    def months(self) -> int:
        """In a step; 0 if steps have a fixed length."""
        return int(self.length // MONTH) if self.has_calendar and self.length % MONTH == 0 else 0

    @property
    def per_week(self) -> int:
        """Steps, open or not."""
        return round(WEEK / self.length)

    @property
    def clock_change(self) -> int:
        """The most steps that are skipped when clocks go forward."""
        return int(HOUR // self.length) if self.zone else 0

    def wall_clock(self, times: Floats) -> Floats:
        if self.zone is None:
            return times
        return _seconds(pc.local_timestamp(_timestamps(times, self.zone)))

    def grid(self, times: Floats) -> Grid:
        """The grid that has step 0 at the last of these ``times``, which are sorted."""
        clock = self.wall_clock(times)
        grid = Grid(self, float(clock[-1]))
        if not self.months:
            return grid
        days = _days(clock)
        of_month = (days - days.astype("datetime64[M]")).astype(int) + 1
        latest = int(of_month.max())
        rules = [(31, False), (latest, False), (31, True), (1, True), (int(of_month[-1]), False)]
        grids = [Grid(self, grid.origin, *rule) for rule in rules]
        steps = grid.steps(times)
        return min(grids, key=lambda each: np.abs(each.clock(steps) - clock).sum())


@dataclass(frozen=True)
class Grid:
    """The steps of one series."""

    frequency: Frequency
    origin: float  # step 0, on the wall clock
    day: int = 1  # of the month, or its last if it is shorter
    skips_weekends: bool = False  # as the first or the last business day of a month does

    def steps(self, times: Floats) -> Ints:
        """The nearest step to each time."""
        frequency = self.frequency
        away = np.rint((frequency.wall_clock(times) - self.origin) / frequency.length)
        steps = away.clip(-(2**62), 2**62).astype(np.int64)
        if not frequency.open_steps:
            return steps
        return self._open_before(self.since_monday + steps) - self._open_before(self.since_monday)

    def clock(self, steps: Ints) -> Floats:
        """The wall clock at each step."""
        frequency = self.frequency
        if frequency.months:
            month, day = np.timedelta64(1, "M"), np.timedelta64(1, "D")
            origin = _days(np.array(self.origin)).astype("datetime64[M]")
            first = origin + steps * frequency.months * month
            last_days = (first + month).astype("datetime64[D]") - day
            days = np.minimum(first.astype("datetime64[D]") + (self.day - 1) * day, last_days)
            if self.skips_weekends:
                days = np.busday_offset(days, 0, "forward" if self.day == 1 else "backward")
            return np.asarray(days.astype(np.float64) * DAY + self.origin % DAY)
        if open_steps := frequency.open_steps:
            week, place = np.divmod(steps + self._open_before(self.since_monday), len(open_steps))
            steps = week * frequency.per_week + np.array(open_steps)[place] - self.since_monday
        return self.origin + steps.astype(np.float64) * frequency.length

    def is_on_time(self, times: Floats, tolerance: float = TOLERANCE) -> Flags:
        off = self.clock(self.steps(times)) - self.frequency.wall_clock(times)
        return np.abs(off) <= tolerance * self.frequency.length

    def after(self, time: float, count: int) -> Floats:
        """The next times. When clocks change, an hour's steps are skipped or come twice."""
        frequency, ahead = self.frequency, np.arange(1, count + 1)
        if frequency.zone and frequency.length <= HOUR and not frequency.open_steps:
            return time + ahead.astype(np.float64) * frequency.length
        return self.times(self.steps(np.array([time])) + ahead)

    def times(self, steps: Ints) -> Floats:
        clock, zone = self.clock(steps), self.frequency.zone
        if zone is None:
            return clock
        naive = _timestamps(clock, None)
        return _seconds(pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest"))

    @property
    def since_monday(self) -> int:
        """Steps, open or not, from the first Monday of 1970 to step 0."""
        return int((self.origin - MONDAY) // self.frequency.length)

    def _open_before(self, steps: Ints | int) -> Ints:
        week, place = np.divmod(steps, self.frequency.per_week)
        open_steps = self.frequency.open_steps
        return np.asarray(week * len(open_steps) + np.searchsorted(open_steps, place))


def _days(clock: Floats) -> np.ndarray:
    return (clock // DAY).astype(np.int64).astype("datetime64[D]")


def _timestamps(seconds: Floats, zone: str | None) -> pa.Array:
    return pa.array(np.rint(seconds * 1e6).astype(np.int64), pa.timestamp("us", zone))


def _seconds(timestamps: pa.Array) -> Floats:
    return np.asarray(timestamps.view(pa.int64())) / 1e6
