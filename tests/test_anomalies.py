"""AI_ANOMALIES, of a table's rows and of the points of series."""

import pandas as pd
import pytest
from cleaning import one, ran_on_any_table
from helpers import assert_same_rows, call, refused
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

from testkit.messy import order_lines, spoilt, with_gaps

ADDED = ["anomaly_score", "is_anomaly", "anomaly_column", "expected_value"]


def judge(source="t", model="auto", **options):
    return call("AI_ANOMALIES", model, source, **options)


def judge_series(source="sales", model="auto", **options):
    named = {"label_col": "units", "time_col": "day", "series_by": ["store"]}
    return judge(source, model, **named | options)


def assert_rows_kept(con, source, judged):
    before, after = con.sql(f"FROM {source}"), con.sql(f"FROM {judged}")
    assert after.columns == [*before.columns, *ADDED] and after.types[:-4] == before.types
    old, new = (con.sql(f"SELECT COLUMNS(*)::VARCHAR FROM {each}") for each in (source, judged))
    assert old.fetchall() == [row[:-4] for row in new.fetchall()]


@pytest.fixture
def orders(con):
    con.execute(f"CREATE TABLE clean AS {order_lines(600, products=12)}")
    con.execute(f"CREATE TABLE t AS {spoilt('clean')}")
    return con


def test_a_row_that_is_odd_only_in_its_combination_is_found_and_explained(orders):
    orders.execute(f"CREATE TABLE judged AS FROM {judge()}")
    assert_rows_kept(orders, "t", "judged")
    rows = orders.sql("FROM judged").df()
    is_faulty = rows["id"] % 50 == 17
    x = pd.get_dummies(rows.drop(columns=["id", "ordered_on", *ADDED]), dtype=float)
    forest = -IsolationForest(random_state=0).fit(x).score_samples(x)
    ours, theirs = (average_precision_score(is_faulty, s) for s in (rows["anomaly_score"], forest))
    assert ours > max(0.8, 5 * theirs)
    assert is_faulty[rows["is_anomaly"]].mean() > 0.85 and rows["is_anomaly"].sum() >= 6
    prices, departments = one(
        orders,
        """SELECT avg((anomaly_column = 'price'
                AND abs(TRY_CAST(expected_value AS DOUBLE) / c.price - 1) < 0.2)::INT)
                FILTER (id % 100 = 17),
            avg((anomaly_column = 'department' AND expected_value = c.department)::INT)
                FILTER (id % 100 = 67)
        FROM judged JOIN clean c USING (id)""",
    )
    assert prices > 0.7 and departments > 0.7


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (f"SELECT product, price, total FROM ({order_lines(400, products=8)})", {}),
        (f"SELECT id, price, total FROM ({with_gaps(f'({order_lines(90)})', 0.2)})", {}),
        (f"SELECT price, quantity, total FROM ({order_lines(20000)})", {"max_context": 500}),
        ("SELECT tan(range) AS wild, exp(9 * sin(range * range)) AS skewed FROM range(500)", {}),
    ],
)
def test_at_most_one_clean_row_in_a_hundred_is_flagged(con, source, options):
    assert one(con, f"SELECT avg(is_anomaly::INT) FROM {judge(source, **options)}")[0] <= 0.01


def test_the_last_bit_of_a_number_moves_no_row_to_another_fold(con):
    """A logarithm's last bit differs by CPU."""
    rows = "SELECT sin(range) * {} AS x, x + cos(7 * range) / 9 AS y FROM range(1, 90)"
    scored = (judge(rows.format(scale), "linear") for scale in ("1", "(1 + 3e-16)"))
    plain, nudged = (one(con, f"SELECT list(anomaly_score) FROM {each}")[0] for each in scored)
    assert nudged == pytest.approx(plain, abs=1e-3)


def test_a_row_does_not_vouch_for_itself_nor_does_its_copy(con):
    con.execute("""
        CREATE TABLE t AS SELECT range / 10 AS x, sin(x) + range % 3 / 100 AS y FROM range(200);
        INSERT INTO t VALUES (4.71, 1), (4.71, 1)""")
    flagged = f"SELECT x, is_anomaly, expected_value::DOUBLE < -0.8 FROM {judge(columns=['y'])}"
    top = con.sql(f"{flagged} ORDER BY anomaly_score DESC LIMIT 2").fetchall()
    assert top == [(4.71, True, True)] * 2


def test_each_partition_has_its_own_idea_of_normal(con, caplog):
    con.execute("""
        CREATE TABLE t AS SELECT range AS id, ['up', 'down'][1 + range % 2] AS tenant,
            sin(range) AS x, if((tenant = 'up') = (id <> 8), x, -x) + cos(7 * id) / 20 AS y
        FROM range(300);
        INSERT INTO t VALUES (300, 'tiny', 1, 1), (301, NULL, 1, 1)""")
    con.execute(f"CREATE TABLE judged AS FROM {judge(partition_by=['tenant'])}")
    assert_rows_kept(con, "t", "judged")
    assert one(con, "SELECT list(id) FROM judged WHERE is_anomaly") == ([8],)
    unjudged = "SELECT list(id) FROM judged WHERE anomaly_score IS NULL AND NOT is_anomaly"
    assert one(con, unjudged) == ([300, 301],)
    assert "so it gets no scores" in caplog.text


def test_a_huge_value_and_a_misspelt_category_stand_out_but_a_gap_does_not(con):
    con.execute("""
        CREATE TABLE t AS SELECT range AS id, range % 3 AS k,
            CASE id WHEN 5 THEN 'rde' WHEN 6 THEN NULL ELSE ['red', 'tan', 'sky'][k + 1] END
                AS "it's",
            if(id = 9, 1e300, round(k + sin(id) / 9, 2)) AS x
        FROM range(400)""")
    flagged = con.sql(f"SELECT id, anomaly_column FROM {judge()} WHERE is_anomaly").fetchall()
    assert flagged == [(5, "it's"), (9, "x")]


def test_infinity_is_a_fault_and_the_year_9999_is_not(con):
    con.execute("""CREATE TABLE t AS SELECT range AS id, if(id = 7, 1 / 0, sin(id)) AS ratio,
        if(id % 25 = 0, DATE '9999-12-31', DATE '2024-01-01' + id::INT % 90) AS valid_to,
        DATE '9999-12-31' AS closed FROM range(200)""")
    flagged = con.sql(f"SELECT id, anomaly_column FROM {judge(model='linear')} WHERE is_anomaly")
    assert flagged.fetchall() == [(7, "ratio")]


def test_another_model_judges_too(orders):
    judged = judge("SELECT id, product, department FROM t LIMIT 300", "linear")
    top = f"SELECT list_sort(arg_max(id, anomaly_score, 3)) FROM {judged}"
    assert one(orders, top) == ([67, 167, 267],)


def test_bad_input_is_refused_with_its_cause(orders):
    refused(orders, judge(columns=["prise"]), "prise", "price")
    refused(orders, judge(columns=["id"]), "a key")
    refused(orders, judge("SELECT *, 1 AS is_anomaly FROM t"), "is_anomaly")
    refused(orders, judge(label_col="price"), "time_col", "columns :=")
    refused(orders, judge(time_col="ordered_on"), "label_col")
    refused(orders, judge(model="chronos-2"), "AI_FORECAST")


@pytest.mark.parametrize("seed", range(12))
def test_any_table_comes_back_with_finite_scores(con, seed):
    if ran_on_any_table(con, "AI_ANOMALIES", seed):
        assert_rows_kept(con, "t", "result")
        sound = """if(anomaly_score IS NULL, NOT is_anomaly,
            isfinite(anomaly_score) AND anomaly_column || expected_value IS NOT NULL)"""
        assert one(con, f"SELECT bool_and({sound}) FROM result") == (True,)


@pytest.fixture
def sales(con):
    """Weekends sell thrice as much. So does one Wednesday in the north, which is a fault."""
    con.execute("""
        CREATE TABLE sales AS
        SELECT store, DATE '2025-01-06' + step::INT AS day,
            (level * if(step % 7 > 4 OR (store, step) = ('north', 100), 3, 1)
                * (0.95 + hash(store, step) % 100 / 1000))::INT AS units
        FROM (VALUES ('north', 100), ('south', 4000)) t(store, level), range(120) r(step)
        ORDER BY hash(step, store)""")
    return con


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_a_point_is_judged_against_its_forecast(sales, model):
    sales.execute(f"CREATE TABLE judged AS FROM {judge_series(model=model)}")
    assert_rows_kept(sales, "sales", "judged")
    flagged = "SELECT store, day::TEXT, anomaly_column, expected_value::INT FROM judged"
    assert sales.sql(f"{flagged} WHERE is_anomaly").fetchall() == [
        ("north", "2025-04-16", "units", pytest.approx(100, abs=15))
    ]
    assert one(sales, "SELECT count(anomaly_score) FROM judged WHERE day < '2025-01-16'") == (0,)


@pytest.mark.parametrize(
    ("units", "days"),
    [
        ("if(range = 50, 500, 0)", [50]),
        ("if(range = 30, 1e300, if(range = 50, 20, 10 + hash(range) % 100 / 100))", [30, 50]),
    ],
)
def test_a_spike_is_found_in_a_flat_series_and_after_a_huge_one(con, units, days):
    judged = judge_series(f"SELECT range AS day, {units} AS units FROM range(60)", series_by=None)
    assert one(con, f"SELECT list(day) FROM {judged} WHERE is_anomaly") == (days,)


def test_later_points_do_not_change_an_earlier_forecast(sales):
    other = "SELECT * REPLACE (if(day > '2025-04-20', 2 * units, units) AS units) FROM sales"
    earlier = [
        f"(SELECT store, day, expected_value::DOUBLE FROM {judge_series(each)} "
        "WHERE day <= '2025-04-21' ORDER BY ALL)"
        for each in ("sales", other)
    ]
    assert_same_rows(sales, *earlier)


def test_a_partition_s_series_are_judged_as_if_they_were_alone(sales):
    parted = judge_series(series_by=None, partition_by=["store"])
    alone = judge_series("FROM sales WHERE store = 'north'", series_by=None)
    assert_same_rows(sales, f"(FROM {parted} WHERE store = 'north')", alone)


def test_rows_without_a_time_or_a_value_are_kept_unjudged(sales):
    sales.execute("""
        DELETE FROM sales WHERE day = '2025-03-04';
        UPDATE sales SET units = NULL WHERE day = '2025-03-12';
        INSERT INTO sales VALUES ('north', NULL, 5), ('new', '2025-05-01', 7)""")
    sales.execute(f"CREATE TABLE judged AS FROM {judge_series()}")
    assert_rows_kept(sales, "sales", "judged")
    odd = "units IS NULL OR day IS NULL OR store = 'new'"
    assert one(sales, f"SELECT count(*), count(anomaly_score) FROM judged WHERE {odd}") == (4, 0)
    assert one(sales, "SELECT list(day::TEXT) FROM judged WHERE is_anomaly") == (["2025-04-16"],)


def test_a_random_sample_s_rows_get_their_own_verdicts(con):
    con.execute("SET threads = 1; SELECT setseed(0.5)")
    source = "SELECT range AS day, 1000 + 10 * day AS units FROM range(50) WHERE random() < 0.9"
    judged = judge_series(source, series_by=None)
    assert one(con, f"SELECT median(abs(expected_value::INT - units)) FROM {judged}")[0] < 5


def test_bad_series_are_refused_with_their_cause(sales):
    refused(sales, judge_series(series_by=None), "series_by")
    refused(sales, judge_series(columns=["store"]), "Leave columns out")
    refused(sales, judge_series(series_by=["day"]), "series_by", "day")
    refused(sales, judge_series("SELECT *, 1 AS units FROM sales"), "two columns named")
    refused(sales, judge_series(label_col="unit"), "unit", "units")
    refused(sales, judge_series("SELECT *, 1 AS is_anomaly FROM sales"), "is_anomaly")
