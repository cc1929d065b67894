"""AI_SCORE gives from a table of AI_FIT what AI_PREDICT would, and refuses any other table."""

import hashlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import SMALL, assert_same_rows, call, make_tables, random_checkpoint, refused
from interfaces import BIN
from pinning import PINNED, ROWS
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from test_hub import hub  # noqa: F401
from test_packaged import checkpoints, prior_labs, served  # noqa: F401

import tabfm_sql
from tabfm_sql.features.text.tfidf import TfIdf
from tabfm_sql.runtime.cache import PREDICTORS, clear_caches
from testkit.calls import store
from testkit.reference import mixed_table


def fit(con, model="linear", context="context", **options):
    con.execute(f"CREATE OR REPLACE TABLE m AS FROM {call('AI_FIT', model, context, **options)}")


def assert_as_predicted(con, model, context="context", query="query", **options):
    predicted = call("AI_PREDICT", model, context, query, **options)
    con.execute(f"CREATE OR REPLACE TABLE predicted AS FROM {predicted}")
    fit(con, model, context, **options)
    clear_caches()
    assert_same_rows(con, call("AI_SCORE", "m", query), "predicted")


@pytest.mark.parametrize("model", ["tabfm-mini", "auto", "lightgbm", "xgboost", "catboost"])
def test_each_model_scores_as_it_predicts(con, model):
    make_tables(con, 40, 10, columns=2, classes=0 if model == "catboost" else 3)
    assert_as_predicted(con, model, provenance=True, n_ensembles=2, precision="fp32")
    [(holds_rows, error)] = con.sql("SELECT holds_context_rows, held_out_error FROM m").fetchall()
    assert error > 0 and (model == "auto" or holds_rows == (model == "tabfm-mini"))


@pytest.mark.parametrize("seed", range(4))
def test_any_table_and_options_score_as_they_predict(con, seed):
    rng = np.random.default_rng(seed)
    classes, rows = [0, 2, 4][seed % 3], int(rng.integers(60, 130))
    table = mixed_table(rows + 15, int(rng.integers(1, 8)), classes, seed)
    table["tenant"] = np.r_[rng.integers(2, size=rows), rng.integers(3, size=15)]
    store(con, context=table[:rows], query=table[rows:])
    choices = {"partition_by": "tenant", "explain": True, "provenance": True, "coverage": 0.8}
    choices |= {"calibrate": True} if classes else {"quantiles": [0.1, 0.9]}
    choices |= {"max_context": 35, "support": str(rng.choice(["nearest", "chunked"]))}
    options = {name: value for name, value in choices.items() if rng.random() < 0.6}
    assert_as_predicted(con, ["linear", "lightgbm"][seed % 2], **options)


def test_new_entities_later_rows_and_every_kind_of_column_score_as_they_predict(con):
    con.execute(f"CREATE TABLE t AS {ROWS}")
    query = "SELECT * REPLACE (if(id % 3 = 0, 'new', customer) AS customer) FROM t WHERE id > 110"
    options = {"label_col": "amount", "group_by": "customer", "exclude": ["kind", "answer", "shop"]}
    assert_as_predicted(con, "linear", "FROM t WHERE id < 120", query, coverage=0.8, **options)


@pytest.mark.parametrize(
    "label", ["x > 0", "(x > 0)::INT", "round(x * 99)::INT", "if(x > 0, 'a', 'b')::ENUM('b', 'a')"]
)
def test_the_outputs_and_keys_keep_their_types(con, label):
    con.execute(f"""
        CREATE TABLE t AS SELECT x, {label} AS "it's", (10 ** 30)::BIGNUM + (i % 2)::BIGNUM AS k,
            (i * 7)::BIGNUM AS big, ('12:00:' || i || '.5+02')::TIMETZ AS at
        FROM (SELECT range AS i, sin(range) AS x FROM range(40))""")
    assert_as_predicted(con, "linear", "t", "t", label_col="it's", partition_by="k", group_by=[])


def test_the_plain_columns_describe_each_partition(con):
    make_tables(con, 100, columns=3, classes=2)
    context = "SELECT *, 'a' AS k FROM context UNION ALL SELECT 1, 'x', 1, 'class ' || range, 'b'"
    fit(con, context=f"{context} FROM range(2)", partition_by="k")
    described = con.sql("""
        SELECT partition, model, label, task, features, rows, held_out_rows, metric,
            held_out_error BETWEEN 0.1 AND 1, contains(options, '"partition_by": ["k"]'), version,
            note LIKE '%no usable feature%'
        FROM m""")
    version = tabfm_sql.__version__
    about = "classification", ["x0", "x1", "x2"], 100, 20, "log_loss", True, True
    assert described.fetchall() == [
        ("a", "linear", "label", *about, version, None),
        ("b", "linear", "label", *[None] * 7, version, True),
    ]
    scored = call("AI_SCORE", "m", "SELECT * FROM query, unnest(['a', 'b', 'c']) u(k)")
    counts = con.sql(f"SELECT k, count(predicted_label) FROM {scored} GROUP BY k ORDER BY k")
    assert counts.fetchall() == [("a", 20), ("b", 0), ("c", 0)]


def test_only_the_partitions_that_rows_reach_are_decoded_and_the_weights_are_there_once(con):
    make_tables(con, 60, columns=2)
    context = "SELECT *, rowid % 3 AS k FROM context"
    fit(con, "tabfm-mini", context, partition_by="k", n_ensembles=1)
    sizes = con.sql("SELECT count(shared), max(octet_length(state)) FROM m").fetchall()[0]
    assert sizes[0] == 1 and sizes[1] < 20_000
    con.execute("UPDATE m SET state = 'x' WHERE partition = '2'")
    before = PREDICTORS.builds
    con.execute("FROM AI_SCORE('m', 'SELECT *, 1 AS k FROM query')").fetchall()
    assert PREDICTORS.builds == before + 1
    refused(con, "AI_SCORE('m', 'SELECT *, 2 AS k FROM query')", "part 3 was cut short or edited")


def test_rows_stream_in_order_and_the_call_composes(con):
    con.execute(
        "CREATE TABLE c AS SELECT range AS x, range % 2 AS k, range / 3 AS label FROM range(50)"
    )
    fit(con, context="c")
    endless = "WITH q AS (SELECT range AS x, 0 AS k FROM range(10000000000000))"
    assert len(con.execute(f"{endless} FROM AI_SCORE('m', 'q') LIMIT 5").fetchall()) == 5
    con.execute("CREATE TABLE q AS SELECT range AS x, range % 2 AS k FROM range(260000)")
    for fitted in ("m", "FROM AI_FIT('linear', 'c', partition_by := 'k')"):
        found = con.sql(f"FROM {call('AI_SCORE', fitted, 'q')}").fetchnumpy()
        assert (found["x"] == np.arange(260000)).all()
        assert np.allclose(found["predicted_label"][5:45], np.arange(5, 45) / 3, atol=0.5)
    con.execute("UPDATE m SET state = 'x'")
    assert len(con.execute("DESCRIBE FROM AI_SCORE('m', 'q')").fetchall()) == 3


@pytest.mark.parametrize(
    ("fitted", "words"),
    [
        ("context", "must be a table that AI_FIT gave"),
        ("FROM m LIMIT 0", "it has no rows"),
        ("FROM m WHERE part = 1", "each part from 1 to 2, and has 1 rows"),
        ("FROM m WHERE part = 2", "lacks part 1"),
        ("FROM m UNION ALL FROM m", "has 4 rows of 2 parts"),
        ("FROM m UNION ALL SELECT * REPLACE ('x' AS fit_id) FROM m", "2 different fits"),
        ("SELECT * REPLACE (state[:-9] AS state) FROM m", "cut short or edited"),
        ("SELECT * REPLACE (shared[2:] AS shared) FROM m", "cut short or edited"),
        ("SELECT * REPLACE ('MIT' AS license) FROM m", "column license was edited"),
        ("SELECT * REPLACE (format + 1 AS format) FROM m", "Upgrade tabfm-sql"),
        ("SELECT * EXCLUDE (signature) FROM m", "must be a table that AI_FIT gave"),
        (
            "SELECT * REPLACE (signature::VARCHAR AS signature) FROM m",
            "must be a table that AI_FIT gave",
        ),
    ],
)
def test_a_table_that_is_not_as_it_was_written_is_refused(con, fitted, words):
    con.execute(f"CREATE TABLE context AS {ROWS}")
    con.execute(f"CREATE TABLE m AS FROM '{PINNED}/format_1/xgboost.parquet'")
    refused(con, call("AI_SCORE", fitted, "context"), words)


def test_a_table_cannot_name_other_code(con):
    shared = b'[["object","Popen",{"args":"true"}],["list",[0]]]\n'
    forged = (
        f"SELECT * REPLACE (?::BLOB AS shared, '{hashlib.sha256(shared).hexdigest()}' AS fit_id)"
    )
    con.execute(f"CREATE TABLE m AS {forged} FROM '{PINNED}/format_1/intervals.parquet'", [shared])
    refused(con, "AI_SCORE('m', 'SELECT 1 AS x')", "cannot be read", "Popen")


def test_a_query_is_checked_against_the_fitted_columns(con):
    make_tables(con, columns=3)
    fit(con)
    message = refused(con, "AI_SCORE('m', 'SELECT x0, x1 FROM query LIMIT 0')", 'no column "x2"')
    assert "exclude" not in message
    refused(con, "AI_SCORE('m', 'SELECT *, 1 AS predicted_label FROM query')", "already has")
    refused(
        con, "AI_SCORE('m', 'SELECT * REPLACE (today() AS x0) FROM query')", "DATE in the query"
    )


def test_an_estimator_of_the_users_is_refused(con):
    make_tables(con, columns=2)
    tabfm_sql.register_model("mine", classifier=KNeighborsClassifier())
    refused(con, "AI_FIT('mine', 'context')", "pickle", "distill := true")


def test_small_weights_travel_in_the_table_and_large_ones_are_named(con, tmp_path, monkeypatch):
    make_tables(con, 30, columns=2)
    folder = random_checkpoint(tmp_path / "weights", SMALL)
    assert_as_predicted(con, str(folder))
    con.execute("ALTER TABLE m RENAME TO carrying")
    monkeypatch.setattr("tabfm_sql.fitted.storage.weights.MAX_CARRIED_BYTES", 0)
    assert_as_predicted(con, str(folder))
    assert con.sql("SELECT octet_length(shared) < 5000 FROM m").fetchall() == [(True,)]
    with (folder / "classification/model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(bytes(4))
    refused(con, "AI_SCORE('m', 'query')", "needs the weights of", "SHA-256")
    con.execute("SET enable_external_access = false")
    refused(con, "AI_SCORE('m', 'query')", "enable_external_access is off")
    shutil.rmtree(folder)
    assert_same_rows(con, "AI_SCORE('carrying', 'query')", "predicted")


@pytest.mark.parametrize("model", ["tabfm", "tabpfn", "tabicl"])
def test_downloaded_weights_are_named_and_need_their_licence(con, request, monkeypatch, model):
    request.getfixturevalue("hub" if model == "tabfm" else "served")
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "tabfm,tabpfn")
    assert_as_predicted(con, model, n_ensembles=1, precision="fp32", provenance=True)
    about = con.sql("SELECT octet_length(shared) < 5000, holds_context_rows, commercial_use FROM m")
    assert about.fetchall() == [(True, True, model == "tabicl")]
    monkeypatch.delenv("TABFM_SQL_ACCEPT_LICENSE")
    if model != "tabicl":
        refused(con, "AI_SCORE('m', 'query')", "non-commercial")


def test_a_new_shell_fits_and_a_new_process_scores_without_the_slow_imports(tmp_path):
    fitted = tmp_path / "m.parquet"
    fit = call("AI_FIT", "linear", ROWS, label_col="answer", features=["x", "colour"])
    score = (
        f"SELECT avg((predicted_answer = answer)::INT) > 0.7 FROM AI_SCORE('{fitted}', $${ROWS}$$)"
    )
    shell = [BIN / "tabfm-sql", "shell", "-no-agent", "-csv", "-noheader"]
    sql = f"COPY (FROM {fit}) TO '{fitted}'; {score}"
    assert subprocess.run([*shell, "-c", sql], capture_output=True, text=True).stdout == "true\n"
    tables = [PINNED / f"format_1/{name}.parquet" for name in ("student", "lightgbm", "xgboost")]
    code = f"""import sys, tabfm_sql
for table in sys.argv[1:]:
    tabfm_sql.connect().execute("FROM AI_SCORE(?, ?)", [table, {ROWS!r}]).fetchall()
print({{"torch", "sklearn"}} & sys.modules.keys())"""
    done = subprocess.run([sys.executable, "-c", code, fitted, *tables], capture_output=True)
    assert done.stdout == b"set()\n" or sys.platform == "darwin", done.stderr


def test_n_grams_are_weighed_as_scikit_learn_weighs_them():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("ab É漢😀 \t"), rng.integers(30))) for _ in range(300)]
    theirs = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 4), max_features=90, sublinear_tf=True
    ).fit(texts[:200])
    queries = [*texts[200:], "", "unseen \U0010ffff a"]
    found = TfIdf(texts[:200], 90)(queries).toarray()
    np.testing.assert_allclose(found, theirs.transform(queries).toarray(), atol=1e-12)
