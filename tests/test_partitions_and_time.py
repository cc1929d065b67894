"""Nothing crosses between partitions, or from after the cut."""

import numpy as np
import pytest
from helpers import call, predict, refused

from tabfm_sql.context import stream


@pytest.fixture(autouse=True)
def tables(con):
    con.execute("""
        CREATE TABLE lines AS
        SELECT range AS id, ['acme', 'ACME', 'bolt'][1 + range % 3] AS tenant, range % 3 AS number,
            TIMESTAMP '2024-01-01' + to_hours(range) AS at_time, hash(range) % 100 / 1 AS x,
            'k' || hash(range, 1) % 4 AS kind, number || '/' || (x + 10 * number > 50) AS label
        FROM range(630);
        CREATE TABLE context AS SELECT * EXCLUDE number FROM lines WHERE id < 600;
        CREATE TABLE query AS FROM lines WHERE id >= 600""")


def answers(con, context="context", query="query", **options):
    sql = call("AI_PREDICT", "tabfm-mini", context, query, n_ensembles=1, **options)
    return dict(con.sql(f"SELECT id, predicted_label_probs FROM {sql}").fetchall())


def assert_same(found, expected):
    assert expected
    for row, probs in expected.items():
        assert found[row] == pytest.approx(probs, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"max_context": 48}])
def test_each_partition_predicts_as_a_call_on_its_rows_alone(con, options):
    found = answers(con, partition_by="tenant", **options)
    for tenant in ("acme", "ACME", "bolt"):
        sides = (f"FROM {side} WHERE tenant = '{tenant}'" for side in ("context", "query"))
        assert_same(found, answers(con, *sides, **options))


@pytest.mark.parametrize("kept_whole", [0, 50_000])
def test_changing_one_tenants_rows_changes_no_other(con, monkeypatch, empty_cache, kept_whole):
    monkeypatch.setattr(stream, "KEPT_WHOLE", kept_whole)
    options = {"partition_by": ["tenant"], "max_context": 30, "support": "stratified"}
    before = answers(con, query="FROM query WHERE tenant <> 'bolt'", **options)
    con.execute("""UPDATE context SET x = x * 1e6, kind = 'new', label = 'c' || id % 7
                   WHERE tenant = 'bolt'; INSERT INTO context FROM context WHERE tenant = 'bolt'""")
    empty_cache()
    assert_same(answers(con, **options), before)


def test_a_partition_without_a_context_gets_null(con, caplog):
    con.execute("""
        INSERT INTO context SELECT * REPLACE (NULL AS tenant) FROM context;
        INSERT INTO context SELECT id, 'dull', NULL, 1, 'k', label FROM context LIMIT 9;
        UPDATE query SET tenant = ['acme ', NULL, 'dull'][id - 599] WHERE id < 603""")
    found = answers(con, partition_by="tenant")
    assert [row for row, probs in found.items() if probs is None] == [600, 601, 602]
    assert "In partition dull" in caplog.text


def test_keys_match_by_value_across_types_and_columns(con):
    context = "SELECT * EXCLUDE tenant, true AS on_file FROM lines WHERE id < 600"
    query = "SELECT * REPLACE (number::DECIMAL(4, 1) AS number), true AS on_file FROM query"
    found = answers(con, context, query, partition_by=["number", "on_file"])
    assert_same(found, answers(con, partition_by="tenant"))
    as_text = "SELECT * REPLACE (number::VARCHAR AS number) FROM query"
    refused(
        con, call("AI_PREDICT", "tabfm-mini", context, as_text, partition_by="number"), '"number"'
    )


def test_an_error_names_its_partition(con):
    con.execute("UPDATE context SET kind = format('{:,}', id * 7) WHERE tenant = 'bolt'")
    refused(
        con, call("AI_PREDICT", "tabfm-mini", "context", "query", partition_by="tenant"), "bolt"
    )
    found = con.sql("FROM AI_FEATURES(context, partition_by := 'tenant') WHERE role = 'refused'")
    assert [row[:2] for row in found.fetchall()] == [("bolt", "kind")]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("(number / 10)::DECIMAL(3, 1)", "number / 10"),
        ("md5(tenant)::UUID", "upper(md5(tenant)::UUID::VARCHAR)"),
        ("TIMESTAMP '9999-12-31 23:59:59.999999' - to_days(number)",) * 2,
    ],
)
def test_keys_that_are_equal_in_sql_match(con, ours, theirs):
    sides = (f"SELECT id, x, label, {key} AS k FROM lines LIMIT 60" for key in (ours, theirs))
    assert None not in answers(con, *sides, partition_by="k", max_context=10).values()


def test_one_tenants_many_labels_leave_anothers_class_floor(con, monkeypatch):
    monkeypatch.setattr(stream, "KEPT_WHOLE", 0)

    def kept(other):
        pool = f"""SELECT range AS id, range < 9000 AS tenant, hash(range) % 999 AS x,
                   if(tenant, (range % 99 = 0)::INT, {other}) AS label FROM range(12000)"""
        options = {"partition_by": "tenant", "max_context": 100, "support": "stratified"}
        sql = call("AI_SUPPORT", "tabfm-mini", pool, **options)
        return con.sql(f"SELECT id FROM {sql} WHERE tenant ORDER BY id").fetchall()

    assert kept("range % 2") == kept("range")


def test_a_support_of_partitions_is_not_replayed_as_one(con):
    con.sql("FROM AI_SUPPORT('tabfm-mini', context, partition_by := 'tenant')").create("kept")
    refused(con, "AI_PREDICT('tabfm-mini', kept, query)", "same partition_by")
    assert_same(answers(con, "kept", partition_by="tenant"), answers(con, partition_by="tenant"))


@pytest.mark.parametrize(
    ("column", "as_of"),
    [
        ("at_time", "DATE '2024-01-11'"),
        ("at_time", "'2024-1-11'"),
        ("at_time::DATE", "TIMESTAMP '2024-01-11'"),
        ("at_time::TIMESTAMP_S", "getvariable('cut')"),
        ("at_time::TIMESTAMP_NS", "'2024-01-10 23:00:00.001'"),
        ("at_time::TIMESTAMPTZ", "'2024-01-11'"),
        ("at_time::TIMESTAMPTZ", "'2024-01-10 15:00:00 UTC'"),
        ("at_time::TIMESTAMPTZ", "TIMESTAMPTZ '2024-01-11'"),
        ("id", "240"),
    ],
)
def test_only_rows_strictly_before_as_of_are_used(con, column, as_of):
    con.execute("SET TimeZone = 'Asia/Tokyo'; SET VARIABLE cut = DATE '2024-01-11'")
    con.execute(
        f"CREATE TABLE timed AS SELECT id, x, label, if(id > 0, {column}, NULL) AS t FROM context"
    )
    found = con.sql(
        f"SELECT id FROM AI_SUPPORT('tabfm-mini', timed, time_col := 't', as_of := {as_of})"
    )
    assert (
        found.order("id").fetchall()
        == con.sql("SELECT id FROM timed WHERE id < 240 AND id > 0 ORDER BY id").fetchall()
    )


def test_rows_after_the_cut_reach_no_encoder_and_time_is_no_feature(con, monkeypatch, empty_cache):
    monkeypatch.setattr(stream, "KEPT_WHOLE", 0)
    options = {
        "time_col": "at_time",
        "as_of": "2024-01-15",
        "max_context": 40,
        "support": "uniform",
    }
    before = answers(con, **options)
    con.execute(
        "UPDATE context SET x = 1e9, kind = id, label = 'late' WHERE at_time >= '2024-01-15'"
    )
    empty_cache()
    assert_same(answers(con, query="SELECT * EXCLUDE at_time FROM query", **options), before)


def test_time_is_a_feature_when_listed(con):
    listed = predict(con, time_col="at_time", features=["x", "at_time"])
    np.testing.assert_allclose(listed, predict(con, features=["x", "at_time"]), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("time_col := 'at_time', as_of := getvariable('unset')", ["as_of", "NULL"]),
        ("time_col := NULL", ["time_col", "NULL"]),
        ("time_col := 'at_time', half_life := NULL", ["half_life", "NULL"]),
        ("partition_by := getvariable('unset')", ["partition_by", "NULL"]),
        ("partition_by := ['tenant', NULL]", ["partition_by"]),
        ("partition_by := 'label'", ["the label"]),
        ("as_of := '2024-01-11'", ["needs time_col"]),
        ("time_col := 'at_time', as_of := '01/02/2024'", ["as_of must be"]),
        ("time_col := 'at_time', as_of := 'infinity'::DATE", ["as_of must be"]),
        ("time_col := 'at_time', as_of := '01.03.2024'", ["as_of must be"]),
        ("time_col := 'at_time', as_of := '2024-01-11 09:00 CST'", ["as_of must be"]),
        ("time_col := 'at_time', as_of := 2024", ["both as dates"]),
        ("time_col := 'at_time', as_of := '2020-01-01'", ["no rows", "2020-01-01"]),
        ("time_col := 'kind', as_of := '2024-01-11'", ['"kind"::TIMESTAMP']),
        ("time_col := 'at_tim'", ['Did you mean "at_time"']),
        ("time_col := 'at_time', half_life := 0", ["positive"]),
    ],
)
def test_options_that_could_leak_are_refused(con, options, words):
    refused(con, f"AI_PREDICT('tabfm-mini', context, query, {options})", *words)


@pytest.mark.parametrize(
    "key",
    [
        "(9007199254740992::HUGEINT + number)::BIGNUM",
        "('1' || repeat('0', 90) || number)::BIGNUM",
        "make_timestamp_ns(1700000000000000000 + number)",
        "{a: make_timestamp_ns(1700000000000000000 + number)}",
        "TIMESTAMP '9999-12-31' + to_microseconds(number)",
        "('10:00:00+0' || number)::TIMETZ",
    ],
)
def test_keys_that_differ_by_the_least_amount_are_apart(con, key):
    rows = f"SELECT id, x, number::VARCHAR || '!' AS label, {key} AS k FROM lines LIMIT 30"
    found = answers(con, rows, rows, partition_by="k")
    assert found == {row: {f"{row % 3}!": 1} for row in range(30)}
    sql = call("AI_EVALUATE", "linear", rows, rows, partition_by="k")
    counted = con.sql(f"SELECT count(DISTINCT partition), sum(rows), min(accuracy) FROM {sql}")
    assert counted.fetchall() == [(3, 30, 1)]


def test_the_sessions_settings_change_nothing(con):
    expected = answers(con, partition_by="tenant")
    con.execute("SET default_order = 'DESC'; SET TimeZone = 'PST'")
    assert list(answers(con, partition_by="tenant")) == list(expected) == sorted(expected)
    sql = "FROM AI_SUPPORT('linear', context, time_col := 'at_time', as_of := now())"
    assert len(con.sql(sql).fetchall()) == 600
