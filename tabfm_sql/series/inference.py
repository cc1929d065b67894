"""Finds the frequency that the times of some series have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.series.frequency import DAY, HOUR, MINUTE, MONTH, TOLERANCE, WEEK, Frequency, Grid

SAMPLED_SERIES, SAMPLED_TIMES = 60, 20_000
EXACT = 1e-4  # of a step, which is more than rounding leaves
ADJACENT = 0.3  # the least share of steps with a row whose next step has one too
_ROUND_LENGTHS = np.array(
    [
        *(unit * count for unit in (1, MINUTE) for count in (1, 2, 5, 10, 15, 20, 30)),
        *(HOUR * count for count in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
    ]
)


def infer_frequency(
    series: Sequence[Floats], has_calendar: bool, zone: str | None = None
) -> Frequency | None:
    """The frequency that fits most rows, given each series' times, sorted and distinct."""
    series = [times[-SAMPLED_TIMES:] for times in series if len(times) > 1]
    sample = series[:: len(series) // SAMPLED_SERIES + 1]
    candidates = [
        Frequency(length, has_calendar, zone=clock)
        for length in (_lengths(sample, has_calendar) if sample else ())
        for clock in dict.fromkeys([zone, None])
    ]
    total = sum(map(len, sample))
    best, most = None, (total - 1) / 2
    # Of two that fit alike, the earlier stands: an exact one, and then a coarser one.
    for tolerance, frequency in product((EXACT, TOLERANCE), candidates):
        fitting = [times for times in sample if fit_grid(frequency, times, tolerance)]
        rows = sum(map(len, fitting))
        if rows > most and np.mean(np.diff(_steps_taken(frequency, fitting)) == 1) >= ADJACENT:
            best, most = frequency, rows
        if most == total:
            break
    return best and _with_open_steps(best, series)


def fit_grid(frequency: Frequency, times: Floats, tolerance: float = TOLERANCE) -> Grid | None:
    """The grid on which each of the sorted ``times`` has a step to itself, if there is one."""
    grid = frequency.grid(times)
    if not grid.is_on_time(times, tolerance).all():
        return None
    steps = grid.steps(times)
    again = np.flatnonzero(steps[1:] <= np.maximum.accumulate(steps)[:-1]) + 1
    # Only the hour that a zone's clocks repeat may fall on steps that have passed.
    earlier = times[np.searchsorted(np.maximum.accumulate(steps), steps[again])]
    is_repeated_hour = frequency.length <= HOUR and (times[again] - earlier == HOUR).all()
    return grid if is_repeated_hour or not len(again) else None


def may_be_repeated_hour(clock: Floats) -> Flags:
    """Whether a time without a zone is in the small hours of a Sunday on which clocks go back."""
    month = clock.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    of_week = (clock - 3 * DAY) % WEEK  # from Sunday
    return np.isin(month, (3, 4, 10, 11)) & (of_week >= HOUR) & (of_week < 4 * HOUR)


def _lengths(series: Sequence[Floats], has_calendar: bool) -> list[float]:
    gaps = np.concatenate([np.diff(times) for times in series])
    typical = np.quantile(gaps, [0.5, 0.25, 0.05, 0], method="lower")
    found = (length for gap in typical for length in _near(float(gap), has_calendar))
    return list(dict.fromkeys(length for length in found if length > 0))


def _near(gap: float, has_calendar: bool) -> Iterator[float]:
    """The lengths that a gap may stand for, the likeliest first."""
    if not has_calendar:
        yield float(f"{gap:.9g}")
        return
    if gap > 25 * DAY:
        yield round(gap / MONTH) * MONTH
    yield from _ROUND_LENGTHS[np.abs(gap / _ROUND_LENGTHS - 1) < 2 * TOLERANCE].tolist()
    yield round(gap, 6)


def _steps_taken(frequency: Frequency, series: Sequence[Floats]) -> Ints:
    """The steps, open or not, at which any series has a row, from the first Monday of 1970."""
    taken = np.zeros(0, np.int64)
    for times in series:
        grid = frequency.grid(times)
        steps = grid.steps(times) + grid.since_monday
        if not np.isin(steps, taken).all():
            taken = np.union1d(taken, steps)
    return taken


def _with_open_steps(frequency: Frequency, series: Sequence[Floats]) -> Frequency:
    """Leaves out the days of the week and the times of day that never have a row."""
    if not frequency.has_calendar or DAY % frequency.length or frequency.length < MINUTE:
        return frequency
    taken, per_day = _steps_taken(frequency, series), frequency.per_week // 7
    passed = np.arange(max(taken[0], taken[-1] - 60 * frequency.per_week), taken[-1] + 1)

    def is_open(seen: Ints, spanned: Ints, size: int, least: float) -> Flags:
        """A place of a cycle is closed if it came round that often, and never had a row."""
        is_seen = np.bincount(seen % size, minlength=size) > 0
        return is_seen | (np.bincount(spanned % size, minlength=size) < least)

    days = np.unique(passed // per_day)
    weekdays = is_open(taken // per_day, days, 7, 3)
    if is_open(taken // per_day, days, 7, 1).tolist() == [True] * 5 + [False] * 2:
        weekdays = np.arange(7) < 5  # one weekend is enough to tell business days
    of_week = np.outer(weekdays, is_open(taken, passed, per_day, 3)).ravel()
    is_full = np.isin(passed[of_week[passed % frequency.per_week]], taken).mean() > 0.6
    if of_week.all() or not is_full:
        return frequency
    return replace(frequency, open_steps=tuple(np.flatnonzero(of_week).tolist()))
