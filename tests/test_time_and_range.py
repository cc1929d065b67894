"""Rows that come after the context, or lie beyond its range."""

import numpy as np
import pandas as pd
import pytest
from helpers import call, predict, refused

from tabfm_sql.data.splits import Splitter
from tabfm_sql.data.target import Target
from testkit import scenarios
from testkit.calls import store

ONE = {"n_ensembles": 1}
COVERED = "avg((label BETWEEN predicted_label_lower AND predicted_label_upper)::INT)"


@pytest.mark.parametrize("seed", range(20))
def test_no_split_learns_from_its_test_rows_groups_or_from_labels_not_yet_known(seed):
    rng = np.random.default_rng(seed)
    rows, horizon = int(rng.integers(2, 200)), rng.choice([0, 3])
    time = rng.integers(20, size=rows) / 1 if seed % 2 else None
    groups = rng.integers(rng.choice([3, 60]), size=rows) if seed % 3 else None
    splitter = Splitter(groups, time, None if time is None else time + horizon)
    for splits in (
        splitter.split(Target.of_numbers(rng.random(rows)), 5, seed),
        splitter.cover(rows, 10, seed),
    ):
        tested = [row for _, test in splits for row in test]
        assert len(tested) == len(set(tested)) and (tested or rows < 10)
        for train, test in splits:
            assert not set(train) & set(test)
            assert groups is None or not set(groups[train]) & set(groups[test])
            assert time is None or time[train].max() + max(horizon, 1) <= time[test].min()


def test_intervals_cover_the_next_period_of_drifting_series(con):
    sides = [scenarios.series(seed, days=150) for seed in range(16)]
    store(con, **{
        name: pd.concat([pair[at].assign(series=n) for n, pair in enumerate(sides)])
        for at, name in enumerate(["context", "query"])
    })  # fmt: skip
    options = {"partition_by": "series", "time_col": "day", "features": ["x"], "coverage": 0.9}
    sql = call("AI_PREDICT", "tabfm-mini", "context", "query", **options, **ONE)
    assert 0.85 <= con.sql(f"SELECT {COVERED} FROM {sql}").fetchall()[0][0] <= 0.97


@pytest.mark.parametrize("clock", ["DATE '2024-01-01' + day::INT", "1000 + range"])
def test_a_clock_does_no_harm_to_later_rows(con, clock):
    """Each week has its own quirk, and the context ends in an odd one."""
    con.execute(f"""CREATE TABLE t AS SELECT * EXCLUDE (week, quirk) FROM (
        SELECT range // 2 AS day, {clock} AS clock, sin(range * 77) AS x, day // 7 AS week,
            if(week = 29, 2, if(week > 29, 0, sin(week * week))) AS quirk,
            x + quirk + cos(range * 55) / 3 AS label
        FROM range(520))""")
    sides = [f"SELECT * EXCLUDE day FROM t WHERE day {side} 210" for side in ("<", ">=")]
    truth = con.sql(sides[1]).df()["label"]
    with_it, without = (
        np.mean((predict(con, *sides, exclude=left_out, **ONE) - truth) ** 2)
        for left_out in ([], ["clock"])
    )
    assert with_it < 1.1 * without


@pytest.mark.parametrize("model", ["tabfm-mini", "auto"])
def test_beyond_the_range_a_trend_goes_on_or_levels_off_and_the_interval_widens(con, model):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 120)
    line = pd.DataFrame(
        {"x": x, "z": rng.normal(size=120), "label": 3 * x + rng.normal(-50, 5, 120)}
    )
    far = np.array([-999, -100, 50, 100, 120, 200, 1000])
    store(con, context=line, query=pd.DataFrame({"x": far, "z": 0.0, "label": 3.0 * far - 50}))
    sql = call("AI_PREDICT", model, "context", "query", coverage=0.9, **ONE)
    found = con.sql(f"FROM {sql}").df()
    width = (found["predicted_label_upper"] - found["predicted_label_lower"]).to_numpy()
    assert found["predicted_label"].is_monotonic_increasing
    assert (np.diff(width[3:]) > 0).all() and width[0] > width[1] > width[2]
    assert con.sql(f"SELECT {COVERED} FROM {sql}").fetchall()[0][0] > 0.8
    if model == "auto":
        np.testing.assert_allclose(found["predicted_label"], found["label"], rtol=0.08)


def test_a_trend_over_dates_is_carried_on_and_one_that_has_ended_is_not(con):
    day = "DATE '2022-01-01' + 3 * range::INT AS day"
    rows = f"SELECT {day}, {{}} + 3 * sin(range * 77) AS label FROM range({{}}, {{}})".format
    rising = [rows("100 + 0.6 * range", *span) for span in ((0, 240), (300, 303))]
    np.testing.assert_allclose(predict(con, *rising, **ONE), 243, atol=8)
    np.testing.assert_allclose(predict(con, *rising, "auto", **ONE), 281, atol=8)
    ended = [rows("least(range, 100)", *span) for span in ((0, 240), (400, 403))]
    np.testing.assert_allclose(predict(con, *ended, "auto", **ONE), 100, atol=6)


def test_the_months_of_a_single_year_take_no_share_of_its_trend(con):
    rows = """SELECT DATE '2022-01-01' + range::INT AS day,
        0.1 * range + 5 * (dayofweek(day) = 6)::INT + sin(range * 77) AS label FROM range({}, {})"""
    context, january = rows.format(0, 360), rows.format(365, 379)
    truth = con.sql(january).fetchnumpy()["label"]
    np.testing.assert_allclose(predict(con, context, january, "auto", **ONE), truth, atol=2.5)


def test_other_peoples_models_keep_their_own_predictions_for_later_rows(con, random_model):
    context, query = scenarios.series(0, days=40)
    store(con, context=context, query=query)
    plain = predict(con, model=random_model, **ONE)
    np.testing.assert_array_equal(predict(con, model=random_model, coverage=0.5, **ONE), plain)
    assert (
        np.ptp(
            predict(
                con,
                query="SELECT day, 0 x, 0 index_a, 0 index_b FROM query",
                model=random_model,
                **ONE,
            )
        )
        > 0
    )


@pytest.mark.parametrize(
    ("column", "as_of"),
    [
        ("t::DATE", "'2024-01-02 12:00'"),
        ("t", "'2024-01-02 00:00:00+09'"),
        ("t::TIMESTAMP_NS", "'2024-01-02T00:00:00-12:00'"),
        ("t::TIMESTAMPTZ", "'2024-01-02 00:00:00+09'"),
        ("t::TIMESTAMPTZ", "'2024-01-02 03:00'"),
    ],
)
def test_as_of_as_text_keeps_what_where_keeps(con, column, as_of):
    con.execute(f"""SET TimeZone = 'America/Los_Angeles'; CREATE TABLE c AS
        SELECT {column} AS at_time, x, x * 1.5 AS label
        FROM (SELECT TIMESTAMP '2024-01-01' + to_hours(range) AS t, range AS x FROM range(72))""")
    ours = f"SELECT count(*) FROM AI_SUPPORT('linear', c, time_col := 'at_time', as_of := {as_of})"
    plain = f"SELECT count(*) FROM c WHERE at_time < {as_of}"
    assert con.sql(ours).fetchall() == con.sql(plain).fetchall()


@pytest.mark.parametrize(
    ("time", "as_of", "horizon", "last"),
    [
        ("day", "'2024-04-01'", "INTERVAL 60 DAYS", 31),
        ("day", "DATE '2024-04-01'", "INTERVAL 1 MONTH", 60),
        ("day", "'2024-04-01'", "'2 weeks'", 77),
        ("day", "'2024-04-01'", "60", 31),
        ("day", "'2024-04-01'", "0", 90),
        ("n", "91", "60", 31),
    ],
)
def test_horizon_keeps_out_labels_that_were_not_yet_known(con, time, as_of, horizon, last):
    con.execute("""CREATE TABLE c AS SELECT range AS n, DATE '2024-01-01' + n::INT AS day,
                   sin(n) AS x, n / 1 AS label FROM range(200)""")
    options = f"time_col := '{time}', horizon := {horizon}"
    kept = f"SELECT max(n) FROM AI_SUPPORT('linear', c, {options}, as_of := {as_of})"
    assert con.sql(kept).fetchall() == [(last,)]


def test_a_horizon_in_nanoseconds_does_not_overflow(con):
    con.execute(
        "CREATE TABLE c AS SELECT range * 1e13 AS t, sin(t) AS label, t AS x FROM range(50)"
    )
    kept = "FROM AI_SUPPORT('linear', c, time_col := 't', horizon := 1e14, as_of := 4e14)"
    assert con.sql(f"SELECT max(t) FROM ({kept})").fetchall() == [(3e14,)]


def test_the_folds_allow_for_the_horizon(con):
    con.execute("CREATE TABLE c AS SELECT range AS n, sin(n) AS x, n / 1 AS label FROM range(120)")
    sql = (
        "SELECT rows, baseline.mean_absolute_error FROM AI_EVALUATE('linear', c, time_col := 'n'{})"
    )
    assert con.sql(sql.format("")).fetchall() == [(100, pytest.approx(40))]
    assert con.sql(sql.format(", horizon := 11")).fetchall() == [(100, pytest.approx(45))]
    refused(con, sql.format(", horizon := 200"), "horizon apart")
    too_long = call("AI_PREDICT", "linear", "c", "c", time_col="n", horizon=200, coverage=0.9)
    refused(con, too_long, "longer than the horizon")
    refused(con, sql.format(", horizon := INTERVAL 3 DAYS"), "horizon is an INTERVAL")
    for bad in ("-1", "'soon'", "NULL", "'1 day''; DROP TABLE c; --'"):
        refused(con, sql.format(f", horizon := {bad}"), "horizon must be")


@pytest.mark.parametrize(
    ("columns", "options"),
    [("day, label", {}), ("*", {}), ("*", {"partition_by": "store"})],
    ids=["one series", "series by name", "series in partitions"],
)
def test_time_col_with_no_other_feature_is_refused_with_advice_that_works(con, columns, options):
    con.execute("""CREATE TABLE sales AS SELECT DATE '2024-01-01' + (range // 2)::INT AS day,
        's' || range % 2 AS store, 100 + range + sin(range) AS label FROM range(80)""")
    sides = (f"SELECT {columns} FROM sales", "FROM sales LIMIT 9")
    sql = call("AI_PREDICT", "linear", *sides, time_col="day", **options)
    message = refused(con, sql, "time_col", "To forecast")
    advice = message.split("write ")[1].split("], and")[0] + "]"
    found = con.sql(f"SELECT predicted_label - label FROM {sql[:-1]}, {advice})").fetchall()
    assert np.abs(found).max() < 6


def test_no_usable_partition_is_an_error_and_a_new_tenant_is_null(con):
    rows = "SELECT range % 2 AS tenant, {} AS x, range / 1 AS label FROM range(40)".format
    for function, sides in [("AI_PREDICT", [rows(1)] * 2), ("AI_EVALUATE", [rows(1)])]:
        refused(con, call(function, "linear", *sides, partition_by="tenant"), "no usable feature")
    found = predict(
        con, rows("range"), "SELECT 7 AS tenant, 1 AS x", "linear", partition_by="tenant"
    )
    assert np.isnan(found).all()


def test_an_evenly_spread_number_that_is_no_counter_still_counts_past_its_range(con):
    rows = """SELECT 18 + range % 48 AS age, range // 48 % 2 AS s,
              (age - 42.0) * (2 * s - 1) AS label FROM range(192)"""
    last, past = predict(con, rows, "SELECT unnest([65, 66]) AS age, 1 AS s", **ONE)
    assert past == pytest.approx(last, abs=1) and last > 20


def test_a_price_list_is_no_scale_with_an_end(con):
    rows = "SELECT 1 + range % 6 AS seats, 10.0 * seats AS label FROM range(60)"
    sql = call(
        "AI_PREDICT", "tabfm-mini", rows, "SELECT 10 AS seats, 100 AS label", coverage=0.9, **ONE
    )
    assert con.sql(f"SELECT {COVERED} FROM {sql}").fetchall() == [(1,)]
