"""The cycles that series may have: those of the calendar, and one that the values show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.series.frequency import DAY, HOUR, WEEK, YEAR, Frequency

SAMPLED_SERIES, LONGEST_FOUND = 100, 400


def find_seasons(frequency: Frequency, series: Sequence[Floats]) -> tuple[float, ...]:
    """Lengths in steps, the shortest first. A year of days or of weeks is no whole number."""
    if frequency.has_calendar and (seasons := calendar_seasons(frequency)):
        return seasons
    return _repeating(series[:: len(series) // SAMPLED_SERIES + 1])


def calendar_seasons(frequency: Frequency) -> tuple[float, ...]:
    length, open_steps = frequency.length, frequency.open_steps
    if length > DAY:
        cycles = [YEAR / length]
    elif open_steps:
        days = len({step * length // DAY for step in open_steps})
        cycles = [len(open_steps) / days, len(open_steps), len(open_steps) * YEAR / WEEK]
    else:
        spans = [HOUR] * (length < HOUR / 12) + [DAY, WEEK, YEAR]
        cycles = [span / length for span in spans]
    return tuple(dict.fromkeys(float(cycle) for cycle in cycles if cycle >= 2))


def _repeating(series: Sequence[Floats]) -> tuple[float, ...]:
    """The lag at which the series' autocorrelation about their trends has a clear peak, if any."""
    total, weight = np.zeros(LONGEST_FOUND + 2), np.zeros(LONGEST_FOUND + 2)
    changes = np.zeros(LONGEST_FOUND + 2)
    for values in series:
        values = values[-10 * LONGEST_FOUND :]
        at = np.flatnonzero(~np.isnan(values))
        if len(at) < 12 or values[at].min() == values[at].max():
            continue
        filled = np.interp(np.arange(len(values)), at, values[at] / np.abs(values[at]).max())
        steps = np.linspace(-1, 1, len(filled))
        rest = filled - np.polyval(np.polyfit(steps, filled, 2), steps)
        if rest.std() > 1e-9:
            lags = min(len(at) * 2 // 5, LONGEST_FOUND) + 2
            total[:lags] += len(at) * _autocorrelation(rest)[:lags]
            changes[:lags] += len(at) * _autocorrelation(np.diff(filled))[:lags]
            weight[:lags] += len(at)
    lags = int(np.count_nonzero(weight))
    if lags < 4:
        return ()
    level, change = total[:lags] / weight[:lags], changes[:lags] / weight[:lags]
    rise = level - np.minimum.accumulate(level)
    chance = 3.5 / np.sqrt(weight[:lags])
    # A random walk has peaks too, but they are lower, and its changes have none.
    is_clear = ((change > np.maximum(chance, 0.15)) | (level > 0.6)) & (rise > 0.25) & (level > 0.2)
    is_peak = np.r_[False, (level[1:-1] > level[:-2]) & (level[1:-1] >= level[2:]), False]
    height = np.where(is_clear & is_peak, level, 0)
    return (float(np.argmax(height > 0.85 * height.max())),) if height.any() else ()


def _autocorrelation(values: Floats) -> Floats:
    power = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    sums = np.fft.irfft(power)[: len(values)]
    return np.asarray(sums / (sums[0] or 1))
