"""What the tests of forecasts share. A history has the columns `t` and `y`, and perhaps `id`."""

import numpy as np
import pyarrow as pa
from helpers import call

WEEK = np.array([0.9, 0.8, 0.9, 1, 1.2, 1.5, 0.7])


def series_call(history="history", model="ridge", function="AI_FORECAST", **options):
    defaults = {"label_col": "y", "time_col": "t", "horizon": 3}
    return call(function, model, history, **defaults | options)


def forecast(con, history="history", model="ridge", **options):
    """Each column as a list."""
    sql = f"FROM {series_call(history, model, **options)}"
    return con.sql(sql).to_arrow_table().to_pydict()


def store_daily(con, name="history", first=0, **columns):
    """Each column is [series, days]."""
    series, days = np.indices(next(iter(columns.values())).shape).reshape(2, -1)
    times = np.datetime64("2024-01-01") + (first + days).astype("timedelta64[D]")
    cells = {key: pa.array(values.ravel(), from_pandas=True) for key, values in columns.items()}
    con.from_arrow(pa.table({"id": series, "t": times, **cells})).create(name)


def weekly_sales(series, days, seed=0):
    """[series, days] of every size, each with a trend, a weekly pattern and 8% of noise."""
    rng = np.random.default_rng(seed)
    trend = 1 + rng.uniform(0, 0.004, (series, 1)) * np.arange(days)
    noise = rng.normal(1, 0.08, (series, days))
    return 10 ** rng.uniform(1, 4, (series, 1)) * trend * np.resize(WEEK, days) * noise
