"""Series as users have them: their frequencies, their gaps, and what is refused."""

import re

import numpy as np
import pytest
from forecasts import forecast, series_call, store_daily, weekly_sales
from helpers import assert_same_rows, refused

pytestmark = pytest.mark.usefixtures("quick_models")
DAYS = "SELECT DATE '2024-01-01' + range::INT AS t, 10 + range % 7 AS y FROM range(30)"
# The time of step `n`, and which steps exist.
CALENDARS = {
    "minutes": ("TIMESTAMP '2024-01-01' + n * INTERVAL 5 MINUTES", "true"),
    "hours": ("(TIMESTAMP '2024-01-01' + n * INTERVAL 1 HOUR)::TIMESTAMP_NS", "true"),
    "opening hours": ("TIMESTAMP '2024-01-01' + n * INTERVAL 1 HOUR", "hour(t) BETWEEN 9 AND 16"),
    "days": ("DATE '2024-01-01' + n", "true"),
    "business days": ("DATE '2024-01-02' + n", "isodow(t) < 6"),
    "weeks": ("DATE '2024-01-03' + 7 * n", "true"),
    "months": ("(DATE '2010-01-01' + n * INTERVAL 1 MONTH)::DATE", "true"),
    "month ends": ("last_day(DATE '2010-01-01' + n * INTERVAL 1 MONTH)", "true"),
    "quarter ends": ("last_day(DATE '1990-03-01' + n * INTERVAL 3 MONTHS)", "true"),
    "years": ("make_date(1900 + n, 7, 1)", "true"),
    "years as numbers": ("(1900 + n)::SMALLINT", "true"),
    "days into summer time": ("TIMESTAMPTZ '2023-12-01' + n * INTERVAL 1 DAY", "true"),
    "hours into summer time": ("TIMESTAMPTZ '2024-03-26' + to_seconds(3600 * n)", "true"),
    "hours out of summer time": ("TIMESTAMPTZ '2024-10-22' + to_seconds(3600 * n)", "true"),
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_forecast_has_the_times_that_come_next(con, calendar):
    time, exists = CALENDARS[calendar]
    con.execute(f"""
        SET TimeZone = 'Europe/Berlin';
        CREATE TABLE whole AS
        SELECT {time} AS t, n FROM (SELECT range::INT AS n FROM range(160)) WHERE {exists}""")
    history = "SELECT t, 5 + sin(n) AS y FROM whole WHERE n < 120"
    following = "(SELECT t FROM whole WHERE n >= 120 ORDER BY n LIMIT 9)"
    found = f"(SELECT t FROM {series_call(history, horizon=9)})"
    assert con.sql(f"FROM {found} EXCEPT ALL FROM {following}").fetchall() == []
    assert con.sql(f"FROM {found}").types == con.sql(f"FROM {following}").types
    assert con.sql(f"SELECT count(*) FROM {found}").fetchall() == [(9,)]


def test_a_horizon_may_be_an_interval_and_as_of_cuts_the_history(con):
    found = forecast(con, DAYS, horizon="1 week", as_of="2024-01-22")
    assert [str(day) for day in found["t"][::6]] == ["2024-01-22", "2024-01-28"]
    assert found == forecast(con, f"{DAYS} WHERE range < 21", horizon=7)


@pytest.mark.parametrize(("days", "horizon"), [(1, 400), (7, 60)])
def test_a_horizon_may_pass_a_year(con, days, horizon):
    history = f"SELECT DATE '2024-01-01' + {days} * range::INT AS t, 10 + sin(range) / 9 AS y"
    found = forecast(con, f"{history} FROM range(30)", horizon=horizon)
    assert found["predicted_y"] == pytest.approx([10] * horizon, abs=3)


def test_a_missing_row_is_as_a_null_and_neither_is_a_zero(con):
    y = np.full((1, 70), 100.0) + np.arange(70) % 7
    y[:, np.random.default_rng(0).permutation(np.arange(1, 69))[:20]] = np.nan
    store_daily(con, y=y)
    assert_same_rows(con, series_call(), series_call("FROM history WHERE y IS NOT NULL"))
    found = forecast(con)
    np.testing.assert_allclose(found["predicted_y"], [100, 101, 102], atol=1)
    assert found["forecast_status"][0].startswith("gaps: 20 of 70 steps")


def test_a_poor_series_says_why_and_fails_no_other(con):
    y = weekly_sales(8, 60)
    y[1, :57] = y[2, :59] = y[3, 40:] = y[4] = y[5, :30] = np.nan
    store_daily(con, y=y)
    con.execute("""
        CREATE TABLE odd AS SELECT id, t::TIMESTAMP AS t, y FROM history
        UNION ALL SELECT 8, TIMESTAMP '2024-01-01' + to_hours(range * range), 1 FROM range(5)
        UNION ALL SELECT 9, DATE '2022-01-01' + to_months(range), range FROM range(30)""")
    rows = con.sql(f"""
        SELECT split_part(any_value(forecast_status), ':', 1), count(predicted_y), min(t)::DATE
        FROM {series_call("odd", "auto", series_by="id")} GROUP BY id ORDER BY id""").fetchall()
    assert [(status, count, str(first)) for status, count, first in rows] == [
        ("ok", 3, "2024-03-01"),
        *[("short", 3, "2024-03-01")] * 2,
        ("ended early", 3, "2024-02-10"),
        ("no forecast", 0, "None"),
        *[("ok", 3, "2024-03-01")] * 3,
        ("no forecast", 0, "None"),
        ("own frequency", 3, "2024-07-01"),
    ]


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ("DATE '2024-01-01' + (range // 3)::INT", "several rows for 2024-01-01"),
        ("TIMESTAMP '2024-01-01' + to_seconds(hash(range) % 3000000)", "no regular frequency"),
    ],
)
def test_rows_that_are_no_series_are_refused_with_a_group_by_that_works(con, time, cause):
    con.execute(f"""CREATE TABLE "raw rows" AS
        SELECT range % 2 AS "shop's", {time} AS t, 1 AS y FROM range(300)""")
    message = refused(con, series_call("raw rows", series_by="shop's"), cause, "GROUP BY")
    advice = re.search("SELECT .* GROUP BY ALL", message)[0]
    found = forecast(con, advice, series_by="shop's")
    assert found["shop's"] == [0, 0, 0, 1, 1, 1] and min(found["predicted_y"]) > 0.5


@pytest.mark.parametrize(
    ("history", "options", "words"),
    [
        (DAYS, {"horizon": 0}, "horizon must be a whole number"),
        (DAYS, {"horizon": 2.5}, "horizon must be a whole number"),
        (DAYS, {"horizon": 10**9}, "the limit is 10,000"),
        (DAYS, {"label_col": "x"}, "no column"),
        (DAYS, {"series_by": "t"}, "named twice"),
        (DAYS, {"frequency": "often"}, "frequency must be a step"),
        (DAYS, {"frequency": "week"}, "date_trunc('week', "),
        (DAYS, {"coverage": 80}, "coverage must be"),
        (DAYS, {"model": "nope"}, "Model 'nope'"),
        (f"{DAYS} WHERE false", {}, "has no rows"),
        (f"{DAYS} UNION ALL SELECT '9999-12-31'::DATE, 1", {}, 'year("t") < 9999'),
        (f"{DAYS} UNION ALL SELECT '-infinity'::DATE, 1", {}, "isfinite"),
        (f"{DAYS} WHERE range IN (0, 3, 8, 10, 17, 22, 28)", {}, "frequency := '1 day'"),
        (f"{DAYS} LIMIT 1", {}, "frequency := '1 day'"),
        (f"SELECT t, NULL::INT AS y FROM ({DAYS})", {}, "no values"),
        (f"SELECT t, 'a' || y AS y FROM ({DAYS})", {}, "is read as numbers"),
        (f"SELECT t::VARCHAR AS t, y FROM ({DAYS})", {}, "::TIMESTAMP for text"),
        (f"SELECT strftime(t, '%Y%m%d')::INT AS t, y FROM ({DAYS})", {}, "dates as numbers"),
        (f"SELECT *, y AS price FROM ({DAYS})", {"features": "price"}, "future :="),
        (DAYS, {"future": "SELECT current_date AS t, 1 AS price"}, "that the history lacks"),
    ],
)
def test_bad_input_is_refused_with_its_cause(con, history, options, words):
    refused(con, series_call(history, **options), words)


def test_keys_keep_their_names_and_types_and_null_is_one(con):
    con.execute(f"""
        CREATE TABLE history AS
        SELECT unnest([NULL, 'b', 'a'])::ENUM('b', 'a') AS "a ""key"" ", 2::HUGEINT << 100 AS big,
            t AS "select", y AS "it's"
        FROM ({DAYS})""")
    keys = ['A "KEY" ', "big"]
    sql = series_call(series_by=keys, time_col="select", label_col="it's", horizon=1)
    found = con.sql(f"FROM {sql}")
    assert found.types[:3] == con.table("history").types[:3]
    assert found.columns[3] == "predicted_it's"
    assert [row[:2] for row in found.fetchall()] == [(key, 2**101) for key in ("b", "a", None)]


def test_a_csv_is_read_as_the_table_is(con, tmp_path):
    con.execute(f"COPY ({DAYS}) TO '{tmp_path}/days.csv'")
    assert_same_rows(con, series_call(f"{tmp_path}/days.csv"), series_call(DAYS))
