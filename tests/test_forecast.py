"""AI_FORECAST: what it learns, what it promises, and BigQuery's form of it."""

import numpy as np
import pyarrow as pa
import pytest
from forecasts import WEEK, forecast, series_call, store_daily, weekly_sales
from helpers import assert_same_rows, refused

from tabfm_sql.cli.translate import translate
from tabfm_sql.forecasting import tabular

pytestmark = pytest.mark.usefixtures("quick_models")
BOUNDED = ("predicted_y_lower", "predicted_y", "predicted_y_upper")


def matrices(found, horizon):
    return [np.reshape(found[name], (-1, horizon)) for name in BOUNDED]


def test_auto_beats_the_last_week_and_its_intervals_hold(con):
    y = weekly_sales(100, 126)
    store_daily(con, y=y[:, :-14])
    found = forecast(con, model="auto", series_by="id", horizon=14, quantiles=[0.1, 0.5])
    assert list(found) == [
        *("id", "t", "predicted_y", "predicted_y_lower", "predicted_y_upper"),
        *("predicted_y_quantiles", "forecast_status"),
    ]
    (lower, mean, upper), actual = matrices(found, 14), y[:, -14:]
    naive = np.tile(y[:, -21:-14], 2)
    assert np.abs(mean / actual - 1).mean() < 0.8 * np.abs(naive / actual - 1).mean()
    assert 0.75 < ((lower <= actual) & (actual <= upper)).mean() < 0.85
    lowest = [dict(each)[0.1] for each in found["predicted_y_quantiles"]]
    np.testing.assert_allclose(lowest, lower.ravel())


@pytest.mark.parametrize("model", ["auto", "tabfm-mini", "lightgbm"])
def test_a_trend_and_a_season_continue(con, model):
    months = np.arange(60)
    truth = 100 + 3 * months + 20 * np.sin(months * np.pi / 6)
    history = """SELECT DATE '2020-01-01' + to_months(range) AS t,
        100 + 3 * range + 20 * sin(range * pi() / 6) + sin(range ** 2) AS y FROM range(48)"""
    found = forecast(con, history, model, horizon=12)
    np.testing.assert_allclose(found["predicted_y"], truth[48:], rtol=0.03)


def test_intervals_widen_as_a_random_walk_does(con):
    store_daily(con, y=np.random.default_rng(0).normal(size=(60, 100)).cumsum(1))
    lower, _, upper = matrices(forecast(con, model="auto", series_by="id", horizon=16), 16)
    widths = (upper - lower).mean(0)
    assert (np.diff(widths) > 0).all() and 3 < widths[-1] / widths[0] < 6
    assert lower.min() < 0


def test_counts_stay_above_zero_and_rare_sales_keep_their_mean(con):
    y = np.random.default_rng(0).poisson(0.3, (40, 100))
    y[0], y[1], y[2] = np.arange(100)[::-1], 0, 7
    store_daily(con, y=y)
    lower, mean, _ = matrices(forecast(con, model="auto", series_by="id", horizon=14), 14)
    assert lower.min() == 0 and mean[0].max() < 1
    assert (mean[1] == 0).all() and mean[2] == pytest.approx(7)
    assert mean[3:].mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_points_on_a_line_leave_doubt(con, count):
    history = f"SELECT range AS t, 10 + 2 * range AS y FROM range({count})"
    lower, _, upper = matrices(forecast(con, history, "auto", frequency=1), 3)
    assert lower[0, 0] < 10 + 2 * count < upper[0, 0] and (upper - lower > 2).all()


def test_a_forecast_that_falls_short_of_a_straight_line_is_not_certain(con):
    lower, mean, upper = matrices(forecast(con, "SELECT range AS t, t AS y FROM range(12)"), 3)
    assert mean[0, -1] < 14 and (lower < [12, 13, 14]).all() and (upper > [12, 13, 14]).all()


def test_rows_are_held_in_few_bytes_and_only_until_the_series_are_read(con, at_stage):
    con.execute("""
        CREATE TABLE history AS
        SELECT id, DATE '2000-01-01' + day::INT AS t, if(id < 299, id, 0.5)::DECIMAL(20, 1) AS y
        FROM range(300) AS _(id), range(900) AS __(day) ORDER BY id = 299, hash(id, day)""")
    held, before = [], pa.total_allocated_bytes()
    for stage in ("reading the series", "forecasting the series"):
        at_stage(stage, lambda: held.append((pa.total_allocated_bytes() - before) / 270_000))
    found = forecast(con, series_by="id", horizon=1, max_context=5)
    assert found["predicted_y"] == pytest.approx([*range(299), 0.5])
    assert set(found["forecast_status"]) == {"ok"} and held[0] < 10 and held[1] < 1


def test_a_freak_value_changes_little_and_a_yearly_peak_comes_again(con):
    y = weekly_sales(14, 60)
    store_daily(con, y=y)
    y[0, 50], y[1, 59] = 1e9, 1000 * y[1, 59]
    store_daily(con, "typed", y=y)
    clean, typed = (forecast(con, each, "auto", series_by="id") for each in ("history", "typed"))
    np.testing.assert_allclose(matrices(typed, 3), matrices(clean, 3), rtol=0.25)
    peaks = """SELECT DATE '2020-01-06' + 7 * range::INT AS t,
        if(range IN (47, 99, 151), 500, 100) + sin(range ** 2) AS y FROM range(202)"""
    assert forecast(con, peaks)["predicted_y"][1] > 300


def test_prices_and_promotions_in_future_are_used(con):
    rng = np.random.default_rng(0)
    price, is_promoted = rng.uniform(2, 3, (15, 98)), rng.random((15, 98)) < 0.2
    y = weekly_sales(15, 98) * price**-1.5 * (1 + is_promoted)
    offer = np.where(is_promoted, "leaflet", "none")
    store_daily(con, y=y[:, :84], price=price[:, :84], offer=offer[:, :84])
    store_daily(con, "plan", 84, price=price[:, 84:], offer=offer[:, 84:])

    def error(**options):
        found = forecast(con, model="auto", series_by="id", horizon=14, **options)
        return np.abs(matrices(found, 14)[1] / y[:, 84:] - 1).mean()

    assert error(future="plan") < 0.1 < 0.2 < error()
    statuses = forecast(con, series_by="id", future="FROM plan WHERE id > 0")["forecast_status"]
    assert statuses[2:4] == ["covariates: future has none for 3 of 3 steps", "ok"]
    refused(con, series_call(series_by="id", future="history"), "future has no values")
    unkeyed = "SELECT t, price FROM plan"
    refused(con, series_call(series_by="id", future=unkeyed), "several rows in future")


@pytest.mark.parametrize("seed", range(2))
def test_any_panel_gets_ordered_bounds_whatever_its_order_and_unit(con, seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(10 ** rng.uniform(-1, 2, (20, 1)) * np.resize(WEEK, 50)).astype(float)
    y[(rng.random(y.shape) < 0.1) | (np.arange(50) < rng.integers(0, 45, (20, 1)))] = np.nan
    store_daily(con, y=y)
    found = forecast(con, model="auto", series_by="id")
    lower, mean, upper = matrices(found, 3)
    assert ((lower >= 0) & (lower <= mean) & (mean <= upper)).all() and len(mean) == 20
    other = "SELECT id, t, y * 2 ** 40 AS y FROM history ORDER BY hash(id, t)"
    again = matrices(forecast(con, other, "auto", series_by="id"), 3)
    np.testing.assert_allclose(np.divide(again, 2**40), [lower, mean, upper], atol=1e-9)


def test_weights_and_intervals_are_tested_only_after_all_that_was_learnt(con, monkeypatch):
    gaps = []

    class Watched(tabular.Candidates):
        def __init__(self, model, panel, horizon, options, effort=None):
            super().__init__(model, panel, horizon, options, effort or 1)
            steps = [each.times(np.arange(len(each))) for each in panel.series]
            self.latest = effort and np.concatenate(steps).max()

        def forecast(self, panel, by_calendar):
            if self.latest:
                gaps.extend(
                    each.times(np.array([len(each)])) - self.latest for each in panel.series
                )
            return super().forecast(panel, by_calendar)

    monkeypatch.setattr(tabular, "Candidates", Watched)
    y, price = weekly_sales(14, 120), np.random.default_rng(0).uniform(2, 3, (14, 123))
    y[:3, 80:] = y[3:6, :105] = np.nan
    store_daily(con, y=y / price[:, :120], price=price[:, :120])
    store_daily(con, "plan", price=price)
    found = forecast(con, model="auto", series_by="id", future="plan")
    assert len(gaps) > 100 and min(gaps) > 0
    assert np.isfinite(matrices(found, 3)).all()


def test_a_partition_learns_nothing_from_another(con):
    store_daily(con, y=weekly_sales(6, 50))
    con.execute("CREATE VIEW tenants AS SELECT id % 2 AS tenant, * FROM history")
    both = series_call("tenants", series_by="id", partition_by="tenant")
    alone = series_call("FROM tenants WHERE tenant = 1", series_by=["tenant", "id"])
    assert_same_rows(con, f"(FROM {both} WHERE tenant = 1)", alone, 1e-9)


def test_a_partition_without_a_frequency_does_not_fail_the_rest(con):
    store_daily(con, y=weekly_sales(2, 30))
    con.execute("DELETE FROM history WHERE id = 1 AND t > (SELECT min(t) FROM history)")
    found = con.sql(f"""
        SELECT DISTINCT id, predicted_y IS NULL, split_part(forecast_status, ':', 1)
        FROM {series_call("history", partition_by="id")} ORDER BY id""")
    assert found.fetchall() == [(0, False, "ok"), (1, True, "no forecast")]
    refused(con, series_call("FROM history WHERE id = 1", partition_by="id"), "no frequency")


def test_it_is_ordinary_sql(con, at_stage):
    store_daily(con, y=weekly_sales(2, 30))
    runs, sql = [], series_call("own", series_by="id")
    at_stage("forecasting the series", lambda: runs.append(1))
    con.execute(f"CREATE VIEW ahead AS WITH own AS (FROM history) FROM {sql}")
    con.execute("DESCRIBE ahead; EXPLAIN FROM ahead").fetchall()
    assert not runs
    con.execute("BEGIN; DELETE FROM history WHERE id = 0")
    assert con.sql("SELECT id FROM ahead").fetchall() == [(1,)] * 3 and runs
    con.execute("ROLLBACK")
    prepared = "SELECT count(*) FROM AI_FORECAST(?, 'history', label_col := 'y', time_col := 't', "
    prepared += "series_by := 'id', horizon := ?)"
    assert con.execute(prepared, ["ridge", 5]).fetchall() == [(10,)]


def test_bigquery_s_form_translates_and_gives_the_same_forecasts(con):
    store_daily(con, y=weekly_sales(14, 30))
    sql = """SELECT * FROM AI.FORECAST({}, data_col => "y", timestamp_col => "t",
        id_cols => ["id"], horizon => 3, model => "TimesFM 2.0"{})"""
    expected = f"""(
        SELECT id, t::TIMESTAMP AS forecast_timestamp, predicted_y AS forecast_value,
            0.95::DOUBLE AS confidence_level, predicted_y_lower AS prediction_interval_lower_bound,
            predicted_y_upper AS prediction_interval_upper_bound, '' AS ai_forecast_status
        FROM {series_call(model="auto", series_by="id", coverage=0.95)})"""
    assert_same_rows(con, f"({translate(sql.format('TABLE history', '')).rstrip(';')})", expected)
    both = sql.format("(SELECT * FROM history)", ", output_historical_time_series => TRUE")
    counted = con.sql(translate(both)).aggregate("time_series_type, count(time_series_data)")
    assert dict(counted.fetchall()) == {"history": 14 * 30, "forecast": 14 * 3}
    refused(con, "AI.FORECAST(history, data_col => 'y')", "timestamp_col")
