"""Forecasts by a tabular model: candidates, a backtest of them, their blend and its intervals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.blend import blend_weights
from tabfm_sql.forecasting.candidates import Candidates
from tabfm_sql.forecasting.intervals import ErrorModel
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.runtime.progress import set_stage
from tabfm_sql.series.panel import Panel

FEWEST_FOLDS, MOST_FOLDS, WANTED_CUTS = 2, 16, 2000
CALENDAR_FOLDS = 2  # the latest, since each takes a context for each series
BACKTEST_EFFORT = 0.4


def forecast_tabular(
    model: Model, panel: Panel, horizon: int, levels: Floats, options: Options
) -> tuple[Floats, Floats]:
    """The forecasts [series, horizon], and their quantiles [series, horizon, levels]."""
    units = np.array([_unit(each.values) for each in panel.series])
    scaled = zip(panel.series, units, strict=True)
    panel = panel.of(replace(each, values=each.values / unit) for each, unit in scaled)
    set_stage("forecasting the series")
    candidates = Candidates(model, panel, horizon, options)
    set_stage("backtesting the series")
    weights, error_model = _backtest(model, panel, horizon, options, candidates)
    means, quantiles = np.empty((len(panel), horizon)), np.empty((len(panel), horizon, len(levels)))
    for rows, block in panel.blocks(horizon):
        now = candidates.forecast(block, np.ones(len(block), bool))
        means[rows] = np.einsum("shc,sc->sh", now.each, weights[rows])
        quantiles[rows] = error_model.quantiles(now.spread, now.seasonal, levels)
    for row, each in enumerate(panel.series):
        if (low := np.fmin.reduce(each.values)) == np.fmax.reduce(each.values):
            means[row] = low
    quantiles += means[..., None]
    with np.errstate(over="ignore"):
        return means * units[:, None], quantiles * units[:, None, None]


def _backtest(
    model: Model, panel: Panel, horizon: int, options: Options, candidates: Candidates
) -> tuple[Floats, ErrorModel]:
    """Each series' weights for the ``candidates``, and how their blend errs."""
    owners, lengths, fold = _cuts(panel.lengths, horizon)
    then = candidates.forecast(panel.of([]), np.zeros(0, bool))
    if len(owners):
        earliest = panel.lengths.copy()
        np.minimum.at(earliest, owners, lengths)
        # They are trained once, on what came before every cut.
        earlier = Candidates(model, panel.heads(earliest), horizon, options, BACKTEST_EFFORT)
        then = earlier.forecast(panel.take(owners).heads(lengths), fold < CALENDAR_FOLDS)
    actual = panel.take(owners).following(lengths, horizon)[..., None]
    errors = np.subtract(actual, then.each, out=then.each)
    weights = blend_weights(errors, owners, len(panel), candidates.prior)
    errors = np.einsum("shc,sc->sh", errors, weights[owners])
    return weights, ErrorModel(errors, then.spread, then.seasonal, owners)


def _unit(values: Floats) -> float:
    """The mean size, also where a sum would overflow."""
    sizes = np.abs(values[~np.isnan(values)])
    return float((sizes / len(sizes)).sum()) or 1.0


def _cuts(lengths: Ints, horizon: int) -> tuple[Ints, Ints, Ints]:
    """Of each forecast of the backtest: its series, the length that this is cut to, and its fold.

    The fewer the series, the more folds each has. Every cut leaves over half of its series.
    """
    folds = int(np.clip(WANTED_CUTS // len(lengths), FEWEST_FOLDS, MOST_FOLDS))
    latest = lengths - np.clip(lengths // 4, 1, horizon)
    room = latest - lengths * 0.6
    stride = np.clip(room // (folds - 1), 1, horizon // 2 + 1).astype(np.int64)
    cuts = latest[:, None] - stride[:, None] * np.arange(folds)
    owners, fold = np.nonzero((2 * cuts > lengths[:, None]) & (cuts >= 3))
    return owners, cuts[owners, fold], fold
