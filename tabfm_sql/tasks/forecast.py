"""AI_FORECAST: the next steps of each series, with intervals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tabfm_sql.errors import DataError
from tabfm_sql.forecasting.forecaster import forecast
from tabfm_sql.forecasting.status import statuses
from tabfm_sql.series.panel import Panel
from tabfm_sql.tasks.series_call import SeriesCall, lists, struct


def run(call: SeriesCall) -> Iterator[pa.StructArray]:
    left_out: dict[int, str] = {}
    options = call.history.options
    for panel, horizon, is_main in call.panels(left_out):
        _check_future(call, panel, horizon)
        times = np.array([each.grid.after(each.end, horizon) for each in panel.series])
        # They are the next steps in turn, but for the night on which clocks change.
        pairs = zip(panel.series, times, strict=True)
        ahead = np.array([each.positions(own) - len(each) for each, own in pairs]).clip(0)
        found = forecast(call.models[0], panel, int(ahead.max()) + 1, options)
        mean, lower, upper, values = (part[np.arange(len(panel))[:, None], ahead] for part in found)
        levels = np.broadcast_to(np.array(options.quantiles or (), float), values.shape)
        yield struct(
            series=np.repeat([each.number for each in panel.series], horizon),
            time=times,
            mean=mean,
            lower=lower,
            upper=upper,
            quantiles=lists(struct(key=levels, value=values), np.full(mean.size, values.shape[-1])),
            forecast_status=np.repeat(np.array(statuses(panel, is_main, horizon), object), horizon),
        )
    yield struct(series=list(left_out), forecast_status=list(left_out.values()))


def _check_future(call: SeriesCall, panel: Panel, horizon: int) -> None:
    """A `future` that no series can use is a mistake. One that some lack is in their status."""
    is_lacking = (each.steps_without_covariates(horizon) == horizon for each in panel.series)
    if len(panel) == call.history.keys.rows and all(is_lacking):
        raise DataError(
            f"future has no values for the {horizon:,} steps after the history. Give it a row for "
            "each of those steps, with the same keys and the same kind of times as the history."
        )
