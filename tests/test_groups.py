"""Entities with several rows: the claims are true, and known and new ones are both served."""

import numpy as np
import pandas as pd
import pytest
from helpers import call, predict, refused

from testkit import scenarios
from testkit.calls import store

ONE = {"n_ensembles": 1}


def evaluate(con, model="tabfm-mini", context="context", **options):
    sql = call("AI_EVALUATE", model, context, **{"folds": 3} | ONE | options)
    return con.sql(f"FROM {sql}").to_arrow_table().to_pylist()[0]


def log_loss(probs, query):
    return -np.log(probs[np.arange(len(query)), query["label"].astype(int)]).mean()


def split_of(con, table, **options):
    store(con, t=table)
    return evaluate(con, "lightgbm", "t", folds=2, **options)["split"]


@pytest.mark.parametrize(("model", "exclude"), [("auto", []), ("tabfm-mini", ["order_id"])])
def test_orders_joined_to_their_lines_predict_as_one_row_of_each_would(con, model, exclude):
    context, query = scenarios.order_lines(4, 100, 300)
    store(con, context=context, query=query, one_each=context[:100])
    found = log_loss(predict(con, model=model, exclude=exclude, **ONE), query)
    assert found < 1.05 * log_loss(predict(con, "one_each", model=model, **ONE), query)


def test_the_claim_is_for_new_patients_and_their_intervals_cover(con):
    context, new = scenarios.visits(0, 60, 300)
    _, known = scenarios.visits(0, 60, 300, known=True)
    store(con, context=context, query=pd.concat([new, known]))
    row = evaluate(con)
    assert row["split"] == "grouped by patient_id"
    assert row["r2_score"] < 0.35 and row["known"]["r2_score"] > 0.85
    found = con.sql(f"""
        SELECT avg((label BETWEEN predicted_label_lower AND predicted_label_upper)::INT),
            sqrt(avg((label - predicted_label) ** 2))
        FROM {call("AI_PREDICT", "linear", "context", "query", coverage=0.9)}
        GROUP BY patient_id < 60 ORDER BY patient_id < 60""").fetchall()
    (covers_new, error_new), (covers_known, error_known) = found
    assert 0.83 < covers_new < 0.97 and 0.85 < covers_known < 0.97
    assert error_known < 0.7 and error_new == pytest.approx(
        row["mean_squared_error"] ** 0.5, rel=0.2
    )


def test_a_row_is_predicted_alike_whichever_rows_come_with_it_and_from_a_stored_support(con):
    context, new = scenarios.snapshots(1, 40, 5)
    store(con, context=context, query=pd.concat([new, context[::50]]))
    together = predict(con, model="linear")
    con.sql(f"FROM {call('AI_SUPPORT', 'linear', 'context')} ORDER BY usage").create("kept")
    for offset in (0, 7):
        alone = predict(con, "kept", f"FROM query LIMIT 1 OFFSET {offset}", "linear")
        np.testing.assert_allclose(alone[0], together[offset], atol=1e-6)


def test_what_counts_as_a_group(con):
    visits, orders = scenarios.visits(0, 60)[0], scenarios.order_lines(0, 80)[0]
    assert split_of(con, visits, exclude=["patient_id"]) == "grouped by age, height"
    assert split_of(con, visits, group_by=["age"]) == "grouped by age"
    assert split_of(con, visits, group_by=[]) == "random"
    assert split_of(con, orders.rename(columns={"order_id": "ref"})) == "grouped by ref"
    assert split_of(con, scenarios.category_copies(0)[0]) == "grouped by copies of rows"
    clinics = visits.assign(clinic_id=np.random.default_rng(0).integers(25, size=len(visits)))
    assert split_of(con, clinics) == "grouped by patient_id"
    assert split_of(con, clinics, exclude=["patient_id"]) == "grouped by age, height"
    dated = visits.assign(day=np.arange(len(visits)) % 8)
    assert split_of(con, dated, time_col="day") == "forward by day, grouped by patient_id"


def test_copies_of_coin_flips_score_as_coins_do(con):
    store(con, context=scenarios.category_copies(0)[0])
    row = evaluate(con)
    assert row["accuracy"] < 0.62 and row["known"]["accuracy"] > 0.7


def test_copies_that_the_query_holds_too_are_remembered(con):
    context, _ = scenarios.category_copies(1, 40)
    store(con, context=context, query=context[:40])
    assert log_loss(predict(con, model="auto", **ONE), context[:40]) < 0.2


@pytest.mark.parametrize(
    ("name", "values"), [("store", 40), ("country", 12), ("counterparty", 150)]
)
def test_categories_lose_nothing(con, name, values):
    rng = np.random.default_rng(0)
    code, x = rng.integers(values, size=900), rng.normal(size=900)
    table = pd.DataFrame({name: [f"v{n}" for n in code], "x": x})
    table["region"] = [f"r{n % 4}" for n in code]
    table["label"] = rng.normal(size=values)[code] + x + 0.5 * rng.normal(size=900)
    store(con, context=table[:700], query=table[700:])
    found, plain = (
        predict(con, model="linear", **o) - table["label"][700:] for o in ({}, {"group_by": []})
    )
    assert found.std() < 1.02 * plain.std() < 0.8


@pytest.mark.parametrize("key", ["patient_id", "md5(patient_id::VARCHAR)::UUID"])
def test_a_known_entity_gains_from_its_key_of_any_type(con, key):
    context, query = scenarios.visits(0, 80, 100, known=True)
    store(con, context=context, query=query)
    sides = [
        f"SELECT {key} AS patient_id, dose, label FROM {side}" for side in ("context", "query")
    ]
    assert np.std(predict(con, *sides, "linear") - query["label"]) < 0.7
    ranked = con.sql(f"FROM {call('AI_IMPORTANCE', 'linear', sides[0])}").fetchall()
    assert [(name, growth > 0.1) for name, growth, _ in ranked] == [
        ("patient_id", True),
        ("dose", True),
    ]
    if "UUID" in key:  # which a query need not have
        assert con.sql(
            f"FROM {call('AI_EVALUATE', 'linear', sides[0], 'SELECT dose, label FROM query')}"
        ).fetchall()
        assert (
            np.std(predict(con, sides[0], "SELECT dose FROM query", "linear") - query["label"])
            > 1.5
        )


def test_group_by_names_a_column_that_need_not_be_a_feature(con):
    context, query = scenarios.visits(0, 30, 5)
    store(con, context=context, query=query)
    options = {"group_by": "patient_id", "features": ["dose"]}
    roles = dict(
        con.sql(
            f"SELECT column_name, role FROM {call('AI_FEATURES', 'context', **options)}"
        ).fetchall()
    )
    assert (roles["patient_id"], roles["dose"], roles["age"]) == ("group", "number", "left out")
    assert len(predict(con, model="linear", explain=True, **options)) == 5
    lacking = call("AI_PREDICT", "linear", "context", "SELECT dose FROM query", **options)
    refused(con, lacking, "patient_id", "group_by lists")
    refused(con, call("AI_EVALUATE", "linear", "context", group_by="patient"), "Did you mean")
    refused(con, call("AI_EVALUATE", "linear", "context", group_by="label"), "the label")


def test_a_nearly_unique_key_is_a_key_for_every_model(con):
    rows = "SELECT greatest(range, 1) AS order_id, range % 7 AS x, x > 3 AS label FROM range(3000)"
    for model in ("tabfm-mini", "lightgbm"):
        sql = call("AI_FEATURES", rows, model=model)
        assert con.sql(f"SELECT role FROM {sql} LIMIT 1").fetchall() == [("left out",)]
