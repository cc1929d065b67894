"""Forecasts by tabular models: candidates, a backtest of them, their blend and its intervals."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.blend import blend_weights
from tabfm_sql.forecasting.calendar import forecast_by_calendar
from tabfm_sql.forecasting.covariates import Effects
from tabfm_sql.forecasting.intervals import ErrorModel
from tabfm_sql.forecasting.lags import LagModel
from tabfm_sql.forecasting.simple import NAMES, simple_forecasts
from tabfm_sql.forecasting.trees import TREES
from tabfm_sql.models.auto.model import Auto
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import set_stage
from tabfm_sql.series.panel import Panel

# The weights that `auto` starts from.
PRIOR = {
    "level": 0.05,
    "trend": 0.08,
    "damped": 0.04,
    "theta": 0.1,
    "trend of roots": 0.08,
    "theta of roots": 0.1,
    "seasonal naive": 0.03,
    "lags": 0.45,
    "calendar": 0.07,
}
FEW_SERIES = 12  # up to which `auto` runs the network; with more, trees learn enough from them
CALENDAR_FOLDS = 2  # the latest, since each takes a context for each series
FEWEST_FOLDS, MOST_FOLDS, WANTED_CUTS = 2, 16, 200
X = dict(net=True, cal=True)


class _Candidates(NamedTuple):
    each: Floats  # [series, horizon, candidates]
    spread: Floats
    seasonal: Floats


def forecast_tabular(
    model: Model, panel: Panel, horizon: int, levels: Floats, options: Options
) -> tuple[Floats, Floats]:
    """The forecasts [series, horizon], and their quantiles [series, horizon, levels]."""
    units = np.array([_unit(each.values) for each in panel.series])
    scaled = zip(panel.series, units, strict=True)
    panel = panel.of(replace(each, values=each.values / unit) for each, unit in scaled)
    set_stage("backtesting the series")
    owners, lengths, fold = _cuts(panel.lengths, horizon)
    earliest = panel.lengths.copy()
    np.minimum.at(earliest, owners, lengths)
    # Trained once, on what came before every cut.
    past = _Trained(model, panel.heads(earliest), horizon, options) if len(owners) else None
    set_stage("forecasting the series")
    trained = _Trained(model, panel, horizon, options)
    now = trained.forecast(panel, np.arange(len(panel)))
    then = _Candidates(*(part[:0] for part in now))
    if past:
        then = past.forecast(
            panel.take(owners).heads(lengths), np.flatnonzero(fold < CALENDAR_FOLDS)
        )
    errors = panel.take(owners).following(lengths, horizon)[..., None] - then.each
    weights = blend_weights(errors, owners, len(panel), trained.prior)
    means = np.einsum("shc,sc->sh", now.each, weights)
    errors = np.einsum("shc,sc->sh", errors, weights[owners])
    offsets = ErrorModel(errors, *then[1:], owners).quantiles(*now[1:], levels)
    for row, each in enumerate(panel.series):
        if np.nanmin(each.values) == np.nanmax(each.values):
            means[row] = np.nanmin(each.values)
    with np.errstate(over="ignore"):
        return means * units[:, None], (means[..., None] + offsets) * units[:, None, None]


class _Trained:
    """All that learns across series. `auto` has every candidate, and another model only its own."""

    def __init__(self, model: Model, panel: Panel, horizon: int, options: Options) -> None:
        self._horizon, self._options = (
            horizon,
            replace(options, n_ensembles=options.n_ensembles or 1),
        )
        self._network, self._blends = None, isinstance(model, Auto)
        self.prior = np.ones(1)
        if isinstance(model, Auto):
            self._network = model.network if len(panel) <= FEW_SERIES else None
            model, options = (self._network if X["net"] else None) or TREES, self._options
            names = [*NAMES, "lags", *["calendar"] * bool(self._network)]
            self.prior = np.array([PRIOR[name] for name in names])
            self.prior /= self.prior.sum()
        self._effects = Effects(panel) if len(panel.is_category) else None
        self._lags = LagModel(model, self._without_effects(panel), horizon, options)

    def forecast(self, panel: Panel, by_calendar: Ints) -> _Candidates:
        """Series that are not among ``by_calendar`` have the baseline in that candidate's place."""
        shape = (len(panel), self._horizon)
        found = _Candidates(np.empty((*shape, len(self.prior))), np.empty(shape), np.empty(shape))
        for rows, block in panel.blocks(self._horizon):
            check_cancelled()
            plain = self._without_effects(block)
            simple = simple_forecasts(plain, self._horizon)
            each = self._lags.forecast(plain, simple)[..., None]
            if self._blends:
                each = np.concatenate([simple.each, each], -1)
            if self._network:
                each = np.concatenate([each, simple.baseline[..., None]], -1)
                for at in np.flatnonzero(
                    np.isin(rows, by_calendar) & (plain.lengths >= 12) & X["cal"]
                ):
                    each[at, :, -1] = forecast_by_calendar(
                        self._network, plain, plain.series[at], self._horizon, self._options
                    )
            if self._blends:
                # By absolute error, the best forecast of mostly zeros is zero, which adds up wrong.
                is_sparse = np.array([*map(_is_sparse, (s.values for s in block.series))])
                each[is_sparse, :, NAMES.index("seasonal naive") :] = simple.baseline[
                    is_sparse, :, None
                ]
            if self._effects:
                each = self._effects.restored(block, each)
            is_signed = np.array([np.nanmin(series.values) < 0 for series in block.series])
            found.each[rows] = np.where(is_signed[:, None, None], each, each.clip(0))
            found.spread[rows], found.seasonal[rows] = simple.spread, simple.seasonal
        return found

    def _without_effects(self, panel: Panel) -> Panel:
        return self._effects.removed(panel) if self._effects else panel


def _is_sparse(values):
    return (values == 0).sum() > 0.25 * (~np.isnan(values)).sum()


def _unit(values: Floats) -> float:
    largest = np.nanmax(np.abs(values))
    return float(largest * np.nanmean(np.abs(values) / largest)) if largest else 1.0


def _cuts(lengths: Ints, horizon: int) -> tuple[Ints, Ints, Ints]:
    """Of each forecast of the backtest: its series, the length that is cut to, and its fold.

    The fewer the series, the more folds each has. All cuts leave over half of a series.
    """
    folds = int(np.clip(WANTED_CUTS // len(lengths), FEWEST_FOLDS, MOST_FOLDS))
    latest = lengths - np.clip(lengths // 4, 1, horizon)
    room = latest - lengths * 0.6
    stride = np.clip(room // (folds - 1), 1, max(horizon // 2, 1)).astype(np.int64)
    cuts = latest[:, None] - stride[:, None] * np.arange(folds)
    owners, fold = np.nonzero((2 * cuts > lengths[:, None]) & (cuts >= 3))
    return owners, cuts[owners, fold], fold
