"""Clips a series' freak values, so that one typing error does not bend its whole forecast."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.forecasting.simple import INTERMITTENT
from tabfm_sql.series.panel import Series

FEWEST_VALUES = 12
MOST_SPIKES = 0.02  # the share of values on each side that may be spikes, and at least one
FAR = 4  # times the range of all the other values, by which a spike lies beyond them


def without_spikes(series: Series, seasons: tuple[float, ...]) -> Series:
    """A spike that came a season before or after another is kept. So is lumpy demand."""
    known = np.sort(series.values[~np.isnan(series.values)])
    if len(known) < FEWEST_VALUES:
        return series
    most = 1 + int(MOST_SPIKES * len(known))
    low, high = known[most], known[-1 - most]
    reach = FAR * (high - low)
    at = np.flatnonzero((series.values > high + reach) | (series.values < low - reach))
    if not len(at) or np.mean(known == 0) > INTERMITTENT:
        return series
    # A year is no whole number of steps, and a feast may keep its weekday.
    lags = [round(s) + off for s in seasons for off in (range(-1, 2) if s % 1 else [0])]
    recurs = np.isin(at[:, None] + np.r_[lags, np.negative(lags)], at).any(1)
    values = series.values.copy()
    values[at[~recurs]] = values[at[~recurs]].clip(low, high)
    return replace(series, values=values)
