"""`distill := true` stores a small student that predicts nearly as its teacher does."""

import threading

import numpy as np
import pytest
from helpers import assert_same_rows, call, make_tables, predict
from pinning import PINNED
from sklearn.linear_model import LogisticRegression

import tabfm_sql
from tabfm_sql.models.classical.trained import TrainedModel
from tabfm_sql.models.distillation import distill
from tabfm_sql.models.distillation.student import Student
from tabfm_sql.models.registry import NAMED
from testkit.calls import score


@pytest.fixture(autouse=True)
def _less_effort(monkeypatch):
    monkeypatch.setattr(distill, "EFFORTS", (0.03, 0.03))
    monkeypatch.setattr(distill, "SIZES", distill.SIZES[:2])


def fit(con, model, context="context", **options):
    fitted = call("AI_FIT", model, context, distill=True, **options)
    con.execute(f"CREATE OR REPLACE TABLE m AS FROM {fitted}")
    return con.sql("SELECT * EXCLUDE (state, shared) FROM m").to_arrow_table().to_pylist()[0]


def test_a_student_follows_the_network_and_holds_neither_rows_nor_weights(con):
    make_tables(con, 100, 60, columns=3, classes=3)
    about = fit(con, "tabfm-mini", n_ensembles=1)
    assert about["distilled"] and not about["holds_context_rows"]
    assert abs(about["distillation_gap"]) < 0.3 and about["held_out_rows"] == 20
    assert con.sql("SELECT octet_length(shared) < 5000 FROM m").fetchall() == [(True,)]
    found = score(con, "m")
    assert np.abs(found - predict(con, n_ensembles=1)).mean() < 0.04
    np.testing.assert_allclose(score(con, "m", "FROM query LIMIT 1"), found[:1], atol=1e-6)


def test_a_student_carries_a_trend_on_and_has_intervals_and_reasons(con, monkeypatch):
    monkeypatch.setattr("tabfm_sql.tasks.fit.MAX_GAP_TO_CHEAP", np.inf)
    con.execute("""
        CREATE TABLE t AS
        SELECT sin(range) AS x, cos(range * 3) AS z, 9 * x + sin(range * 77) AS label
        FROM range(400)""")
    assert fit(con, "linear", "FROM t LIMIT 200", coverage=0.8, explain=True)["distilled"]
    [(covered, added)] = con.sql("""
        SELECT avg((label BETWEEN predicted_label_lower AND predicted_label_upper)::INT),
            max(abs(list_sum(map_values(predicted_label_reasons)) + predicted_label_base_value
                - predicted_label))
        FROM AI_SCORE('m', 'FROM t OFFSET 200')""").fetchall()
    assert 0.7 < covered < 0.95 and added < 1e-4
    far = score(con, "m", "SELECT unnest([1, 2, 1e308, NULL]::DOUBLE[]) AS x, 0 AS z")
    assert 13 < far[1] < 20 and np.isfinite(far).all()


def test_threads_score_at_the_same_time(con, monkeypatch):
    con.execute("""
        SET threads = 2;
        CREATE TABLE q AS SELECT sin(range) AS x, 0 AS z, 'red' AS colour FROM range(250000)""")
    both, predict_alone = threading.Barrier(2), Student.predict
    met = set()

    def meeting(student, inputs):
        if not met:
            met.add(both.wait(60))
        return predict_alone(student, inputs)

    monkeypatch.setattr(Student, "predict", meeting)
    scored = call("AI_SCORE", str(PINNED / "format_1/student.parquet"), "q")
    assert con.sql(f"SELECT count(predicted_amount) FROM {scored}").fetchall() == [(250000,)]
    assert met == {0, 1}


def test_trees_are_kept_where_their_student_is_worse(con):
    con.execute(
        "CREATE TABLE t AS SELECT (range % 40)::DOUBLE AS x, x % 2 AS label FROM range(1600)"
    )
    about = fit(con, "lightgbm", "t", group_by=[])
    assert not about["distilled"] and about["distillation_gap"] > 1 and "kept" in about["note"]
    query = "FROM t LIMIT 9"
    assert_same_rows(
        con, call("AI_SCORE", "m", query), call("AI_PREDICT", "lightgbm", "t", query, group_by=[])
    )


def test_a_users_estimator_can_be_distilled(con, monkeypatch):
    make_tables(con, 100, columns=3, classes=2)
    monkeypatch.setattr("tabfm_sql.models.registry.NAMED", NAMED.copy())
    tabfm_sql.register_model("mine", classifier=LogisticRegression())
    assert fit(con, "mine")["distilled"]
    assert np.abs(score(con, "m") - predict(con, model="mine")).mean() < 0.03


def test_a_student_inherits_a_non_commercial_licence(con, monkeypatch, caplog):
    make_tables(con, 30, columns=2, classes=2)
    monkeypatch.setattr(TrainedModel, "describe", lambda _: {"commercial_use": False})
    monkeypatch.setattr("tabfm_sql.tasks.fit.MAX_GAP_TO_CHEAP", np.inf)
    about = fit(con, "linear")
    assert (about["license"], about["commercial_use"]) == ("BSD-3-Clause", False)
    score(con, "m")
    assert caplog.text.count("inherits its licence, which forbids commercial") == 2


@pytest.mark.parametrize(
    "columns",
    [
        "range AS x, 5.0 AS label FROM range(9)",
        "range AS x, range > 0 AS label FROM range(2)",
        "'c' || range % 3 AS x, range % 3 * 1e300 AS label FROM range(12)",
        "'a note ' || range % 4 || ' of ' || range AS x, 'c' || range % 4 AS label FROM range(30)",
        "DATE '2024-01-01' + range::INT AS x, sqrt(range) AS label FROM range(30)",
    ],
)
def test_odd_contexts_get_a_sound_student(con, monkeypatch, columns):
    monkeypatch.setattr("tabfm_sql.tasks.fit.MAX_GAP_TO_CHEAP", np.inf)
    con.execute(f"CREATE TABLE t AS SELECT {columns}")
    fit(con, "linear", "t")
    found, wanted = score(con, "m", "t"), predict(con, "t", "t", "linear")
    assert np.abs(found - wanted).mean() <= 0.1 * np.abs(wanted).max()
