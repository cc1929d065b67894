"""Adding the functions to connections in every state."""

import gc
import subprocess
import sys

import duckdb
import pytest
from helpers import call, refused
from interfaces import PREDICT, TABLES, assert_as_python

import tabfm_sql

NO_ACCESS = {"enable_external_access": False, "lock_configuration": True}


def works(con):
    """Both spellings, on a context that needs no weights."""
    tables = "'SELECT 1 AS x, ''a'' AS label', 'SELECT 2 AS x'"
    calls = f"AI_PREDICT('tabfm-mini', {tables})", f"AI.PREDICT({tables})"
    return all(
        con.execute(f"SELECT predicted_label FROM {c}").fetchall() == [("a",)] for c in calls
    )


def test_registering_again_is_harmless_on_connections_and_cursors(con):
    cursor = con.cursor()
    assert works(tabfm_sql.register(con))
    assert works(tabfm_sql.register(cursor))
    assert works(cursor.cursor())
    assert works(con.duplicate())


def test_a_second_connection_to_a_file_outlives_the_first(tmp_path):
    first, second = tabfm_sql.connect(tmp_path / "x.db"), tabfm_sql.connect(tmp_path / "x.db")
    first.close()
    del first
    gc.collect()
    assert works(second)
    second.close()
    assert works(tabfm_sql.connect(tmp_path / "x.db"))


def test_an_open_transaction_stays_open_and_commits():
    con = duckdb.connect()
    con.execute("BEGIN; CREATE TABLE t AS SELECT abs(1)").fetchall()
    assert works(tabfm_sql.register(con))
    assert con.cursor().execute("SHOW TABLES").fetchall() == []
    con.commit()
    assert con.cursor().execute("FROM t").fetchall() == [(1,)]
    assert works(con.cursor())


def test_a_rollback_undoes_registering_and_it_can_be_done_again():
    con = tabfm_sql.register(duckdb.connect().begin())
    con.rollback()
    assert con.cursor().execute("SELECT 1").fetchall() == [(1,)]
    tabfm_sql.register(con)
    gc.collect()
    assert works(con)


@pytest.mark.parametrize("read_only", [False, True])
def test_the_database_file_is_left_unchanged(tmp_path, read_only):
    path = tmp_path / "x.db"
    with duckdb.connect(path) as con:
        con.execute(TABLES).fetchall()
    before = path.read_bytes()
    with tabfm_sql.connect(path, read_only=read_only) as con:
        assert_as_python([p for (p,) in con.cursor().execute(PREDICT).fetchall()])
        assert works(con)
        assert con.execute("SHOW DATABASES").fetchall() == [("x",)]
    assert path.read_bytes() == before
    assert list(tmp_path.glob("x.db*")) == [path]


def test_without_external_access_no_path_is_read_and_nothing_is_downloaded(
    random_model, monkeypatch, tmp_path
):
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    con = tabfm_sql.connect(config=NO_ACCESS).cursor()
    assert works(con)
    table = "SELECT range AS x, range > 4 AS label FROM range(9)"
    for model in (random_model, "hf://owner/repo", "tabfm"):
        refused(con, call("AI_PREDICT", model, table, table), "enable_external_access is off")


def test_opening_a_connection_does_not_import_torch():
    code = "import sys, tabfm_sql; tabfm_sql.connect().cursor(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU's OpenMP has the setting")
@pytest.mark.parametrize("own", [None, "77"])
def test_torchs_threads_spin_briefly_unless_the_user_says_otherwise(monkeypatch, own):
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    if own:
        monkeypatch.setenv("GOMP_SPINCOUNT", own)
    rows = "SELECT range AS x, range > 4 AS label FROM range(9)"
    code = f"""import os, tabfm_sql
tabfm_sql.connect().sql("FROM {call("AI_PREDICT", "tabfm-mini", rows, rows)}").fetchall()
print(os.environ.get("GOMP_SPINCOUNT"))"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{own or 3000}'" in ran.stderr
    assert ran.stdout.split()[-1] == str(own)
