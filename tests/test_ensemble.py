"""ensemble := true gives what Google's preset gives, and copes with what that does not take."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import call, make_tables, predict, refused

from tabfm_sql.models import registry
from testkit.calls import store
from testkit.reference import load_reference, reference_predict


def assert_parity(con, model, context, query, members, seed=42):
    # The folds follow the order of rows. Ours is by content, column after column.
    context = context.sort_values(list(context.columns))
    classify = context["label"].dtype != float
    network = load_reference(model, "classification" if classify else "regression", "float32")
    expected = reference_predict(network, context, query, members, seed, ensemble=True)
    options = {"model": model, "n_ensembles": members, "seed": seed, "precision": "fp32"}
    unit = 1 if classify else context["label"].std()
    found = predict(con, ensemble=True, **options)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * unit)
    plain = predict(con, **options)
    assert np.abs(plain - expected).max() > 3e-3 * unit, "the preset changes too little to tell"


@pytest.mark.parametrize(("classes", "columns", "members"), [(2, 6, 4), (0, 7, 3), (4, 1, 2)])
def test_parity_on_random_weights(con, random_model, classes, columns, members):
    context, query = make_tables(con, 50, 10, columns, classes, seed=columns)
    assert_parity(con, random_model, context, query, members, seed=columns)


@pytest.mark.parametrize("classes", [3, 0])
def test_parity_on_trained_weights(con, classes):
    assert_parity(
        con, str(registry.MINI.source.root), *make_tables(con, 50, 10, 5, classes), members=2
    )


def test_a_model_may_have_the_preset_by_default(con, random_model, monkeypatch):
    preset = replace(registry.find_model(random_model), name="preset", ensemble=True)
    monkeypatch.setitem(registry.NAMED, "preset", preset)
    make_tables(con, 12, 4, 3)
    asked = predict(con, model=random_model, ensemble=True, n_ensembles=32)
    np.testing.assert_allclose(predict(con, model="preset"), asked)
    plain = predict(con, model=random_model, n_ensembles=4)
    np.testing.assert_allclose(predict(con, model="preset", ensemble=False), plain)
    assert np.abs(asked - plain).max() > 1e-3


def test_a_row_does_not_depend_on_order_or_company(con, random_model, empty_cache):
    """With this many categories, some singular directions hold only rounding errors."""
    context, query = make_tables(con, 30, 10, 12)
    options = {"model": random_model, "ensemble": True, "n_ensembles": 14}
    together = predict(con, **options)
    store(con, context=context[::-1], query=query[7:8])
    empty_cache()
    np.testing.assert_allclose(predict(con, **options), together[7:8], atol=1e-4)


@pytest.mark.parametrize(
    "context",
    [
        "SELECT range::DOUBLE AS a, -range::DOUBLE AS b, range = 0 AS label FROM range(2)",
        "SELECT sin(range) AS a, cos(range) AS b, 'c' || range % 13 AS label FROM range(52)",
        "SELECT sin(range) * 1e99 AS a, cos(range) * 1e99 AS b, a * 1e200 AS label FROM range(20)",
        "SELECT range < 5 AS a, range > 14 AS b, sqrt(range) + 1e12 AS label FROM range(20)",
        "SELECT list_transform(range(600), lambda j: sin(i * j))::DOUBLE[600] AS a, "
        "i % 2 = 0 AS label FROM range(10) t(i)",
    ],
    ids=["two rows", "many classes", "huge", "a product of zeros", "wide"],
)
def test_hard_tables_get_an_answer_for_each_row(con, random_model, context):
    found = predict(con, context, context, random_model, ensemble=True, n_ensembles=2, seed=2**40)
    assert np.isfinite(found).all() and np.ptp(found, axis=0).max() > 0
    if found.ndim == 2:
        np.testing.assert_allclose(found.sum(1), 1)


def test_the_option_is_checked_and_recorded(con):
    make_tables(con, 12, 1, 3)
    refused(con, call("AI_PREDICT", "tabfm-mini", "context", "query", ensemble=1), "true or false")
    options = {"ensemble": True, "n_ensembles": 2, "provenance": True}
    sql = call("AI_PREDICT", "tabfm-mini", "context", "query", **options)
    [(recorded,)] = con.execute(f"SELECT predicted_label_provenance.options FROM {sql}").fetchall()
    assert json.loads(recorded)["ensemble"] is True


def test_a_model_that_is_no_tabfm_checkpoint_is_refused(con):
    make_tables(con, 12, 1, 3)
    sql = call("AI_EVALUATE", ["tabfm-mini", "linear"], "context", ensemble=True)
    refused(con, sql, "'linear' is not one", "Leave ensemble out")
