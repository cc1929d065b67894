"""Takes the seasons out of series, and puts them back into their forecasts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from tabfm_sql.data.arrays import Floats
from tabfm_sql.forecasting.arrays import TINY, filled, mean, moving_average
from tabfm_sql.series.frequency import YEAR
from tabfm_sql.series.panel import Panel

LEAST_CYCLES = 1.6  # that a series must span for a season to be estimated
# A cycle counts half as much as the one that is this many years, or else cycles, later.
HALF_LIFE_YEARS, HALF_LIFE_CYCLES = 3, 16
OWN_SHRINKAGE = 0.3  # the share by which a harmonic is judged alone, and not with its season


class Decomposition(NamedTuple):
    """A value is its trend, plus its seasonal index times the trend to the series' `power`."""

    adjusted: Floats  # [series, steps], without the seasons
    ahead: Floats  # [series, horizon], the seasonal indices
    power: Floats  # [series, 1]: 0 where seasons add, 1 where they multiply

    def restore(self, forecasts: Floats) -> Floats:
        return np.asarray(forecasts + self.ahead * forecasts.clip(0) ** self.power)


def decompose(values: Floats, panel: Panel, horizon: int) -> Decomposition:
    """``values`` are the panel's matrix, or a function of it."""
    added, added_error = _decompose(values, panel, horizon, 0)
    if not added.ahead.any():
        return added
    multiplied, error = _decompose(values, panel, horizon, 1)
    multiplies = ~(values < 0).any(1) & (error < 1.05 * added_error)
    both = zip(multiplied, added, strict=True)
    return Decomposition(*(np.where(multiplies[:, None], *parts) for parts in both))


def _decompose(
    values: Floats, panel: Panel, horizon: int, power: int
) -> tuple[Decomposition, Floats]:
    """With each series' relative error about its trend."""
    (count, width), frequency = values.shape, panel.frequency
    adjusted, ahead, error = values.copy(), np.zeros((count, horizon)), np.zeros(count)
    for season in panel.seasons:
        if not len(rows := np.flatnonzero(panel.lengths >= LEAST_CYCLES * season)):
            break
        is_yearly = frequency.has_calendar and season * frequency.length > YEAR / 2
        half_life = HALF_LIFE_YEARS if is_yearly else HALF_LIFE_CYCLES
        own, window = adjusted[rows], round(season) if season > 2 else 4
        trend = moving_average(own, window)
        if np.isnan(own).sum() > (width - panel.lengths[rows]).sum():
            # Gaps let the season into a moving average, unless it is taken out first.
            rough = _indices(own - trend, np.ones_like(own), season, 0, half_life)
            trend = moving_average(own - rough, window)
        size = np.maximum(trend, 0.1 * mean(np.abs(own))[:, None] + TINY)
        unit = size**power
        indices = _indices((own - trend) / unit, unit, season, horizon, half_life)
        adjusted[rows] = own - indices[:, :width] * unit
        ahead[rows] += (1 + power * ahead[rows]) * indices[:, width:]
        error[rows] = mean(np.abs(adjusted[rows] - trend) / size)
    return Decomposition(adjusted, ahead, np.full((count, 1), float(power))), error


def _indices(
    rest: Floats, weights: Floats, season: float, horizon: int, half_life: float
) -> Floats:
    """[series, steps + horizon]: the mean cycle, less the harmonics that are only noise."""
    width, size = rest.shape[1], round(season)
    back = np.arange(int(np.ceil(width / season)))
    at = np.rint(width - (back + 1) * season).astype(int)[:, None] + np.arange(size)
    is_inside, at = (at >= 0) & (at < width), at.clip(0, width - 1)
    cycles = np.where(is_inside, rest[:, at], np.nan)  # [series, cycles, phases]
    weights = filled(weights[:, at] + 0 * cycles) * 0.5 ** (back / half_life)[:, None]
    shares = weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)
    profile = (filled(cycles) * shares).sum(1)
    # The variance of each harmonic's mean, from how much the cycles differ in it.
    spread = np.abs(np.fft.rfft(filled(cycles - profile[:, None]) * shares)) ** 2
    freedom = np.maximum(1 - (shares**2).sum(1).mean(1), 0.05)[:, None]
    noise = uniform_filter1d(spread.sum(1), 5, mode="mirror") / freedom
    harmonics = np.fft.rfft(profile)
    signal = np.abs(harmonics) ** 2 + 1e-200
    together = (1 - noise[:, 1:].sum(1) / signal[:, 1:].sum(1)).clip(0)[:, None]
    kept = OWN_SHRINKAGE * (1 - 1.5 * noise / signal).clip(0) + (1 - OWN_SHRINKAGE) * together
    kept[:, 0] = 0
    steps = np.arange(-width, horizon)
    phases = steps - np.rint((steps + 0.5) // season * season).astype(int)
    return np.asarray(np.fft.irfft(harmonics * kept, size)[:, phases % size])
