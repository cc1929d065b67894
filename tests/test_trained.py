"""Trees, the linear model and registered estimators, behind the same SQL."""

import duckdb
import numpy as np
import pytest
from helpers import call, make_tables, predict, refused
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import tabfm_sql
from tabfm_sql import cli
from tabfm_sql.errors import ArgumentError
from tabfm_sql.models.classical import trees
from tabfm_sql.models.neural import training
from tabfm_sql.runtime.cache import PREDICTORS

QUICK = ["lightgbm", "xgboost", "linear"]


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("model", [*QUICK, "auto"])
def test_predictions_beat_guessing_whatever_the_order_and_threads(con, model, classes, empty_cache):
    _, query = make_tables(con, context=120, query=40, classes=classes)
    found = predict(con, model=model)
    if classes:
        assert np.mean(found.argmax(1) == query["label"].str[-1].astype(int)) > 0.5
    else:
        assert np.std(found - query["label"]) < 0.75 * np.std(query["label"])
    builds = PREDICTORS.builds
    np.testing.assert_allclose(
        predict(con, query="FROM query LIMIT 1", model=model), found[:1], rtol=1e-5
    )
    assert PREDICTORS.builds == builds
    empty_cache()
    con.execute("SET threads = 1")
    with threadpool_limits(1):
        again = predict(con, "FROM context ORDER BY x2", model=model)
    np.testing.assert_allclose(again, found, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("model", [*QUICK, "catboost"])
def test_categories_and_large_offsets_are_read_and_no_file_is_left(
    con, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    con.execute("""
        CREATE TABLE context AS
        SELECT 'shop ' || range % 4 AS shop, 1e9 + range % 3 / 8 AS x,
               1e9 + (range % 2) * 8 + range % 3 AS label FROM range(480);
        CREATE TABLE query AS
        FROM (VALUES ('shop 1', 1e9), ('shop 2', 1e9 + 0.25), ('new', NULL)) t(shop, x)""")
    found = predict(con, model=model) - 1e9
    np.testing.assert_allclose(found[:2], [8, 2], atol=0.2)
    assert -1 < found[2] < 11 and [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("model", ["lightgbm", "auto"])
def test_every_function_takes_the_model(con, model):
    con.execute("""
        CREATE TABLE t AS SELECT range % 2 AS tenant, hash(range) % 100 AS x,
            'paid ' || if(x < 50, 'rent ', 'wages ') || range AS memo, x < 50 AS label
        FROM range(100)""")
    sql = call("AI_EVALUATE", [model, "linear"], "t", "t", features=["x"])
    scores = con.sql(f"SELECT accuracy > 0.9 FROM {sql}").fetchall()
    assert scores == [(True,), (True,)]
    sql = call("AI_IMPORTANCE", model, "t", exclude=["memo"])
    assert con.sql(f"FROM {sql}").fetchall()[0][0] == "x"
    extras = {"coverage": 0.9, "explain": True, "calibrate": True, "features": ["memo", "tenant"]}
    sql = call("AI_PREDICT", model, "t", "SELECT 'paid rent 999' AS memo, 0 AS tenant", **extras)
    classes, reasons = con.sql(f"SELECT COLUMNS('_(set|reasons)') FROM {sql}").fetchall()[0]
    assert classes == [True] and reasons["memo"] > abs(reasons["tenant"])


def test_the_whole_pool_is_used_and_every_class_gets_a_probability(con):
    pool = "SELECT range % 40 AS x, 'c' || 10 + x AS label FROM range(60000)"
    sql = call("AI_PREDICT", "xgboost", pool, "SELECT 27 AS x", provenance=True)
    label, probs, record = con.sql(f"SELECT COLUMNS('predicted') FROM {sql}").fetchall()[0]
    assert (label, len(probs), record["support_rows"]) == ("c37", 40, 60_000)
    assert record["weights_sha256"] is record["scores"] is None


@pytest.mark.parametrize("model", ["catboost", "lightgbm", "xgboost", "mlp"])
def test_training_stops_at_an_interrupt_and_caches_nothing(con, model, monkeypatch, empty_cache):
    make_tables(con)
    loop = training if model == "mlp" else trees
    check, checks, builds = loop.check_cancelled, [], PREDICTORS.builds

    def interrupting():
        checks.append(1)
        if len(checks) == 5:
            con.interrupt()
        check()

    monkeypatch.setattr(loop, "check_cancelled", interrupting)
    with pytest.raises(duckdb.Error, match=r"(?i)interrupt"):
        predict(con, model=model)
    monkeypatch.setattr(loop, "check_cancelled", check)
    predict(con, model=model)  # which waits for the first fit to end, and then has to fit itself
    assert len(checks) < 8 and PREDICTORS.builds == builds + 1


def test_a_missing_package_gives_the_install_command(con, monkeypatch, capsys):
    make_tables(con)
    assert cli.main(["pull", "catboost"]) == 0 and "nothing to" in capsys.readouterr().err
    monkeypatch.setattr(
        "tabfm_sql.runtime.extras.find_spec", lambda name: None if name == "catboost" else name
    )
    refused(con, "AI_PREDICT('CatBoost', context, query)", "pip install 'tabfm-sql[catboost]'")
    assert con.sql("SELECT name FROM AI_MODELS() WHERE NOT installed").fetchall() == [("catboost",)]


def test_a_registered_estimator_is_seeded_copied_and_replaceable(con, empty_cache):
    make_tables(con)
    forest = make_pipeline(RandomForestClassifier(5))
    tabfm_sql.register_model("Mine", classifier=forest)
    found = predict(con, model="mine")
    empty_cache()
    np.testing.assert_array_equal(predict(con, model="MINE"), found)
    assert not hasattr(forest[0], "estimators_") and forest[0].random_state is None
    tabfm_sql.register_model("mine", classifier=LogisticRegression())
    assert np.abs(predict(con, model="mine") - found).max() > 0.1
    assert con.sql("SELECT name FROM AI_MODELS()").fetchall()[-1] == ("mine",)
    make_tables(con, classes=0)
    refused(con, "AI_PREDICT('mine', context, query)", "no estimator for regression", "regressor=")
    tabfm_sql.register_model("mine", regressor=KNeighborsRegressor(1))
    labels = con.sql("SELECT label FROM context").fetchnumpy()["label"]
    np.testing.assert_allclose(predict(con, query="context", model="mine"), labels)
    tabfm_sql.register_model("mine", regressor=KNeighborsRegressor(999))
    refused(con, "AI_PREDICT('mine', context, query)", "'mine' could not predict", "n_neighbors")


@pytest.mark.parametrize(
    ("name", "estimators", "words"),
    [
        ("auto", {"regressor": Ridge()}, "built in"),
        ("a/b", {"regressor": Ridge()}, "letters, digits"),
        ("mine", {}, "classifier= or regressor="),
        ("mine", {"regressor": Ridge}, "such as RandomForestRegressor"),
        ("mine", {"classifier": LinearSVC()}, "predict_proba"),
        ("mine", {"regressor": LogisticRegression()}, "must predict numbers"),
    ],
)
def test_a_bad_registration_is_refused(name, estimators, words):
    with pytest.raises(ArgumentError, match=words):
        tabfm_sql.register_model(name, **estimators)
