"""AI_PREDICT is ordinary SQL, with one row out for each row in."""

import duckdb
import numpy as np
import pytest
from helpers import call, make_tables, predict, refused

import tabfm_sql
from tabfm_sql.demo import PENGUINS
from tabfm_sql.runtime.cache import PREDICTORS

PREDICT = "AI_PREDICT('tabfm-mini', context, query)"


@pytest.fixture
def expected(con):
    make_tables(con)
    return predict(con)


def test_query_columns_come_back_untouched_and_in_order(con, expected):
    con.execute("""
        CREATE TABLE wide AS
        SELECT * FROM query, (
            SELECT * EXCLUDE (struct_of_arrays, array_of_structs)
            FROM test_all_types() LIMIT 1 OFFSET 1
        )""")
    out = "AI_PREDICT('tabfm-mini', context, wide)"
    described = con.sql(f"DESCRIBE FROM {out}").fetchall()
    assert [row[:2] for row in described[:-2]] == [
        r[:2] for r in con.sql("DESCRIBE wide").fetchall()
    ]
    assert [row[:2] for row in described[-2:]] == [
        ("predicted_label", "VARCHAR"),
        ("predicted_label_probs", "MAP(VARCHAR, DOUBLE)"),
    ]
    as_text = "SELECT COLUMNS(lambda c: c NOT LIKE 'predicted%')::VARCHAR FROM"
    assert con.sql(f"{as_text} {out}").fetchall() == con.sql(f"{as_text} wide").fetchall()
    np.testing.assert_allclose(predict(con, query="wide"), expected)


@pytest.mark.parametrize("options", [{}, {"partition_by": "x3"}])
def test_order_holds_over_many_batches_and_threads(con, expected, options):
    options = options | {"n_ensembles": 1}
    con.execute("SET threads = 4")
    con.execute("""
        CREATE TABLE many AS SELECT range AS n, q.* FROM range(300000)
        JOIN (SELECT rowid AS r, * FROM query) q ON r = range % 20 ORDER BY n""")
    rows = con.sql(
        f"SELECT n, predicted_label_probs['class 1'] AS p "
        f"FROM {call('AI_PREDICT', 'tabfm-mini', 'context', 'many', **options)}"
    ).fetchnumpy()
    assert (rows["n"] == np.arange(300000)).all()
    np.testing.assert_allclose(rows["p"], np.tile(predict(con, **options)[:, 1], 15000), atol=1e-5)


def test_probabilities_sum_to_one_and_the_prediction_is_the_likeliest(con, expected):
    np.testing.assert_allclose(expected.sum(1), 1)
    labels = con.sql(f"SELECT predicted_label FROM {PREDICT}").fetchall()
    assert labels == [(f"class {best}",) for best in expected.argmax(1)]


@pytest.mark.parametrize(
    "sql",
    [
        "WITH a AS (FROM context), b AS (FROM query)"
        " {select} AI_PREDICT('tabfm-mini', a, 'FROM b')",
        "{select} AI_PREDICT('tabfm-mini', memory.main.context, 'main.query')",
        """{select} AI_PREDICT('tabfm-mini', 'select * from context; -- é;', '(FROM query);;')""",
        """CREATE TEMP TABLE "my rows" AS FROM context;
           CREATE VIEW "a.b" AS FROM query;
           {select} AI_PREDICT('tabfm-mini', "my rows", '"a.b"')""",
        f"CREATE VIEW v AS FROM {PREDICT}; {{select}} v",
        f"CREATE TABLE t AS FROM {PREDICT}; {{select}} t",
        f"{{select}} {PREDICT} JOIN (SELECT 1) ON true",
        "PREPARE p AS {select} AI_PREDICT($1, context, $2, seed := $3);"
        "EXECUTE p('tabfm-mini', 'query', 42)",
        "{select} ai_predict('TabFM-Mini', context, query, label_col => label, n_ensembles => 4.0)",
        "SET arrow_lossless_conversion = true; SET arrow_output_version = '1.5';"
        "SET produce_arrow_string_view = true; SET arrow_output_list_view = true;"
        f"SET arrow_large_buffer_size = true; {{select}} {PREDICT}",
    ],
)
def test_it_works_wherever_a_table_does(con, expected, sql):
    rows = con.execute(
        sql.format(select="SELECT map_values(predicted_label_probs) FROM")
    ).fetchall()
    np.testing.assert_allclose([row[0] for row in rows], expected, atol=1e-6)


def test_files_and_data_frames_are_relations(con, expected, tmp_path):
    path = tmp_path / "it's v1.2.3.parquet"
    con.table("context").write_parquet(str(path))
    con.register("frame", con.table("query").df())
    np.testing.assert_allclose(predict(con, str(path), "frame"), expected, atol=1e-6)


def test_a_stream_that_can_be_read_once_is_a_context(con, expected):
    con.register("stream", con.table("context").to_arrow_table().to_reader())
    np.testing.assert_allclose(predict(con, "stream"), expected)


def test_calls_chain_and_join(con, expected):
    inner = f"SELECT * EXCLUDE (predicted_label, predicted_label_probs) FROM {PREDICT}"
    chained = con.sql(f"""
        WITH first AS ({inner})
        SELECT map_values(predicted_label_probs) FROM AI_PREDICT('tabfm-mini', context, first)""")
    np.testing.assert_allclose([row[0] for row in chained.fetchall()], expected)
    other = "AI_PREDICT('tabfm-mini', 'FROM context LIMIT 30', query)"
    rows = con.sql(f"""
        SELECT map_values(a.predicted_label_probs), map_values(b.predicted_label_probs)
        FROM {PREDICT} a POSITIONAL JOIN {other} b""").fetchall()
    np.testing.assert_allclose([row[0] for row in rows], expected)
    np.testing.assert_allclose([row[1] for row in rows], predict(con, "FROM context LIMIT 30"))


@pytest.mark.parametrize(
    "sides",
    ["'FROM context WHERE x0 > cuts.cut', query", "context, 'FROM query WHERE x0 > cuts.cut'"],
)
def test_a_correlated_call_is_refused_and_not_merged(con, sides):
    make_tables(con)
    sql = f"FROM (VALUES (20), (40)) cuts(cut), LATERAL (FROM AI_PREDICT('tabfm-mini', {sides}))"
    refused(con, sql, "outer query", "partition_by")


def test_it_sees_the_open_transaction_and_a_prepared_statement_sees_new_rows(con, expected):
    con.execute(f"PREPARE p AS SELECT map_values(predicted_label_probs) FROM {PREDICT}")
    con.execute("BEGIN; DELETE FROM context WHERE label = 'class 2'")
    assert len(con.execute("EXECUTE p").fetchall()[0][0]) == 2
    con.execute("ROLLBACK")
    np.testing.assert_allclose([row[0] for row in con.execute("EXECUTE p").fetchall()], expected)


def test_describe_explain_and_an_empty_query_run_no_model(con):
    make_tables(con, seed=11)
    builds = PREDICTORS.builds
    for sql in (f"DESCRIBE FROM {PREDICT}", f"EXPLAIN FROM {PREDICT}"):
        assert con.execute(sql).fetchall()
    empty = con.sql("FROM AI_PREDICT('tabfm-mini', context, 'FROM query WHERE x0 > 1e9')")
    assert empty.fetchall() == []
    assert empty.columns[-2:] == ["predicted_label", "predicted_label_probs"]
    assert PREDICTORS.builds == builds


def test_nothing_is_written_to_the_database(tmp_path):
    path = tmp_path / "own.duckdb"
    with duckdb.connect(path) as con:
        make_tables(con)
    before = path.read_bytes()
    with tabfm_sql.connect(path) as con:
        assert len(predict(con)) == 20
    assert path.read_bytes() == before


def test_mini_predicts_a_real_table_well(con):
    sides = [f"FROM '{PENGUINS}' WHERE id % 4 {test} 0 AND sex IS NOT NULL" for test in ("<>", "=")]
    species = call("AI_PREDICT", "tabfm-mini", *sides, label_col="species")
    mass = call("AI_PREDICT", "tabfm-mini", *sides, label_col="body_mass_g", task="regression")
    [(accuracy, error)] = con.sql(f"""SELECT
        (SELECT avg((predicted_species = species)::INT) FROM {species}),
        (SELECT avg(abs(predicted_body_mass_g - body_mass_g)) FROM {mass})""").fetchall()
    assert accuracy > 0.95
    assert error < 300  # guessing the mean is off by 670


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("'tabfm-minni', context, query", ['Did you mean "tabfm-mini"']),
        ("NULL, context, query", ["model must be"]),
        ("['tabfm-mini'], context, query", ["model must be"]),
        ("'hf://nobody', context, query", ["hf://owner/repo"]),
        ("'tabfm-mini', NULL, query", ["context_query must be"]),
        ("'tabfm-mini', context, 5", ["query_table must be"]),
        ("'tabfm-mini', 'SELECT * FORM context', query", ["context_query is not valid SQL"]),
        ("'tabfm-mini', 'DELETE FROM context;', query", ["single SELECT"]),
        ("'tabfm-mini', 'FROM context; DROP TABLE query', query", ["single SELECT"]),
        ("'tabfm-mini', 'FROM context) UNION (FROM query', query", ["not valid SQL"]),
        ("'tabfm-mini', context, query, label_col := NULL", ["label_col must be", "NULL"]),
        ("'tabfm-mini', context, query, label_col := 'labl'", ['Did you mean "label"']),
        ("'tabfm-mini', context, query, features := []", ["features is an empty list"]),
        ("'tabfm-mini', context, query, features := ['x0', 'label']", ["the label"]),
        ("'tabfm-mini', context, query, exclude := [1]", ["exclude must be a list"]),
        ("'tabfm-mini', context, query, task := 'forecast'", ["'classification' or 'regression'"]),
        ("'tabfm-mini', context, query, n_ensembles := 0", ["n_ensembles", "1 to 256"]),
        ("'tabfm-mini', context, query, n_ensembles := 257", ["n_ensembles", "1 to 256"]),
        ("'tabfm-mini', context, query, n_ensembles := 1.5", ["whole number"]),
        ("'tabfm-mini', context, query, seed := 'nan'::DOUBLE", ["seed must be"]),
        ("'tabfm-mini', context, query, precision := 'fp8'", ["'fp32'"]),
        ("'tabfm-mini', context, query, coverage := 90", ["between 0 and 1"]),
        ("'tabfm-mini', context, query, explain := 'yes'", ["true or false"]),
    ],
)
def test_bad_arguments_are_refused(con, arguments, words):
    make_tables(con)
    refused(con, f"AI_PREDICT({arguments})", *words)
    assert con.sql("SELECT count(*) FROM context, query").fetchall() == [(1600,)]


def test_features_and_exclude_choose_columns_by_name(con, expected):
    fewer = predict(con, "SELECT x0, x2, label FROM context")
    np.testing.assert_allclose(predict(con, features=["X2", "x0"]), fewer)
    np.testing.assert_allclose(predict(con, exclude=["x1", "X3", "x4", "x5"]), fewer)
    assert np.abs(fewer - expected).max() > 0.01


def test_seed_and_members_change_the_ensemble(con, expected):
    assert np.abs(predict(con, seed=1) - expected).max() > 1e-3
    assert np.abs(predict(con, n_ensembles=1) - expected).max() > 1e-3


def test_models_are_listed_with_their_licence_and_state(con, expected):
    rows = con.sql(
        "SELECT name, commercial_use, loaded, size_bytes > 0 FROM AI_MODELS()"
    ).fetchall()
    assert rows[0] == ("tabfm-mini", True, True, True)
    assert ("tabfm-1.0", False, False, True) in rows
