"""AI.PREDICT and `tabfm-sql translate`."""

import io

import pytest
from helpers import make_tables, refused
from interfaces import TABLES, assert_as_python, sql_blocks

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
    assert rows(con, "FROM AI.PREDICT(t, t, n_ensembles => 2)") == rows(con, ours)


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
