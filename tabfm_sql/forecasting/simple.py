"""The forecasts that need no training: smoothed levels and trends with seasons, and naive ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.forecasting.arrays import carried_forward, filled, mean
from tabfm_sql.forecasting.decomposition import decompose
from tabfm_sql.forecasting.smoothing import Smoothed, smooth
from tabfm_sql.series.panel import Panel

SMOOTHED_STEPS = 400  # the latest; earlier ones count only for the seasons
INTERMITTENT = 0.25  # the share of zeros from which a series is
NAMES = ("level", "trend", "damped", "theta", "trend of roots", "theta of roots", "seasonal naive")


class SimpleForecasts(NamedTuple):
    each: Floats  # [series, horizon, NAMES]
    spread: Floats  # [series, horizon]: the absolute error to expect, up to a common factor
    seasonal: Floats  # [series, horizon]: the factor of the seasons, where they multiply
    is_intermittent: Flags  # [series]

    @property
    def baseline(self) -> Floats:
        return self.each[..., [NAMES.index("trend"), NAMES.index("theta")]].mean(-1)


def simple_forecasts(panel: Panel, horizon: int) -> SimpleForecasts:
    """For one of a panel's `blocks`, with values of about 1."""
    values = panel.matrix()
    (found, spread), seasonal = _smooth_with_seasons(values, panel, horizon)
    is_intermittent = filled(mean((values == 0) + 0 * values)) > INTERMITTENT
    # Square roots even out errors that grow with the level, but would lose the mean of zeros.
    rows = np.flatnonzero(~is_intermittent & ~(values < 0).any(1))
    found |= {f"{name} of roots": found[name].copy() for name in ("trend", "theta")}
    if len(rows):
        roots, _ = _smooth_with_seasons(np.sqrt(values[rows]), panel.take(rows), horizon)
        for name in ("trend", "theta"):
            found[f"{name} of roots"][rows] = roots.forecasts[name].clip(0) ** 2
    cycles = [round(s) for s in panel.seasons[1:] if s % 1 == 0 and s <= values.shape[1]]
    found["seasonal naive"] = seasonal_naive(values, max(cycles, default=panel.season), horizon)
    each = np.stack([found[name] for name in NAMES], -1)
    return SimpleForecasts(each, spread, seasonal, is_intermittent)


def seasonal_naive(values: Floats, season: int, horizon: int) -> Floats:
    """The last known value at the same place in the season, or else the last of all."""
    count, width = values.shape
    cycles = np.pad(values, ((0, 0), (-width % season, 0)), constant_values=np.nan)
    by_phase = cycles.reshape(count, -1, season).transpose(0, 2, 1).reshape(count * season, -1)
    cycle = carried_forward(by_phase)[:, -1].reshape(count, season)
    return filled(cycle, carried_forward(values)[:, -1:])[:, np.arange(horizon) % season]


def _smooth_with_seasons(values: Floats, panel: Panel, horizon: int) -> tuple[Smoothed, Floats]:
    parts = decompose(values, panel, horizon)
    recent = parts.adjusted[:, -max(SMOOTHED_STEPS, 3 * horizon) :].copy()
    is_empty = np.isnan(recent).all(1)
    recent[is_empty, -1] = carried_forward(parts.adjusted[is_empty])[:, -1]
    found, spread = smooth(recent, horizon)
    restored = {name: parts.restore(each) for name, each in found.items()}
    return Smoothed(restored, spread), 1 + parts.power * parts.ahead
