"""Which rows become the context, and replaying a prediction from them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import call, predict, refused

import tabfm_sql
from tabfm_sql.context import stream

STRATEGIES = ["uniform", "stratified", "nearest", "chunked"]


@pytest.fixture(autouse=True)
def tables(con):
    """A checkerboard, with a rare third class."""
    con.execute("""
        CREATE TABLE pool AS
        SELECT range AS id, hash(range, 1) % 1000 / 1000 AS x, hash(range, 2) % 1000 / 1000 AS y,
            DATE '2024-01-01' + (range // 10)::INT AS day, [range] AS tags,
            CASE WHEN range % 200 = 7 THEN 'rare'
                 WHEN (floor(x * 4) + floor(y * 2)) % 2 = 0 THEN 'dark' ELSE 'light' END AS label
        FROM range(3200);
        CREATE TABLE context AS SELECT * EXCLUDE (day, tags) FROM pool WHERE id < 3000;
        CREATE TABLE query AS FROM pool WHERE id >= 3000""")


@pytest.fixture
def thinned(monkeypatch):
    """Even these small pools are thinned as they stream past."""
    monkeypatch.setattr(stream, "KEPT_WHOLE", 0)


def support(con, context="context", **options):
    return con.sql(f"FROM {call('AI_SUPPORT', 'tabfm-mini', context, **options)}")


def test_a_small_pool_is_its_own_support_with_every_column(con, caplog):
    rows = support(con, "FROM pool LIMIT 50", exclude=["tags"])
    assert rows.types[:6] == con.table("pool").types
    expected = [(*row, 1, 0, "all") for row in con.sql("FROM pool LIMIT 50").fetchall()]
    assert rows.order("id").fetchall() == expected
    predict(con, "FROM context LIMIT 50")
    assert caplog.text == ""


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("streamed", [False, True])
def test_selection_is_seeded_bounded_and_blind_to_row_order(con, request, strategy, streamed):
    if streamed:
        request.getfixturevalue("thinned")
    options = {"support": strategy, "max_context": 100}
    rows = support(con, **options).order("id").df()
    assert rows["_support_group"].value_counts().max() <= 100
    assert set(rows["label"]) == {"dark", "light", "rare"}
    assert rows["_support_weight"].sum() == pytest.approx(3000, rel=0.2)
    assert support(con, "FROM context ORDER BY x, y DESC", **options).order("id").df().equals(rows)
    assert set(support(con, seed=1, **options).df()["id"]) != set(rows["id"])


def test_the_user_is_told_when_rows_are_left_out(con, caplog):
    predict(con, max_context=100, support="uniform")
    assert "100 of about 3,000" in caplog.text


def test_stratified_has_a_floor_and_corrects_for_it(con):
    con.execute("""CREATE TABLE skewed AS
                   SELECT hash(range) % 100 / 1 AS x, range % 50 = 0 AS label FROM range(5000)""")
    options = {"support": "stratified", "max_context": 240}
    assert support(con, "skewed", **options).filter("label").count("*").fetchall() == [(30,)]
    assert predict(con, "skewed", "FROM skewed LIMIT 200", **options)[:, 1].mean() == pytest.approx(
        0.02, abs=0.01
    )


def test_nearest_beats_uniform_where_the_signal_is_not_linear(con):
    truth = np.array([row[0] == "light" for row in con.sql("SELECT label FROM query").fetchall()])

    def error(strategy):
        probs = predict(con, support=strategy, max_context=128, n_ensembles=2)
        assert probs.min() > 0
        return np.mean((probs[:, 1] - truth) ** 2)

    assert error("nearest") < 0.9 * error("uniform")


@pytest.mark.usefixtures("thinned")
def test_repeated_rows_keep_their_shares_in_a_thinned_pool(con):
    con.execute("""CREATE TABLE dull AS
        SELECT (range % 10 = 0)::INT AS x, (range % 4) / 1 AS label FROM range(200000)""")
    rows = support(con, "dull", support="uniform", max_context=1000).df()
    assert len(rows) == 1000
    assert rows["x"].mean() == pytest.approx(0.1, abs=0.02)
    assert rows["label"].mean() == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_thinning_does_not_depend_on_the_order_or_the_batches(monkeypatch, seed):
    monkeypatch.setattr(stream, "KEPT_WHOLE", 300)
    rng = np.random.default_rng(seed)
    hashes = rng.integers(2**63, size=5000).astype(np.uint64)
    content = (rng.random(20000) ** 3 * 5000).astype(int)  # some rows have many copies
    partition, draws = hashes[rng.geometric(0.7, 20000)], rng.random(5000)
    rows = stream.RowHashes(
        hashes[content], partition, hashes[content // 2400], content / 900, draws[content]
    )

    def kept(order, batches):
        sampler = stream.StreamSampler(100, seed, [], by_recency=seed % 2 == 0)
        parts = np.array_split(order, batches)
        passed = np.concatenate(
            [at[sampler.admit(stream.RowHashes(*(m[at] for m in rows)))] for at in parts]
        )
        chosen = passed[sampler.finalize_sample(stream.RowHashes(*(m[passed] for m in rows)))[0]]
        return sorted(zip(rows.row[chosen], rows.partition[chosen], strict=True))

    assert (
        kept(np.argsort(content), 40)
        == kept(rng.permutation(20000), 7)
        == kept(np.arange(20000), 1)
    )
    assert 1000 < len(kept(np.arange(20000), 1)) < 4000


@pytest.mark.parametrize("streamed", [False, True])
def test_half_life_prefers_recent_rows(con, request, streamed):
    if streamed:
        request.getfixturevalue("thinned")
    options = {"exclude": ["tags"], "time_col": "day", "half_life": 40, "max_context": 150}
    ages = support(con, "FROM pool WHERE label <> 'rare'", **options)
    [(median,)] = ages.aggregate("median(DATE '2024-11-15' - day)").fetchall()
    assert 30 < median < 60  # without it, 160


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_stored_support_replays_the_prediction(con, empty_cache, thinned, strategy):
    options = {"support": strategy, "max_context": 64, "n_ensembles": 1, "provenance": True}
    sql = "SELECT predicted_label_probs, predicted_label_provenance.support_sha256 FROM {}".format
    first = con.sql(sql(call("AI_PREDICT", "tabfm-mini", "context", "query", **options))).fetchall()
    support(con, support=strategy, max_context=64).order("x").to_table("kept")
    empty_cache()
    again = call("AI_PREDICT", "tabfm-mini", "kept", "query", n_ensembles=1, provenance=True)
    assert con.sql(sql(again)).fetchall() == first


def test_a_new_process_replays_after_the_source_has_changed(con, tmp_path):
    options = {"max_context": 64, "exclude": ["tags"], "time_col": "day", "as_of": "2024-07-01"}
    sql = """SELECT to_json(list([to_json(predicted_label_probs),
                                  to_json(predicted_label_provenance)])) FROM {}"""
    con.execute(
        f"ATTACH '{tmp_path / 'audit.duckdb'}' AS audit; CREATE TABLE audit.query AS FROM query"
    )
    con.execute(
        f"CREATE TABLE audit.kept AS FROM {call('AI_SUPPORT', 'tabfm-mini', 'pool', **options)}"
    )
    made = [
        sql.format(call("AI_PREDICT", "tabfm-mini", context, "query", provenance=True, **options))
        for context in ("pool", "kept")
    ]
    first = json.loads(con.execute(made[0]).fetchall()[0][0])
    con.execute("DETACH audit; DROP TABLE pool")
    replay = "import sys, tabfm_sql; con = tabfm_sql.connect(sys.argv[1]);"
    replay += "print(con.sql(sys.argv[2]).fetchall()[0][0])"
    command = [sys.executable, "-c", replay, tmp_path / "audit.duckdb", made[1]]
    again = json.loads(
        subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]
    )
    for (probs, record), (probs_again, record_again) in zip(first, again, strict=True):
        assert record_again == record and probs_again == pytest.approx(probs, abs=1e-6)
    assert record["duckdb_version"] == con.sql("SELECT version()").fetchall()[0][0]
    assert record["version"] == tabfm_sql.__version__ and len(record["weights_sha256"]) == 64
    con.execute(f"ATTACH '{tmp_path / 'audit.duckdb'}' AS audit")
    recorded = predict(con, "audit.kept", **json.loads(record["options"]))
    np.testing.assert_allclose(recorded, [list(probs.values()) for probs, _ in first], atol=1e-6)


def test_the_support_hash_of_a_stored_record_never_changes(con):
    """Users keep these hashes. A release that computes others makes their audits fail."""
    con.execute("""CREATE TABLE t AS SELECT range AS n, range / 4 AS x, 'c' || range % 2 AS c,
        (range / 8)::DECIMAL(5, 2) AS d, DATE '2024-01-01' + range::INT AS day,
        nullif(range, 1) > 2 AS b, range < 3 AS label FROM range(6)""")
    record = "predicted_label_provenance.support_sha256"
    sql = f"SELECT DISTINCT {record} FROM AI_PREDICT('tabfm-mini', t, t, provenance := true)"
    assert con.sql(sql).fetchall() == [
        ("4dac5eeb1f91cf1d00dbef9bbc7635230363abc9022557ba8686c2316e12d477",)
    ]


def test_a_support_with_edited_marks_is_refused(con):
    support(con, max_context=50, support="uniform").to_table("kept")
    for context in (
        "SELECT * EXCLUDE _support_group FROM kept",
        "FROM kept UNION ALL BY NAME FROM context",
    ):
        refused(con, call("AI_PREDICT", "tabfm-mini", context, "query"), "AI_SUPPORT")


@pytest.mark.parametrize("strategy", ["uniform", "stratified"])
def test_a_large_pools_sample_follows_neither_its_columns_order_nor_their_types(
    con, thinned, strategy
):
    plain = "SELECT id, x, (y * 9)::INT - 4 AS n, day, 'c' || id % 3 AS c, label FROM pool"
    other = f"""SELECT label, c::ENUM('c2', 'c1', 'c0') AS c, day::TIMESTAMP AS day,
                n::DOUBLE AS n, x::DECIMAL(5, 3) AS x, id::INT AS id FROM ({plain})"""
    first, second = (
        support(con, context, support=strategy, max_context=100).order("id").df()["id"].tolist()
        for context in (plain, other)
    )
    assert first == second and len(first) == 100
