"""What `auto` chooses, and what its provenance says of that."""

import numpy as np
import pytest
from helpers import assert_same_rows, call, predict, refused

from tabfm_sql.models.auto import boosting


def rows(count, label, more=""):
    cells = ", ".join(f"hash(range, {j}) % 1000 / 1000 AS x{j}" for j in range(3))
    return f"SELECT {more}{cells}, {label} AS label FROM range({count})"


def choices(con, context, query, **options):
    """For each query row, each model's held-out error and weight."""
    sql = call("AI_PREDICT", "auto", context, query, provenance=True, **options)
    found = con.sql(f"SELECT predicted_label_provenance.scores FROM {sql}").fetchall()
    return [{s["model"]: (s["error"], s["weight"]) for s in scores} for (scores,) in found]


def trees(choice):
    return sum(weight for name, (_, weight) in choice.items() if "trees" in name)


def test_each_partition_gets_the_models_that_suit_it(con):
    label = "if(tenant = 0, x0 - 2 * x1, (x0 * 6)::INT % 2)"
    context, query = (rows(count, label, "range % 2 AS tenant, ") for count in (320, 2))
    line, steps = choices(con, context, query, partition_by=["tenant"])
    assert trees(line) < 0.1 and steps["linear"][1] < 0.1
    assert all(min(choice.values())[1] > 0.3 for choice in (line, steps))  # the best one's weight
    assert line["linear"][0] < 0.05 < steps["linear"][0]
    assert line["tabfm-mini"][0] > 0
    assert [steps] == choices(
        con, f"FROM ({context}) WHERE tenant = 1", rows(1, 0), exclude=["tenant"]
    )


def test_trees_grown_side_by_side_are_those_grown_in_turn(con, monkeypatch, empty_cache):
    context, found = rows(160, "(x0 * 6)::INT % 2 + x1"), []
    monkeypatch.setattr(boosting, "RANDOMISED_ROWS", 0)
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        empty_cache()
        found += choices(con, context, rows(1, 0))
    assert found[0] == found[1] and "randomised trees" in found[0]


def test_a_large_pool_drops_a_network_that_adds_nothing(con):
    label = "(x0 > 0.5) <> (x1 * 10 % 2 > 1)"
    con.execute(f"CREATE TABLE pool AS {rows(21_000, label)}")
    [choice] = choices(con, "pool", "FROM pool LIMIT 1")
    assert choice["tabfm-mini"][1] == choice["linear"][1] == 0 and trees(choice) > 0.3
    some = "FROM pool LIMIT 3000"
    truth = con.sql(some).fetchnumpy()["label"]
    assert np.mean(predict(con, "pool", some, "auto").argmax(1) == truth) > 0.99


def test_a_few_rows_get_only_the_two_models_that_suit_them(con):
    [choice] = choices(con, rows(50, "x0 + x1 > 1"), rows(1, 0))
    assert list(choice) == ["tabfm-mini", "gaussian process"]
    assert choice["tabfm-mini"][1] > 0.5


def test_trees_of_many_classes_go_on_only_if_they_keep_up(con):
    [smooth] = choices(con, rows(160, "'c' || (3 * (x0 + x1 + x2))::INT"), rows(1, 0))
    [noisy] = choices(con, rows(160, "'c' || hash(range, 9) % 8"), rows(1, 0))
    assert "boosted trees" in noisy.keys() - smooth.keys()


LEDGER = """SELECT 'payee ' || chr(65 + payee // 26) || chr(65 + payee % 26) AS payee,
        exp(account % 2 * 3 + hash(i, 3) % 100 / 100) AS amount, 'code ' || account AS label
    FROM (SELECT i, (hash(i) % 100)::INT AS payee, payee % 25 * 2 + hash(i, 2) % 2 AS account
          FROM range({}, {}) t(i))"""


def test_many_classes_that_a_payee_and_an_amount_give_away_take_one_step(con):
    context, query = LEDGER.format(0, 700), LEDGER.format(700, 900)
    [choice] = choices(con, context, query + " LIMIT 1")
    assert list(choice) == ["naive bayes", "gaussian process", "linear"]
    sql = call("AI_PREDICT", "auto", context, query)
    [(right, chance)] = con.sql(f"""
        SELECT avg((predicted_label = label)::INT), avg(predicted_label_probs[label]) FROM {sql}
    """).fetchall()
    assert right > 0.95 and chance > 0.85  # the payee alone gives a half


def test_a_random_label_gets_no_confidence(con):
    probs = predict(con, rows(300, "hash(range, 9) % 2 = 0"), rows(1000, 0) + " OFFSET 300", "auto")
    assert np.abs(probs - 0.5).mean() < 0.08


@pytest.mark.parametrize("unit", ["1e-200", "1e300"])
def test_amounts_of_any_size_get_the_same_answer(con, unit):
    found = predict(con, rows(60, f"exp(3 * x0) * {unit}"), "SELECT 0.5 x0, 0.5 x1, 0.5 x2", "auto")
    assert found[0] / float(unit) == pytest.approx(np.exp(1.5), rel=0.1)


def test_a_constant_label_needs_no_model(con):
    assert choices(con, rows(9, "'same'"), rows(1, 0)) == [{}]


NOISY = """SELECT i, hash(i, 1) % 1000 / 1000 AS a, hash(i, 2) % 1000 / 1000 AS b,
    10 * a + hash(i, 5) % 1000 / 100 AS label FROM range(400) t(i)"""


def test_copies_of_rows_do_not_flatter_the_models_that_remember_them(con):
    con.execute(f"CREATE TABLE s AS {NOISY}")
    sides = ("SELECT a, b, label FROM s, range(3) WHERE i < 60", "FROM s WHERE i >= 60")
    [(covered, error)] = con.execute(f"""
        SELECT avg((label BETWEEN predicted_label_lower AND predicted_label_upper)::INT),
            sqrt(avg((label - predicted_label) ** 2))
        FROM {call("AI_PREDICT", "auto", *sides, coverage=0.9)}""").fetchall()
    assert covered > 0.8 and error < 3.3  # the noise alone is 2.9
    evaluation = call("AI_EVALUATE", "lightgbm", sides[0])
    assert con.execute(f"SELECT sqrt(mean_squared_error) FROM {evaluation}").fetchall()[0][0] > 2.8


def test_rows_that_are_merely_alike_are_no_copies(con):
    alike = "SELECT range % 30 AS code, hash(code) % 2 = 0 AS label FROM range(600)"
    sql = f"SELECT accuracy FROM {call('AI_EVALUATE', 'xgboost', alike)}"
    assert con.execute(sql).fetchall() == [(1,)]


def test_positive_amounts_stay_positive_and_a_few_rows_make_a_line(con):
    growth = "SELECT range AS x, exp(range / 5) AS label FROM range(100)"
    assert predict(con, growth, growth, "auto").min() >= 0
    line = "SELECT range AS x, 10.0 * range AS label FROM range(4)"
    np.testing.assert_allclose(predict(con, line, line, "auto"), [0, 10, 20, 30], atol=1.5)


def test_candidates_take_the_place_of_autos_own(con, random_model):
    context, query = rows(200, "(x0 * 6)::INT % 2 + x1"), rows(1, 0)
    listed = [random_model, "XGBoost", "Gaussian Process", "xgboost"]
    [choice] = choices(con, context, query, candidates=listed)
    assert list(choice) == [random_model, "xgboost", "gaussian process"]
    assert choice["xgboost"][1] > 0.5 > choice[random_model][1]
    assert "tabfm-mini" in choices(con, context, query)[0]
    con.execute(f"CREATE TABLE fitted AS FROM {call('AI_FIT', 'auto', context, candidates=listed)}")
    predicted = call("AI_PREDICT", "auto", context, query, candidates=listed)
    assert_same_rows(con, call("AI_SCORE", "fitted", query), predicted)


@pytest.mark.parametrize(
    ("model", "candidates", "words"),
    [
        ("linear", ["catboost"], "is for the model 'auto'"),
        ("auto", ["auto"], "'boosted trees'"),
        ("auto", ["catbost"], "catboost"),
        ("auto", [], "Name some models"),
        ("auto", ["linear", "tabfm-1.1"], "non-commercial"),
    ],
)
def test_candidates_that_cannot_be_tried_are_refused(con, model, candidates, words):
    refused(con, call("AI_PREDICT", model, rows(9, "x0"), rows(1, 0), candidates=candidates), words)


def test_a_ratio_and_a_smooth_curve_each_find_their_candidate(con):
    listed = ["boosted trees", "randomised trees", "small network"]
    cells = "exp(hash(range, 1) % 1000 / 200) AS a, exp(hash(range, 2) % 1000 / 200) AS b"
    context = f"SELECT {cells}, sin(2 * ln(a / b)) AS label FROM range(1000)"
    [ratio] = choices(con, context, "SELECT 1 AS a, 0 AS b", candidates=listed[:2])
    assert ratio["randomised trees"][0] < 0.6 * ratio["boosted trees"][0]
    [curve] = choices(
        con, rows(1500, "sin(2 * (x0 + x1 - x2))"), rows(1, 0), candidates=listed[::2]
    )
    assert curve["small network"][0] < 0.7 * curve["boosted trees"][0]
