"""A panel's forecasts by any model, and a backtest of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.tabular import forecast_tabular
from tabfm_sql.models.adapters.chronos import SeriesModel
from tabfm_sql.models.base import Model
from tabfm_sql.options import FORECAST_COVERAGE, Options
from tabfm_sql.series.panel import Panel
from tabfm_sql.series.seasons import find_seasons


class Forecast(NamedTuple):
    """Each [series, horizon], for the steps that follow each series' last one."""

    mean: Floats
    lower: Floats
    upper: Floats
    quantiles: Floats  # [series, horizon, the options' quantiles]


class Fold(NamedTuple):
    rows: Ints  # the series of the panel that are long enough for it
    history: Panel  # those series, as they were at the fold's cutoff
    actual: Floats  # [series, horizon]


def forecast(model: Model, panel: Panel, horizon: int, options: Options) -> Forecast:
    """A series without a negative value gets no negative forecast."""
    tail = round((1 - (options.coverage or FORECAST_COVERAGE)) / 2, 12)
    levels, place = np.unique([tail, 1 - tail, *(options.quantiles or ())], return_inverse=True)
    if options.max_context:
        panel = panel.of(series.tail(options.max_context) for series in panel.series)
    if isinstance(model, SeriesModel):
        mean, quantiles = model.forecast(panel, horizon, levels)
    else:
        mean, quantiles = forecast_tabular(model, panel, horizon, levels, options)
    largest = np.finfo(np.float64).max
    floor = np.where(panel.is_signed, -largest, 0)
    mean = mean.clip(floor[:, None], largest)
    quantiles = quantiles[..., place].clip(floor[:, None, None], largest)
    lower, upper = np.minimum(quantiles[..., 0], mean), np.maximum(quantiles[..., 1], mean)
    return Forecast(mean, lower, upper, quantiles[..., 2:])


def folds(panel: Panel, horizon: int, count: int) -> Iterator[Fold]:
    """All series are cut at one time, so that none learns from another what happened later.

    That is a horizon before their commonest end, then another before that, and so on. The earliest
    fold comes first. A series is in those that leave it two values to learn from.
    """
    ends = np.rint([each.end / panel.frequency.length for each in panel.series])
    _, firsts, sizes = np.unique(-ends, return_index=True, return_counts=True)
    usual = panel.series[firsts[sizes.argmax()]]
    for back in range(count, 0, -1):
        lengths = panel.lengths_before(usual.cutoff(len(usual) - back * horizon))
        rows = np.flatnonzero([each.known > 1 for each in panel.heads(lengths).series])
        actual = panel.take(rows).following(lengths[rows], horizon)
        if not np.isnan(actual).all():
            history = panel.take(rows).heads(lengths[rows])
            seasons = find_seasons(panel.frequency, [each.values for each in history.series])
            yield Fold(rows, replace(history, seasons=seasons), actual)
