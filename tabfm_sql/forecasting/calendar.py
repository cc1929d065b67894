"""Where steps fall in the calendar, and a tabular model of one series on those terms alone."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.arrays import line
from tabfm_sql.forecasting.regression import fit_regression
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.series.frequency import DAY, MONDAY, WEEK, YEAR
from tabfm_sql.series.panel import Panel

CONTEXT_STEPS = 768  # the latest


def calendar_terms(panel: Panel, positions: Ints) -> list[Floats]:
    """For [series, steps] positions: the time of day, the day of the week, month and year."""
    frequency = panel.frequency
    if not frequency.has_calendar or frequency.length >= YEAR:
        return []
    clock = np.array([series.clock(at) for series, at in zip(panel.series, positions, strict=True)])
    days = (clock // DAY).astype(np.int64).astype("datetime64[D]")
    terms = {
        DAY: clock % DAY,
        WEEK: (clock - MONDAY) % WEEK // DAY,
        2 * WEEK: (days - days.astype("datetime64[M]")).astype(np.float64),
        YEAR: (days - days.astype("datetime64[Y]")).astype(np.float64),
    }
    return [term for under, term in terms.items() if frequency.length < under]


def forecast_by_calendar(model: Model, panel: Panel, horizon: int, options: Options) -> Floats:
    """For a panel of one series. It learns what is left beside a line, which then carries on."""
    series = panel.series[0].tail(CONTEXT_STEPS)
    values = series.values
    is_known = ~np.isnan(values)
    steps = np.arange(1 - len(values), horizon + 1.0)
    end, slope = line(values[None])
    trend = end + slope * steps
    columns = [steps]
    for season in panel.seasons:
        if season < len(values):
            angle = 2 * np.pi * steps / season
            columns += [np.sin(angle), np.cos(angle), steps % season]
    covariates = panel.of([series]).covariates(horizon)[0, -len(steps) :]
    x, past = np.column_stack([*columns, covariates]), slice(len(values))
    regress = fit_regression(model, x[past][is_known], (values - trend[past])[is_known], options)
    return np.asarray(trend[-horizon:] + regress(x[-horizon:]))
