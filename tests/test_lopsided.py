"""Rare classes, and labels that are mostly zero, skewed or bounded."""

import numpy as np
import pandas as pd
import pytest
from helpers import call, predict, refused
from sklearn import metrics

from testkit import scenarios
from testkit.calls import store

ONE = {"n_ensembles": 1}


@pytest.fixture
def rare(con):
    context, query = scenarios.rare(0)
    store(con, context=context, query=query)
    return query


def evaluate(con, *relations, **options):
    return (
        con.sql(f"FROM {call('AI_EVALUATE', 'linear', *relations, **options)}")
        .to_arrow_table()
        .to_pylist()
    )


def test_the_figures_are_about_the_positive_class(con, rare):
    chance, [row] = predict(con, model="linear")[:, 1], evaluate(con, "context", "query")
    assert row["positive"] == "true" and row["recall"] < 0.02 and row["accuracy"] > 0.99
    expected = metrics.average_precision_score(rare["label"], chance)
    assert row["average_precision"] == pytest.approx(expected)
    assert row["baseline"]["average_precision"] == pytest.approx(rare["label"].mean())
    by_class = {each["class"]: each for each in row["by_class"]}
    assert by_class["true"]["rows"] == rare["label"].sum() and by_class["false"]["recall"] > 0.99
    assert len(row["thresholds"]) > 7 and row["thresholds"][-1]["recall"] > 0.85
    for each in row["thresholds"]:
        flagged = chance >= each["threshold"]
        assert each["rows_flagged"] == flagged.sum()
        assert each["precision"] == pytest.approx(rare["label"][flagged].mean())
        assert each["recall"] == pytest.approx(flagged[rare["label"]].mean())
        assert each["lift"] == pytest.approx(each["precision"] / rare["label"].mean())
    [other] = evaluate(con, "context", "query", positive=False)
    assert other["positive"] == "false" and other["recall"] > 0.99


def test_sets_cover_the_rare_class_too(con, rare):
    sql = call("AI_PREDICT", "linear", "context", "query", coverage=0.9)
    covered = con.sql(f"SELECT avg((label IN predicted_label_set)::INT) FROM {sql} GROUP BY label")
    assert min(covered.fetchall()) > (0.84,)


def test_importance_is_steady_across_seeds(con, rare):
    for seed in range(2):
        rows = con.sql(f"FROM {call('AI_IMPORTANCE', 'linear', 'context', seed=seed)}").fetchall()
        assert [row[0] for row in rows] == ["strong", "weak", "noise"] and rows[1][1] > 0


@pytest.mark.parametrize(
    ("label", "options", "expected"),
    [
        ("x > 5", {}, "true"),
        ("(x > 5)::INT", {}, "1"),
        ("if(x > 5, 'Yes', 'No')", {}, "Yes"),
        ("if(x > 5, 'stays', 'leaves')", {}, "leaves"),
        ("if(x > 5, 'stays', 'leaves')", {"positive": "STAYS"}, "stays"),
        ("(x > 5)::INT", {"positive": 0.0}, "0"),
        ("'c' || x % 3", {}, None),
    ],
)
def test_the_positive_class_is_chosen_once_for_all_partitions(con, label, options, expected):
    """In the first tenant the other class is the rarer."""
    rows = f"""SELECT range // 20 AS tenant, range % if(tenant = 0, 8, 20) AS x, {label} AS label
               FROM range(60)"""
    found = evaluate(con, rows, rows, partition_by="tenant", **options)
    assert [row["positive"] for row in found] == [expected] * 3


def test_a_positive_that_cannot_be_is_refused(con):
    rows = "SELECT range AS x, {} AS label FROM range(30)".format
    refused(
        con, call("AI_EVALUATE", "linear", rows("x > 5"), positive="maybe"), "positive := 'true'"
    )
    refused(con, call("AI_EVALUATE", "linear", rows("'c' || x % 3"), positive="c1"), "two classes")
    refused(con, call("AI_PREDICT", "linear", *[rows("x / 2")] * 2, positive=1), "is regressed")


def test_positive_may_name_a_class_that_has_no_rows_yet(con):
    con.execute("CREATE TABLE c AS SELECT range AS x, false AS label FROM range(40)")
    [row] = evaluate(con, "c", positive=True)
    assert (row["positive"], row["accuracy"]) == ("true", 1)
    sql = call("AI_PREDICT", "linear", "c", "c", positive=True, explain=True)
    assert con.sql(f"SELECT DISTINCT predicted_label FROM {sql}").fetchall() == [(False,)]


def test_reasons_are_always_about_the_positive_class(con):
    rows = """SELECT range % 20 AS months, sin(range) AS x, months + 4 * cos(range * 7) < 8 AS label
              FROM range(200)"""
    sql = call(
        "AI_PREDICT", "linear", rows, "SELECT unnest([0, 19]) AS months, 0 AS x", explain=True
    )
    (short, *adds_up), (long, *also) = con.sql(f"""
        SELECT predicted_label_reasons['months'], predicted_label_probs[true],
            predicted_label_base_value + list_sum(map_values(predicted_label_reasons))
        FROM {sql}""").fetchall()
    assert short > 0.3 and long < -0.2
    assert adds_up[0] == pytest.approx(adds_up[1]) and also[0] == pytest.approx(also[1])


def test_a_likely_leak_and_few_positives_are_pointed_out(con, caplog):
    rows = "SELECT sin(range) AS x, range < 12 AS label, label::INT AS refund FROM range(90)"
    [row] = evaluate(con, rows)
    assert [any(word in each for each in row["warnings"]) for word in ('"refund"', "only 12")] == [
        True
    ] * 2
    predict(con, rows, rows, "linear")
    assert '"refund" predicts the label' in caplog.text
    caplog.clear()
    predict(con, rows, rows, "linear", exclude=["refund"])
    assert caplog.text == ""


def test_the_total_of_a_label_that_is_mostly_zero_is_right(con):
    ratios = []
    for seed in range(4):
        context, query = scenarios.claims(seed, 600, 1500)
        store(con, context=context, query=query)
        found = predict(con, **ONE)
        assert found.min() >= 0
        ratios.append(found.mean() / context["label"].mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.07)


def test_quantiles_hold_their_shares_and_beat_a_constant(con):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1400, 2)), columns=["a", "b"])
    table["label"] = np.exp(table["a"] / 2) * rng.exponential(size=1400)
    store(con, context=table[:400], query=table[400:])
    sql = call("AI_PREDICT", "linear", "context", "query", quantiles=[0.9, 0.1, 0.5])
    found = pd.DataFrame(
        [row[0] for row in con.sql(f"SELECT predicted_label_quantiles FROM {sql}").fetchall()]
    )
    truth = table["label"][400:].to_numpy()
    assert list(found) == [0.1, 0.5, 0.9] and (np.diff(found) >= 0).all() and found.min().min() >= 0
    for level in found:
        assert np.mean(truth <= found[level]) == pytest.approx(level, abs=0.05)
        constant = np.full(1000, table["label"][:400].quantile(level))
        losses = [
            metrics.mean_pinball_loss(truth, q, alpha=level) for q in (found[level], constant)
        ]
        assert losses[0] < losses[1]
    refused(con, "AI_PREDICT('linear', context, query, quantiles := [0.5, 1])", "between 0 and 1")
    classes = "SELECT a, a > 0 AS label FROM context"
    refused(con, call("AI_PREDICT", "linear", classes, "query", quantiles=[0.5]), "no quantiles")


@pytest.mark.parametrize(
    ("label", "low", "high"),
    [
        ("round(3 + 2 * x + e).greatest(1).least(5)", 1, 5),
        ("(70 + 40 * x + 9 * e).least(100)", 0, 100),
        ("1 / (1 + exp(-4 * x - e))", 0, 1),
    ],
)
def test_a_bounded_scale_stays_bounded(con, label, low, high):
    rows = f"SELECT x, {label} AS label FROM (SELECT sin(i) x, cos(i * 9) e FROM range(90) t(i))"
    sql = call("AI_PREDICT", "tabfm-mini", rows, rows, coverage=0.9, quantiles=[0.99], **ONE)
    [(least, most)] = con.sql(f"""SELECT min(predicted_label_lower),
        max(greatest(predicted_label_upper, predicted_label_quantiles[0.99]))
        FROM {sql}""").fetchall()
    assert low <= least and most == high


def test_one_mistyped_label_does_not_scale_the_others_up(con):
    rows = """SELECT range / 30 AS x, if(range = 7, 5000, 10 * x + sin(range)) AS label
              FROM range(300)"""
    np.testing.assert_allclose(
        predict(con, rows, "SELECT unnest([5, 8]) AS x", **ONE), [50, 80], rtol=0.12
    )
