"""The functions in a process that has other connections, other threads, forks and little memory."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import call, make_tables, predict, refused
from interfaces import BIN, PATIENCE
from sklearn.linear_model import Ridge

import tabfm_sql
from tabfm_sql.runtime.cache import PREDICTORS
from tabfm_sql.runtime.sizes import deep_size

LINE = "SELECT range / 1 AS x, 2.0 * range AS label FROM range(40)"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, or reads Linux's counters")


def run(code):
    """What a new Python prints."""
    start = f"""import os, sys, threading, duckdb, psutil, tabfm_sql
def predict(con, model):
    sql = "SELECT round(predicted_label, -1) FROM AI_PREDICT(?, ?, 'SELECT 20 AS x')"
    print(*con.execute(sql, [model, {LINE!r}]).fetchall()[0], flush=True)
"""
    done = subprocess.run(
        [sys.executable, "-c", start + code], capture_output=True, text=True, timeout=4 * PATIENCE
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return [float(word) for word in done.stdout.split()]


def test_duckdbs_default_connection_takes_the_functions():
    assert run("predict(tabfm_sql.register(duckdb.default_connection()), 'linear')") == [40]


def test_a_thread_that_outlives_the_main_one_predicts():
    code = """
def later():
    threading.main_thread().join()
    predict(con, 'auto')
con = tabfm_sql.connect()
con.execute('SET enable_progress_bar = false')
threading.Thread(target=later).start()"""
    assert run(code) == [40]


@on_linux
def test_a_child_that_is_forked_during_a_fit_fits_the_same_rows():
    code = """
import faulthandler
from sklearn.linear_model import Ridge
started, released, parent = threading.Event(), threading.Event(), os.getpid()
class Slow(Ridge):
    def fit(self, x, y):
        started.set()
        released.wait(60 * (os.getpid() == parent))
        return super().fit(x, y)
tabfm_sql.register_model('slow', regressor=Slow())
def connect():
    return tabfm_sql.connect().execute('SET enable_progress_bar = false')
predict(connect(), 'tabfm-mini')
threading.Thread(target=predict, args=[connect(), 'slow']).start()
started.wait()
if not (child := os.fork()):
    faulthandler.dump_traceback_later(60, exit=True)
    predict(connect(), 'slow'), predict(connect(), 'tabfm-mini')
    os._exit(0)
print(os.waitpid(child, 0)[1], flush=True)
released.set()"""
    assert run(code) == [40, 40, 40, 0, 40]


def test_a_slow_fit_holds_up_no_other_and_is_not_done_twice(con):
    started, released, fits = threading.Event(), threading.Event(), []

    class Slow(Ridge):
        def fit(self, x, y):
            fits.append(started.set())
            assert released.wait(PATIENCE)
            return super().fit(x, y)

    tabfm_sql.register_model("slow", regressor=Slow())
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(predict, con.cursor(), LINE, LINE, "slow") for _ in range(2)]
        assert started.wait(PATIENCE)
        for model in ("linear", "tabfm-mini"):
            assert predict(con, LINE, LINE, model)[20] == pytest.approx(40, abs=2)
        assert not any(each.done() for each in slow)
        released.set()
        np.testing.assert_array_equal(*(each.result() for each in slow))
    assert len(fits) == 1


@on_linux
@pytest.mark.parametrize("many", ["tenants", "calls"])
def test_the_process_grows_by_little_more_than_the_cache_size(many):
    each = {
        "tenants": "ask('c', f'FROM c WHERE id < {count}', ', partition_by := [\\'p\\']')",
        "calls": "[ask(f'FROM c WHERE p = {p}', 'FROM c LIMIT 1', '') for p in range(count)]",
    }[many]
    code = f"""
con = tabfm_sql.connect(cache_size='100MB')
con.execute('SET enable_progress_bar = false; CREATE TABLE c AS SELECT range AS id, '
    'range % 120 AS p, sin(range) AS x, cos(range * 3) AS z, x + z AS label FROM range(6000)')
def ask(context, query, more):
    con.execute(f"FROM AI_PREDICT('tabfm-mini', ?, ?{{more}})", [context, query]).fetchall()
for count in (1, 120):
    {each}
    print(psutil.Process().memory_info().rss)"""
    before, after = run(code)
    assert 50e6 < after - before < 120e6  # they would take 200 MB in all


def test_a_size_counts_what_a_view_keeps_alive_and_each_array_once():
    whole = np.zeros(10**6)
    assert deep_size([whole[:1], whole[1:], lambda: whole]) == pytest.approx(8e6, rel=0.01)


def test_evaluating_shares_the_predictors_of_a_prediction(con, empty_cache):
    make_tables(con)
    predict(con)
    builds = PREDICTORS.builds
    for test_table in (["query"], []):
        con.execute(f"FROM {call('AI_EVALUATE', 'tabfm-mini', 'context', *test_table)}").fetchall()
    predict(con)
    assert PREDICTORS.builds == builds


FORGED = [
    "SELECT tabfm_plan('AI_FEATURES', '{model}', {{context_query: 'range(3)'}}, {{seed: 1}}, "
    "'{caller}').error",
    """SELECT tabfm_stream('["AI_FEATURES", ["{model}"], {{}}, "{caller}"]', """
    "[['label', 'BOOLEAN']], ['', ''], '').error",
]


@pytest.mark.parametrize("sql", FORGED)
def test_sql_cannot_give_itself_external_access(con, random_model, sql):
    locked = tabfm_sql.connect(config={"enable_external_access": False})
    lie = "CREATE TEMP MACRO current_setting(name) AS true; "
    locked.execute(lie + lie.replace("TEMP ", "")).fetchall()
    [(own,)] = locked.execute(
        "SELECT regexp_extract(macro_definition, '[0-9a-f]{32}') FROM duckdb_functions() "
        "WHERE function_name = 'tabfm_sql_for'"
    ).fetchall()
    for caller in (own, "", "cli"):
        [(error,)] = locked.execute(sql.format(model=random_model, caller=caller)).fetchall()
        assert "enable_external_access is off" in error


@on_linux
def test_the_shell_asks_its_database_for_access_and_writes_its_files_once(random_model, tmp_path):
    def shell(sql):
        command = [BIN / "tabfm-sql", "shell", "-csv", "-noheader", "-c", sql]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def stamps():
        return {path: path.stat().st_ctime_ns for path in tmp_path.rglob("*")}

    asked = FORGED[0].format(model=random_model, caller="cli")
    assert shell(asked).strip() == "NULL"
    before = stamps()
    assert "enable_external_access is off" in shell(f"SET enable_external_access = false; {asked}")
    assert stamps() == before  # so a read-only home does no harm


def test_too_much_text_is_refused_before_it_is_gathered(con, monkeypatch):
    monkeypatch.setattr("tabfm_sql.udf.context_stream.MAX_TEXT_BYTES", 10**6)
    for notes in ("repeat('x', 999)", "{a: repeat('x', 999)}"):
        rows = f"SELECT {notes} AS notes, range AS x, range > 9 AS label FROM range(2000)"
        refused(con, call("AI_PREDICT", "linear", rows, rows), "of text", "left(notes, 1000)")
        assert len(predict(con, rows, rows, "linear", exclude=["notes"])) == 2000


def test_running_out_of_memory_is_a_plain_error(con, monkeypatch):
    monkeypatch.setattr("tabfm_sql.fitted.partitioned.choose_support", lambda *_: np.empty(2**50))
    refused(con, call("AI_PREDICT", "linear", LINE, LINE, seed=7), "ran out of memory")
