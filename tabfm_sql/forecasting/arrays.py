"""Arithmetic on [series, steps] matrices, in which NaN is an unknown value."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats

TINY = 1e-9  # beside values that are scaled to about 1


def mean(values: Floats, axis: int = 1, weights: Floats | float = 1.0) -> Floats:
    """Of the known values; NaN, and no warning, where there are none."""
    is_known = ~np.isnan(values)
    total, count = (
        (np.where(is_known, values, 0) * weights).sum(axis),
        (is_known * weights).sum(axis),
    )
    return np.asarray(total / np.where(count > 0, count, np.nan))


def filled(values: Floats, other: Floats | float = 0.0) -> Floats:
    return np.where(np.isnan(values), other, values)


def carried_forward(values: Floats) -> Floats:
    """With the last known value in each gap."""
    at = np.where(np.isnan(values), 0, np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(at, axis=1), 1)


def line(values: Floats, weights: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """The least-squares line of each series: its value at the last step, and its slope."""
    steps = np.arange(1 - values.shape[1], 1.0) + 0 * values
    centre = mean(steps, 1, weights)
    steps -= centre[:, None]
    slope = mean(steps * values, 1, weights) / np.maximum(mean(steps**2, 1, weights), TINY)
    return mean(values, 1, weights) - slope * centre, slope


def moving_average(values: Floats, window: int) -> Floats:
    """Centred on each step. Near a series' ends it goes on in a straight line."""
    width, is_known = values.shape[1], ~np.isnan(values)
    first, steps = is_known.argmax(1)[:, None], np.arange(width)
    sums = np.pad(np.cumsum([filled(values), is_known], axis=2), ((0, 0), (0, 0), (1, 0)))
    # An even window is centred by taking the mean of two that lie a step apart.
    earlier, later = (
        sums[..., (steps + window - back).clip(0, width)] - sums[..., (steps - back).clip(0)]
        for back in (window // 2, (window - 1) // 2)
    )
    total, count = earlier + later
    smooth = carried_forward(total / np.where(count > 0, count, np.nan))
    high = np.maximum(width - 1 - window // 2, (first + width) // 2)
    low = np.minimum(first + window // 2, high)
    reach = np.minimum(window, high - low)

    def slope(start: np.ndarray) -> Floats:
        ends = np.take_along_axis(smooth, np.hstack([start, start + reach]), 1)
        return np.asarray(np.diff(ends) / np.maximum(reach, 1))

    inner = np.take_along_axis(smooth, steps.clip(low, high), 1)
    before, after = (steps - low).clip(max=0), (steps - high).clip(min=0)
    return np.asarray(inner + before * slope(low) + after * slope(high - reach))
