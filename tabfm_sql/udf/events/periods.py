"""Time as periods of one horizon, counted back from as_of, and the windows that are made of them.

Period 0 ends at as_of. Cutoff number `step` lies that many horizons before as_of, so its features
come from the periods from `step` on, and its label from period `step - 1`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tabfm_sql.errors import ArgumentError
from tabfm_sql.udf.parser import evaluate

SECOND = 10**6  # in microseconds, like every length here
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
LONG, LONGEST = 3, 12  # windows, in periods
MAX_YEARS = 100
AS_OF = "__tabfm_as_of"


class Window(NamedTuple):
    suffix: str  # of its features' names, such as _28d
    holds: str  # SQL: whether a row with `period` and `is_late` is in it, for the cutoff `step`


@dataclass(frozen=True)
class Periods:
    """A horizon has either months or a fixed length."""

    months: int
    length: int

    @classmethod
    def of(cls, horizon: str) -> Periods:
        """``horizon`` is an INTERVAL or a number of days, as SQL."""
        if horizon.startswith("INTERVAL"):
            months, seconds = evaluate(f"""
                SELECT 12 * year(h) + month(h) AS months, epoch(h - to_months(months::INT))
                FROM (SELECT TRY({horizon}) AS h)""")[0]
        else:
            months, seconds = 0, float(horizon) * 86_400
        if months and seconds:
            raise ArgumentError("horizon must be whole months, or have no months. Give it in days.")
        if months is None or not 1 <= seconds + months * 30 * 86_400 <= MAX_YEARS * 366 * 86_400:
            raise ArgumentError(f"horizon must be between a second and {MAX_YEARS} years.")
        return cls(months, round(seconds * SECOND))

    @property
    def is_whole_days(self) -> bool:
        return self.length % DAY == 0

    def span(self, count: object = 1) -> str:
        """That many periods, as an SQL INTERVAL."""
        if self.months:
            return f"to_months(({count})::INT * {self.months})"
        return f"to_microseconds(({count})::BIGINT * {self.length})"

    def cutoff(self, step: str) -> str:
        return f"({AS_OF} - {self.span(step)})"

    def period_of(self, time: str) -> str:
        if not self.months:
            return f"((epoch_us({AS_OF}) - epoch_us({time}) - 1) // {self.length})"
        months = f"date_diff('month', {time}, {AS_OF})::INT"
        return f"(({months} - ({time} >= {AS_OF} - to_months({months}))::INT) // {self.months})"

    def is_late(self, time: str, period: str) -> str:
        """Whether the time is in the last quarter of its period."""
        return f"{time} >= {self.cutoff(period)} - to_microseconds({self.quarter})"

    def name(self, count: int = 1) -> str:
        return f"{count * self.months}mo" if self.months else _name(count * self.length)

    def last(self, count: int) -> Window:
        return Window(f"_{self.name(count)}", f"period < step + {count}")

    @property
    def windows(self) -> list[Window]:
        """From the shortest to the longest."""
        quarter = Window(f"_{_name(self.quarter)}", "period = step AND is_late")
        return [quarter, *map(self.last, (1, LONG, LONGEST))]

    @property
    def quarter(self) -> int:
        """In whole days or hours, where it has one."""
        length = (self.length or self.months * 30 * DAY) // 4
        return length - length % next(unit for unit in (DAY, HOUR, 1) if length >= unit)


def _name(length: int) -> str:
    for unit, size in (("d", DAY), ("h", HOUR), ("min", 60 * SECOND)):
        if length % size == 0:
            return f"{length // size}{unit}"
    return f"{length / SECOND:g}s"
