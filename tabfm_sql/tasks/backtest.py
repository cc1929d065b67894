"""AI_BACKTEST: how well each model would have forecast each series' latest steps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tabfm_sql.data.arrays import Floats
from tabfm_sql.forecasting.arrays import mean
from tabfm_sql.forecasting.forecaster import folds, forecast
from tabfm_sql.forecasting.simple import seasonal_naive
from tabfm_sql.forecasting.status import statuses
from tabfm_sql.series.panel import Panel
from tabfm_sql.tasks.series_call import SeriesCall, lists, struct


def run(call: SeriesCall) -> Iterator[pa.StructArray]:
    left_out: dict[int, str] = {}
    copies = call.history.options.folds * len(call.models)
    for panel, horizon, is_main in call.panels(left_out, copies):
        yield from _backtest(call, panel, horizon, statuses(panel, is_main))
    for position, name in enumerate(call.model_names):
        yield struct(
            position=[position] * len(left_out),
            model=[name] * len(left_out),
            series=list(left_out),
            forecast_status=list(left_out.values()),
        )


def _backtest(
    call: SeriesCall, panel: Panel, horizon: int, status: list[str]
) -> Iterator[pa.StructArray]:
    """Arrays are [series, folds, horizon], and NaN where there is nothing to test."""
    options = call.history.options
    tests = list(folds(panel, horizon, options.folds))
    actual, naive, scale, times = np.full((4, len(panel), len(tests), horizon), np.nan)
    for at, (rows, history, following) in enumerate(tests):
        actual[rows, at] = following
        for part, block in history.blocks(horizon):
            values = block.matrix()
            naive[rows[part], at] = seasonal_naive(values, panel.season, horizon)
            scale[rows[part], at] = _naive_error(values, panel.season)[:, None]
        steps = np.arange(horizon)
        times[rows, at] = [each.times(len(each) + steps) for each in history.series]
    is_tested = ~np.isnan(actual)
    counts = is_tested.sum((1, 2))
    untested = np.where(
        panel.lengths < horizon + 2,
        f"no backtest: it needs {horizon + 2:,} steps, of which 2 to learn from",
        "no backtest: it has no values at the times that are tested, or none before them",
    )
    for position, model in enumerate(call.models):
        predicted, lower, upper = np.full((3, *actual.shape), np.nan)
        for at, (rows, history, _) in enumerate(tests):
            found = forecast(model, history, horizon, options)
            predicted[rows, at], lower[rows, at], upper[rows, at] = found[:3]
        _, fold, step = np.nonzero(is_tested)
        each = {"actual": actual, "predicted": predicted, "lower": lower, "upper": upper}
        points = {name: part[is_tested] for name, part in (each | {"baseline": naive}).items()}
        slack = 1e-9 * np.abs(actual)  # so that rounding does not miss an exact fit
        is_covered = (lower - slack <= actual) & (actual <= upper + slack)
        yield struct(
            position=np.full(len(panel), position),
            model=[call.model_names[position]] * len(panel),
            series=[series.number for series in panel.series],
            folds=is_tested.any(2).sum(1),
            rows=counts,
            **_errors(predicted, actual, scale),
            coverage=_mean(np.where(is_tested, is_covered, np.nan)),
            interval_width=_mean(np.where(is_tested, upper - lower, np.nan)),
            baseline=struct(**_errors(naive, actual, scale)),
            season=np.full(len(panel), panel.season),
            forecast_status=np.where(counts > 0, np.array(status, object), untested),
            forecasts=lists(
                struct(fold=fold + 1, step=step + 1, time=times[is_tested], **points), counts
            ),
        )


def _naive_error(values: Floats, season: int) -> Floats:
    """Of the seasonal naive forecast one step ahead, or without a whole season the naive one's."""
    seasonal, plain = (mean(np.abs(values[:, lag:] - values[:, :-lag])) for lag in (season, 1))
    return np.where(np.isnan(seasonal), plain, seasonal)


def _errors(predicted: Floats, actual: Floats, scale: Floats) -> dict[str, Floats]:
    """One that would be divided by zero is NaN."""
    errors = predicted - actual
    absolute, size = _mean(np.abs(errors)), _mean(np.abs(actual))
    unit = np.where(absolute > 0, absolute, 1)
    return {
        "mean_absolute_error": absolute,
        "root_mean_squared_error": unit * np.sqrt(_mean((errors / unit[:, None, None]) ** 2)),
        "mean_absolute_scaled_error": _mean(np.abs(errors) / np.where(scale > 0, scale, np.nan)),
        "weighted_absolute_percentage_error": absolute / np.where(size > 0, size, np.nan),
        "bias": _mean(errors),
    }


def _mean(values: Floats) -> Floats:
    return mean(values.reshape(len(values), -1))
