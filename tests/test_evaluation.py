"""AI_EVALUATE, AI_IMPORTANCE, calibration, coverage and explanations."""

import numpy as np
import pandas as pd
import pytest
from helpers import call, make_tables, predict, refused
from sklearn import metrics

from tabfm_sql.runtime.cache import PREDICTORS


def evaluate(con, *relations, model="tabfm-mini", **options):
    sql = call("AI_EVALUATE", model, *(relations or ["context"]), n_ensembles=1, **options)
    return con.sql(f"FROM {sql}").to_arrow_table().to_pylist()


def outputs(con, **options):
    sql = call("AI_PREDICT", "tabfm-mini", "context", "query", n_ensembles=1, **options)
    return con.sql(f"FROM {sql}")


def planted(con, label, context=300, query=300):
    """``strong`` and ``weak`` are the features that ``label`` may use. ``e`` is its noise."""
    rng = np.random.default_rng(0)
    rows = context + query
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["noise", "strong", "weak", "e"])
    table["colour"], table["n"] = rng.choice(["red", "blue"], rows), np.arange(rows)
    con.register("drawn", table)
    for name, where in (("context", f"n < {context}"), ("query", f"n >= {context}")):
        con.sql(f"SELECT * EXCLUDE (e, n), {label} AS label FROM drawn WHERE {where}").create(name)


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_metrics_are_scikit_learns(con, classes):
    context, query = make_tables(con, query=80, classes=classes)
    probs, names = predict(con, n_ensembles=1), np.unique(context["label"])
    y, best = query["label"], names[probs.argmax(1)]
    macro = {"average": "macro", "zero_division": 0}
    [row] = evaluate(con, "context", "query")
    if classes == 2:
        macro = {"pos_label": context["label"].value_counts().idxmin()}
    assert row["positive"] == macro.get("pos_label") and row["split"] == "test table"
    expected = {
        "rows": 80,
        "precision": metrics.precision_score(y, best, **macro),
        "recall": metrics.recall_score(y, best, **macro),
        "f1_score": metrics.f1_score(y, best, **macro),
        "accuracy": metrics.accuracy_score(y, best),
        "log_loss": metrics.log_loss(y, probs),
        "roc_auc": metrics.roc_auc_score(
            y, probs[:, 1] if classes == 2 else probs, multi_class="ovr"
        ),
        "r2_score": None,
        "spread": None,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    shares = context["label"].value_counts(normalize=True)
    assert row["baseline"]["log_loss"] == pytest.approx(-np.log(shares[y]).mean())
    assert 0 < row["calibration_error"] < 0.3 and row["seconds"] > 0


def test_regression_metrics_are_scikit_learns(con):
    context, query = make_tables(con, query=80, classes=0)
    y, found = query["label"], predict(con, n_ensembles=1)
    [row] = evaluate(con, "context", "query")
    for name in ("mean_absolute_error", "mean_squared_error", "median_absolute_error", "r2_score"):
        assert row[name] == pytest.approx(getattr(metrics, name)(y, found), rel=1e-4)
    assert row["explained_variance"] == pytest.approx(
        metrics.explained_variance_score(y, found), rel=1e-4
    )
    assert row["baseline"]["mean_squared_error"] == pytest.approx(
        ((y - context["label"].mean()) ** 2).mean()
    )
    assert row["accuracy"] is None


def test_a_shuffled_label_scores_at_chance_even_with_many_categories(con):
    con.execute("""CREATE TABLE context AS SELECT hash(range, 1) % 100 / 1 AS x,
        'P' || hash(range, 2) % 150 AS party, 'memo ' || md5(range::VARCHAR)[:4] AS memo,
        md5(range::VARCHAR)[9] < '8' AS label FROM range(500)""")
    [row] = evaluate(con, folds=3)
    assert row["rows"] == 500
    assert row["roc_auc"] == pytest.approx(0.5, abs=0.08)
    assert row["log_loss"] == pytest.approx(row["baseline"]["log_loss"], abs=0.04)


def test_folds_go_forward_in_time(con):
    """The label drifts, so a model that saw both sides of a row would do far better."""
    con.execute("""CREATE TABLE context AS SELECT DATE '2024-01-01' + (range // 2)::INT AS day,
                   range / 1 AS step, range / 1 AS label FROM range(240)""")
    [mixed], [forward] = evaluate(con, exclude=["day"]), evaluate(con, time_col="day")
    assert (mixed["rows"], forward["rows"]) == (240, 200)
    assert forward["baseline"]["mean_absolute_error"] == pytest.approx(80)
    assert forward["mean_absolute_error"] > 2 * mixed["mean_absolute_error"]


def test_each_model_and_partition_gets_a_row_on_the_same_folds(con, random_model):
    make_tables(con, context=200)
    rows = evaluate(con, model=["tabfm-mini", random_model], partition_by="x3", folds=2)
    assert [(row["model"], row["partition"]) for row in rows] == [
        (model, partition)
        for partition in ("false", "true")
        for model in ("tabfm-mini", random_model)
    ]
    assert rows[0]["baseline"] == rows[1]["baseline"] != rows[2]["baseline"]
    [alone] = evaluate(con, "FROM context WHERE NOT x3", folds=2)
    assert rows[0]["log_loss"] == pytest.approx(alone["log_loss"], abs=1e-5)
    assert rows[0]["log_loss"] < rows[1]["log_loss"]


@pytest.mark.parametrize("options", [{}, {"max_context": 30, "support": "uniform"}])
def test_draws_give_the_spread_over_supports(con, options):
    make_tables(con)
    [once], [row] = (evaluate(con, "context", "query", draws=n, **options) for n in (1, 5))
    spread = row["spread"]["log_loss"]
    assert spread["p5"] < spread["p50"] < spread["p95"]
    assert row["log_loss"] == pytest.approx(once["log_loss"])


@pytest.mark.parametrize(
    "written", ["' ' || label[-1]", "label[-1]::INT", "label[-1]::DECIMAL(3, 1)"]
)
def test_a_test_tables_classes_match_as_categories_do(con, written):
    make_tables(con)
    side = "SELECT * REPLACE ({} AS label) FROM {}".format
    context = side("'00' || label[-1]", "context")
    [expected], [found] = (
        evaluate(con, "context", "query"),
        evaluate(con, context, side(written, "query")),
    )
    assert found["log_loss"] == pytest.approx(expected["log_loss"], abs=1e-5)


def test_every_fold_reads_text_as_the_whole_does(con):
    """The first period alone does not show which part of a date is the day."""
    con.execute("""CREATE TABLE context AS SELECT DATE '2024-01-01' + range::INT AS day,
                   strftime(day, '%d/%m/%Y') AS written, range / 1 AS label FROM range(36)""")
    assert evaluate(con, time_col="day")[0]["rows"] == 30


def test_a_test_table_that_does_not_fit_is_refused(con):
    make_tables(con)
    for test, words in [
        ("SELECT * EXCLUDE label FROM query", 'no column "label"'),
        ("SELECT * EXCLUDE x0 FROM query", '"x0"'),
        ("FROM query WHERE false", "no row with a label"),
        ("SELECT * REPLACE (true AS label) FROM query", "BOOLEAN"),
        ("SELECT * REPLACE ('other' AS label) FROM query", "no class in the test table"),
    ]:
        refused(con, call("AI_EVALUATE", "tabfm-mini", "context", test), words)
    refused(con, "AI_EVALUATE('tabfm-mini', 'FROM context LIMIT 1')", "two rows")


def test_calibration_mends_a_model_that_is_too_sure(con, random_model):
    planted(con, "e > 0.8", context=500)
    [raw], [mended] = (
        evaluate(con, "context", "query", model=random_model, calibrate=c) for c in (False, True)
    )
    assert mended["log_loss"] < min(raw["log_loss"] - 0.02, raw["baseline"]["log_loss"] + 0.02)
    assert mended["calibration_error"] < raw["calibration_error"]


def test_intervals_cover_and_are_wider_where_the_error_is_larger(con):
    planted(con, "3 * strong + e * if(weak > 0, 2, 0.3)", context=500, query=1000)
    [(covered, noisy, quiet)] = (
        outputs(con, coverage=0.8)
        .select("*, predicted_label_upper - predicted_label_lower AS width")
        .aggregate("""avg((label BETWEEN predicted_label_lower AND predicted_label_upper)::INT),
                      avg(width) FILTER (weak > 0), avg(width) FILTER (weak < 0)""")
        .fetchall()
    )
    assert covered == pytest.approx(0.8, abs=0.05)
    assert noisy > 2 * quiet


def test_sets_cover_and_lead_with_the_prediction(con):
    planted(con, "round((strong + e / 2).greatest(-2).least(2))::INT", context=500, query=1000)
    rows = outputs(con, coverage=0.9, task="classification")
    assert str(rows.types[-1]) == "INTEGER[]"
    [(covered, size, leads)] = rows.aggregate("""avg((label IN predicted_label_set)::INT),
        avg(len(predicted_label_set)),
        bool_and(predicted_label_set[1] = predicted_label)""").fetchall()
    assert covered == pytest.approx(0.9, abs=0.04) and size < 2.6 and leads


def test_a_context_too_small_for_the_coverage_is_refused(con):
    make_tables(con, context=18, classes=0)
    assert len(outputs(con, coverage=0.9).fetchall()) == 20
    refused(con, "AI_PREDICT('tabfm-mini', context, query, coverage := 0.95)", "at least 19 rows")
    refused(con, "AI_PREDICT('tabfm-mini', context, query, calibrate := true)", "regressed")


@pytest.mark.parametrize("label", ["2 * strong + weak + e / 4", "2 * strong + weak + e / 4 > 0"])
def test_planted_features_rank_first_and_noise_is_near_zero(con, label):
    planted(con, label)
    builds = PREDICTORS.builds
    rows = con.sql("FROM AI_IMPORTANCE('tabfm-mini', context, n_ensembles := 2)")
    assert rows.columns == ["feature", "importance", "importance_std"]
    ranked = rows.fetchall()
    assert [row[0] for row in ranked[:2]] == ["strong", "weak"]
    assert max(abs(row[1]) for row in ranked[2:]) < 0.03 * ranked[0][1]
    assert PREDICTORS.builds == builds  # no later call could use its model


def test_reasons_share_out_each_prediction_with_the_context_encoded_once(con):
    planted(con, "2 * strong - weak + e / 10", query=30)
    outputs(con).fetchall()
    builds = PREDICTORS.builds
    rows = outputs(con, explain=True).df()
    reasons = pd.DataFrame(list(rows["predicted_label_reasons"]))
    np.testing.assert_allclose(reasons["strong"], 2 * rows["strong"], atol=0.4, rtol=0.15)
    np.testing.assert_allclose(reasons["weak"], -rows["weak"], atol=0.5)
    assert reasons[["noise", "colour"]].abs().mean().max() < 0.1
    added_up = rows["predicted_label_base_value"] + reasons.sum(axis=1)
    np.testing.assert_allclose(added_up, rows["predicted_label"], atol=1e-4)
    sizes = np.abs([list(each.values()) for each in rows["predicted_label_reasons"]])
    assert (np.diff(sizes) <= 0).all()
    assert PREDICTORS.builds == builds
    con.execute("DELETE FROM query WHERE rowid <> 7")
    alone = outputs(con, explain=True).fetchall()[0][-2]
    assert alone == pytest.approx(dict(reasons.loc[7]), abs=1e-4)
