"""The forecasts that a blend is made of. `auto` has all of them, and another model only its own."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.forecasting.calendar import forecast_by_calendar
from tabfm_sql.forecasting.covariates import Effects
from tabfm_sql.forecasting.lags import LagModel
from tabfm_sql.forecasting.simple import NAMES, SimpleForecasts, simple_forecasts
from tabfm_sql.forecasting.spikes import without_spikes
from tabfm_sql.forecasting.trees import TREES
from tabfm_sql.models.auto.model import Auto
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.series.panel import Panel

# The weights that `auto` starts from. That of the lags grows with the series that they learn from.
PRIOR = {
    "level": 0.05,
    "trend": 0.08,
    "damped": 0.04,
    "theta": 0.1,
    "trend of roots": 0.08,
    "theta of roots": 0.1,
    "seasonal naive": 0.03,
    "lags": 0.1,
    "calendar": 0.15,
}
LAGS_OF_MANY, MANY_SERIES = 0.4, 50
FEW_SERIES = 12  # up to which `auto` runs the network, and above which trees take its place
NETWORK_STEPS = 1000  # the most series times horizon whose lags the network scores
CALENDAR_VALUES = 12  # the fewest that a series needs for a context of its own


class Forecasts(NamedTuple):
    each: Floats  # [series, horizon, candidates]
    spread: Floats  # as in SimpleForecasts
    seasonal: Floats


class Candidates:
    """Making one trains all that learns across series, with that share of the usual ``effort``."""

    def __init__(
        self, model: Model, panel: Panel, horizon: int, options: Options, effort: float = 1.0
    ) -> None:
        self._horizon, self._network, prior = horizon, None, {"lags": 1.0}
        if isinstance(model, Auto):
            options = replace(options, n_ensembles=options.n_ensembles or 1)
            self._network = model.network if len(panel) <= FEW_SERIES else None
            model = (len(panel) * horizon <= NETWORK_STEPS and self._network) or TREES
            prior = {name: PRIOR[name] for name in PRIOR if self._network or name != "calendar"}
            prior["lags"] += LAGS_OF_MANY * len(panel) / (len(panel) + MANY_SERIES)
        self._options, self._names = options, list(prior)
        self.prior = np.array([*prior.values()]) / sum(prior.values())
        panel = panel.of(each for each in panel.series if each.known)
        self._effects = Effects(panel) if len(panel.is_category) else None
        self._lags = LagModel(model, self._plain(panel), horizon, options, effort)

    def forecast(self, panel: Panel, by_calendar: Flags) -> Forecasts:
        """Where not ``by_calendar``, the baseline stands in for that costly candidate."""
        shape = (len(panel), self._horizon)
        found = Forecasts(np.empty((*shape, len(self.prior))), np.empty(shape), np.empty(shape))
        for rows, block in panel.blocks(self._horizon):
            check_cancelled()
            plain = self._plain(block)
            simple = simple_forecasts(plain, self._horizon)
            each = self._each(plain, simple, by_calendar[rows])
            if self._effects:
                each = self._effects.restored(block, each)
            found.each[rows] = np.where(block.is_signed[:, None, None], each, each.clip(0))
            found.spread[rows], found.seasonal[rows] = simple.spread, simple.seasonal
        return found

    def _each(self, block: Panel, simple: SimpleForecasts, by_calendar: Flags) -> Floats:
        lags, baseline = self._lags.forecast(block, simple), simple.baseline
        if len(self._names) == 1:
            return lags[..., None]
        found = dict(zip(NAMES, np.moveaxis(simple.each, -1, 0), strict=True))
        found |= {"lags": lags, "calendar": baseline.copy()}
        for row, series in enumerate(block.series):
            if self._network and by_calendar[row] and series.known >= CALENDAR_VALUES:
                found["calendar"][row] = forecast_by_calendar(
                    self._network, block.of([series]), self._horizon, self._options
                )
        # By absolute error the best forecast of mostly zeros is zero, which adds up to nothing.
        # So these, which may follow the median, do not compete for such a series.
        for name in ("seasonal naive", "lags", "calendar"):
            found[name] = np.where(simple.is_intermittent[:, None], baseline, found[name])
        return np.stack([found[name] for name in self._names], -1)

    def _plain(self, panel: Panel) -> Panel:
        """Without the covariates' effects, and then without the spikes that those leave."""
        panel = self._effects.removed(panel) if self._effects else panel
        return panel.of(without_spikes(each, panel.seasons) for each in panel.series)
