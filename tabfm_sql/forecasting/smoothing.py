"""Exponential smoothing of many series at once.

Nothing is optimised. Every setting of a grid is run, and their forecasts are averaged by how well
each one fits the series.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.forecasting.arrays import filled, line, mean

ALPHAS = (0.01, 0.03, 0.06, 0.1, 0.16, 0.25, 0.37, 0.5, 0.65, 0.82, 1.0)
# The share of a change of level that goes into the trend, and the factor that damps the trend.
UNDAMPED = ((0, 1), (0.03, 1), (0.15, 1))
DAMPED = ((0.03, 0.97), (0.1, 0.92), (0.3, 0.92), (0.3, 0.8), (0.7, 0.85))
ALPHA, BETA, PHI = np.array([(a, *t) for a, t in product(ALPHAS, [(0, 0), *UNDAMPED, *DAMPED])]).T
ROWS_IN_CACHE = 128  # whose states a CPU keeps close at hand
TEMPERING = 0.8  # of the likelihood, since errors are neither independent nor Laplace's
TREND_PENALTY = 2.0  # in log likelihood
THETA_DRIFT = 0.8  # the share of a series' mean slope that the theta method carries on
FEW_VALUES = 8  # below which a series' own errors say little
LEAST_SPREAD = 0.25  # as a share of the gap between the trend and the theta method
UNSEEN_CHANGE = 0.2  # the error to expect after one value, as a share of it


class Smoothed(NamedTuple):
    forecasts: dict[str, Floats]  # each [series, horizon]
    spread: Floats  # [series, horizon]: the mean absolute error to expect, if the models held


def smooth(values: Floats, horizon: int) -> Smoothed:
    """By a level alone, by the theta method, with a trend where one fits, and with a damped one."""
    slope, known = line(values)[1][:, None], (~np.isnan(values)).sum(1)[:, None]
    level, trend = _starts(values, slope)
    loss, recent_loss = np.empty((2, *level.shape))
    for first in range(0, len(values), ROWS_IN_CACHE):
        at = slice(first, first + ROWS_IN_CACHE)
        start = np.isnan(values[at]).all(0).argmin()
        loss[at], recent_loss[at] = _filter(values[at, start:], level[at], trend[at])
    fit = -TEMPERING * known * np.log(loss + 1e-12)
    ahead = np.arange(1, horizon + 1)
    growth = np.cumsum(PHI[:, None] ** ahead, axis=1)
    shares = {
        "level": softmax(np.where(PHI == 0, fit, -np.inf)),
        "trend": softmax(fit - TREND_PENALTY * (PHI > 0)),
        "damped": softmax(np.where(PHI % 1 > 0, fit, -np.inf)),
    }
    found = {
        name: (share * level).sum(1)[:, None] + (share * trend) @ growth
        for name, share in shares.items()
    }
    behind = np.minimum(shares["level"] @ (1 / ALPHA - 1)[:, None], (known - 1) / 2)
    found["theta"] = found["level"] + THETA_DRIFT * slope * (ahead + behind)
    carried = (ALPHA[:, None] * (1 + BETA[:, None] * growth)) ** 2
    variance = 1 + np.cumsum(carried, axis=1) - carried
    # A slope is itself an estimate, and a few values are fitted too well.
    variance = shares["trend"] @ variance * (1 + ahead / known)
    one_step = (shares["trend"] * (loss / known + recent_loss) / 2).sum(1)[:, None]
    spread = one_step * np.sqrt(variance) * known / np.maximum(known - 2, 0.7)
    # Two points lie on a line, and three may. That does not make the next one certain.
    guess = np.abs(slope) + UNSEEN_CHANGE * mean(np.abs(values))[:, None] / known
    doubt = ((FEW_VALUES - known) / (FEW_VALUES - 1)).clip(0)
    # A straight line is fitted exactly, but a blend with the theta method falls short of it.
    spread = np.maximum(spread, LEAST_SPREAD * np.abs(found["trend"] - found["theta"]))
    return Smoothed(found, np.maximum(spread, doubt * guess * np.sqrt(ahead)))


def _starts(values: Floats, slope: Floats) -> tuple[Floats, Floats]:
    """Each setting starts from a line through as many of the first values as it remembers."""
    is_known = ~np.isnan(values)
    rank = np.cumsum(is_known, 1)
    early = line(np.where(rank <= np.maximum(10, rank[:, -1:] // 4), values, np.nan))[1]
    trend = np.where(BETA > 0, early[:, None], slope) * (PHI > 0)
    level = np.empty_like(trend)
    since = np.arange(values.shape[1]) - is_known.argmax(1)[:, None] + 1 + 0 * values
    for alpha in ALPHAS:
        weights, own = ((1 - min(alpha, 0.9)) ** np.arange(rank.max() + 1))[rank], alpha == ALPHA
        centre, middle = (mean(each, 1, weights)[:, None] for each in (values, since))
        level[:, own] = centre - trend[:, own] * middle
    return level, trend


def _filter(values: Floats, level: Floats, trend: Floats) -> tuple[Floats, Floats]:
    """Moves the states to the last step. Gives the summed errors, and the mean of recent ones."""
    is_known = ~np.isnan(values)
    started = np.maximum.accumulate(is_known, axis=1)
    is_recent = (
        np.cumsum(is_known[:, ::-1], 1)[:, ::-1] <= np.maximum(is_known.sum(1) // 4, 8)[:, None]
    )
    loss, recent, error = np.zeros((3, *level.shape))
    gain = ALPHA * BETA
    steps = (each.T[..., None].copy() for each in (filled(values), is_known, started, is_recent))
    for value, known, has_started, counts in zip(*steps, strict=True):
        if has_started.all():
            trend *= PHI
            level += trend
        else:
            trend *= np.where(has_started, PHI, 1)
            level += trend * has_started
        np.subtract(value, level, out=error)
        error *= known
        level += ALPHA * error
        trend += gain * error
        loss += np.abs(error, out=error)
        if counts.any():
            recent += error * counts
    return loss, recent / (is_known & is_recent).sum(1)[:, None]
