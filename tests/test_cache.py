"""A prediction depends on the context's contents, the row and the options, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import make_tables, predict, refused

import tabfm_sql
from tabfm_sql.errors import ArgumentError
from tabfm_sql.runtime.cache import PREDICTORS
from tabfm_sql.udf import handles
from tabfm_sql.udf.dispatch import STATEMENTS

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.mark.parametrize("classes", [3, 0])
def test_cached_equals_uncached_and_the_context_is_encoded_once(con, random_model, classes):
    make_tables(con, query=2500, columns=3, classes=classes)
    builds = PREDICTORS.builds
    first = predict(con, model=random_model)
    with tabfm_sql.connect() as other:
        make_tables(other, query=2500, columns=3, classes=classes)
        shuffled = predict(other, "FROM context ORDER BY hash(rowid)", model=random_model)
    assert PREDICTORS.builds == builds + 1
    np.testing.assert_array_equal(shuffled, first)


@pytest.mark.parametrize(
    "options", [{}, {"max_context": 30}, {"max_context": 30, "support": "chunked"}]
)
def test_order_and_company_of_rows_change_nothing(con, empty_cache, options):
    make_tables(con, context=200)
    expected = predict(con, **options)
    empty_cache()
    con.execute("SET threads = 1")
    shuffled = predict(con, "FROM context ORDER BY hash(rowid)", **options)
    alone = predict(con, query="FROM query LIMIT 1 OFFSET 7", **options)
    np.testing.assert_allclose(shuffled, expected, atol=1e-6)
    np.testing.assert_allclose(alone[0], expected[7], atol=1e-5)


def test_a_label_in_the_query_is_never_read(con):
    make_tables(con)
    for query in (
        "SELECT * EXCLUDE label FROM query",
        "SELECT * REPLACE ([1] AS label) FROM query",
    ):
        np.testing.assert_array_equal(predict(con, query=query), predict(con))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE context SET label = 'class 0' WHERE rowid < 9",
        "UPDATE context SET x0 = NULL WHERE rowid < 9",
        "UPDATE context SET x1 = 'west' WHERE rowid < 9",
        "INSERT INTO context FROM context LIMIT 2",
    ],
)
def test_a_changed_context_is_encoded_again(con, empty_cache, change):
    make_tables(con)
    before = predict(con)
    con.execute(change)
    after = predict(con)
    empty_cache()
    np.testing.assert_array_equal(predict(con), after)
    assert np.abs(after - before).max() > 1e-4


def test_eight_cursors_get_their_own_answers_from_a_cache_that_holds_one(
    con, random_model, empty_cache
):
    options = {"model": random_model, "n_ensembles": 1}
    make_tables(con, query=2100, columns=2)
    contexts = [f"FROM context LIMIT {20 + 5 * i}" for i in range(8)]
    expected = [predict(con, context, **options) for context in contexts]
    empty_cache()
    tabfm_sql.register(con, cache_size=1)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda c: predict(con.cursor(), c, **options), contexts))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_cache_keeps_to_its_budget(con, monkeypatch):
    make_tables(con)
    predict(con)
    one = PREDICTORS.nbytes
    monkeypatch.setenv("TABFM_SQL_CACHE_SIZE", f"{2.9 * one / 1000:.1f} kB")
    for seed in range(5):
        predict(con, seed=seed)
    assert PREDICTORS.nbytes == pytest.approx(2 * one, rel=0.01)


def test_a_context_over_the_budget_is_still_encoded_once(con):
    make_tables(con, query=4500, columns=2)
    tabfm_sql.register(con, cache_size=0)
    builds = PREDICTORS.builds
    predict(con, n_ensembles=1)
    assert PREDICTORS.builds == builds + 1


def test_a_half_read_result_outlives_its_cache_entry(con, empty_cache):
    make_tables(con)
    sql = """SELECT predicted_label FROM AI_PREDICT('tabfm-mini', context,
             'SELECT query.* FROM range(30000), (FROM query LIMIT 20) query',
             n_ensembles := 1)"""
    reader = con.cursor().sql(sql).to_arrow_reader(2048)
    first = reader.read_next_batch()
    empty_cache()
    predict(con, seed=1)
    assert len(first) + len(reader.read_all()) == 600_000


def test_finished_statements_are_let_go(con, monkeypatch):
    make_tables(con)
    predict(con)
    held = len(STATEMENTS)
    predict(con, seed=1)
    assert len(STATEMENTS) == held
    with con.cursor() as cursor:
        predict(cursor)
    assert len(STATEMENTS) == held
    monkeypatch.setattr(handles, "IDLE_SECONDS", 0)
    predict(con.cursor())
    assert len(STATEMENTS) == 1


def test_bad_settings_are_refused(con, monkeypatch):
    with pytest.raises(ArgumentError, match="cache_size"):
        tabfm_sql.connect(cache_size="plenty")
    make_tables(con)
    monkeypatch.setenv("TABFM_SQL_DEVICE", "cuda:99")
    refused(con, "AI_PREDICT('tabfm-mini', context, query)", "cuda:99", "no such GPU")
