"""AI.PREDICT, AI.EVALUATE and `tabfm-sql translate`."""

import io

import numpy as np
import pytest
from helpers import make_tables, refused
from interfaces import TABLES, assert_as_python, sql_blocks
from sklearn import metrics

import tabfm_sql
from tabfm_sql import cli
from tabfm_sql.cli.translate import translate


@pytest.fixture
def con(con):
    con.execute(TABLES).fetchall()
    return con


def rows(con, sql):
    return con.execute(sql).fetchall()


def test_classes_come_as_a_list_of_label_and_prob(con):
    call = "AI.PREDICT(known, held_back, label_col => 'species')"
    assert [column[:2] for column in rows(con, f"DESCRIBE FROM {call}")[-2:]] == [
        ("predicted_species", "VARCHAR"),
        ("predicted_species_probs", 'STRUCT("label" VARCHAR, prob DOUBLE)[]'),
    ]
    probs = rows(con.cursor(), f"SELECT predicted_species_probs FROM {call}")
    assert_as_python([max(pair["prob"] for pair in pairs) for (pairs,) in probs])


@pytest.mark.parametrize("kind", ["INTEGER", "DOUBLE", "DECIMAL(4, 1)"])
def test_every_numeric_label_regresses_even_with_two_values(con, kind):
    rows(con, f"CREATE TABLE t AS SELECT range AS x, (range > 9)::{kind} AS label FROM range(20)")
    ours = "FROM AI_PREDICT('tabfm-mini', t, t, task := 'regression', n_ensembles := 2)"
    theirs = "FROM AI.PREDICT(t, t, n_ensembles => 2)"
    assert rows(con, theirs) == rows(con, f"SELECT x, label, predicted_label::{kind} {ours}")
    assert rows(con, f"SELECT DISTINCT typeof(predicted_label) = typeof(label) {theirs}") == [
        (True,)
    ]


def test_the_labels_of_probabilities_are_text_even_for_a_boolean(con):
    rows(con, "CREATE TABLE t AS SELECT range AS x, range > 9 AS label FROM range(20)")
    sql = """SELECT predicted_label, (SELECT prob FROM UNNEST(predicted_label_probs)
             WHERE label = 'true') > 0.5, predicted_label_probs
             FROM AI.PREDICT(TABLE t, (SELECT 19 AS x))"""
    [(predicted, is_likely, probs)] = rows(con, translate(sql))
    assert predicted is is_likely is True
    assert sorted(pair["label"] for pair in probs) == ["false", "true"]


@pytest.mark.parametrize("label", ["sex", "island", "body_mass_g"])
def test_evaluate_scores_what_predict_returns_under_bigquery_s_names(con, label):
    arguments = f"(TABLE known, TABLE held_back, label_col => '{label}', model => 'linear')"
    pairs = (
        f"SELECT {label}, predicted_{label} FROM AI.PREDICT{arguments} WHERE {label} IS NOT NULL"
    )
    y, p = zip(*rows(con, translate(pairs)), strict=True)
    if label == "body_mass_g":
        errors = ("mean_absolute", "mean_squared", "mean_squared_log", "median_absolute")
        expected = {f"{name}_error": getattr(metrics, f"{name}_error")(y, p) for name in errors}
        expected["r2_score"] = metrics.r2_score(y, p)
        expected["explained_variance"] = metrics.explained_variance_score(y, p)
    else:
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, p, average="macro")
        accuracy = metrics.accuracy_score(y, p)
        expected = {"precision": precision, "recall": recall, "accuracy": accuracy, "f1_score": f1}
    found = con.cursor().sql(translate(f"SELECT * FROM AI.EVALUATE{arguments}"))
    assert found.columns == list(expected)
    np.testing.assert_allclose(found.fetchall(), [list(expected.values())])


def test_the_model_argument_is_checked(con):
    refused(con, "AI.PREDICT(known, held_back, model => 'nope')", "Model 'nope'")


def test_a_schema_named_ai_keeps_its_name():
    con = tabfm_sql.connect()
    rows(con, "DETACH ai; CREATE SCHEMA AI; CREATE TABLE ai.t AS SELECT 1")
    assert rows(tabfm_sql.register(con), "FROM ai.t") == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT (SELECT MAX(prob) FROM UNNEST(predicted_species_probs))
           FROM AI.PREDICT(TABLE known, TABLE `memory.main.held_back`, label_col => "species")
           ORDER BY id""",
        """WITH k AS (SELECT * FROM known WHERE island NOT IN ("it's", 'AI.PREDICT(TABLE x, y)'))
           SELECT MAX(e.prob)
           FROM ai.predict(  -- TABLE, (
               TABLE k, (SELECT * EXCEPT (species) FROM held_back), label_col => 'species'
           ) AS p, UNNEST(p.predicted_species_probs) AS e
           GROUP BY id ORDER BY id""",
        """SELECT MAX(prob) FROM AI.PREDICT(
               (SELECT * FROM known),
               (SELECT * EXCEPT (predicted_year)
                FROM AI.PREDICT(TABLE known, TABLE held_back, label_col => 'year')),
               label_col => 'species', n_ensembles => 4
           ) CROSS JOIN UNNEST(predicted_species_probs) GROUP BY id ORDER BY id""",
    ],
    ids=["tables", "cte and subquery", "nested"],
)
def test_translated_sql_predicts_as_python_does(con, sql):
    assert_as_python([probability for (probability,) in rows(con, translate(sql))])


def test_the_command_reads_standard_input_and_prints_what_the_docs_show(con, monkeypatch, capsys):
    call, bigquery, translated = sql_blocks("bigquery.md")
    monkeypatch.setattr("sys.stdin", io.StringIO(bigquery))
    assert cli.main(["translate"]) == 0
    assert capsys.readouterr().out.split() == translated.split()
    assert len(rows(con, call)) == len(rows(con, translated)) == 86


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT * FROM AI.PREDICT(known, TABLE b)", "Write AI.PREDICT(TABLE training"),
        ("SELECT * FROM AI.PREDICT(TABLE a)", "two tables or queries"),
        ("SELECT * FROM AI.PREDICT(TABLE a, TABLE b", "Could not translate"),
        ("SELECT * FROM AI.EVALUATE(TABLE a)", "Write AI.EVALUATE(TABLE training"),
        ("SELECT * FROM AI.EVALUATE(TABLE a, TABLE b, data_col => 'n')", "time series"),
        ("SELECT 'open", "Could not translate"),
        ("CALL d.procedure()", "starts with CALL"),
        (" ", "There is no SQL"),
    ],
)
def test_what_cannot_be_translated_is_refused(capsys, sql, words):
    assert cli.main(["translate", sql]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert words in printed.err


def test_a_parameter_in_an_argument_still_binds(con):
    make_tables(con)
    sql = "SELECT * FROM AI.PREDICT(TABLE context, (SELECT * FROM query WHERE x0 > @least))"
    counts = [len(con.execute(translate(sql), {"least": n}).fetchall()) for n in (1000, 40)]
    assert counts[0] == 0 < counts[1]
