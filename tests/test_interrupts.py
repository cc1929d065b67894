"""Progress and interrupts in Python. The other interfaces' tests have their own."""

import io
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from interfaces import ENDLESS, PATIENCE, PREDICT, TABLES, assert_as_python, from_python

from tabfm_sql.errors import TabFMError
from tabfm_sql.runtime import progress
from tabfm_sql.runtime.watch import watched


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def encoding(at_stage):
    """Set once the network is about to work."""
    event = threading.Event()
    at_stage("encoding the context", event.set)
    return event


def once(event, action):
    threading.Thread(target=lambda: event.wait(PATIENCE) and action()).start()


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("how", ["ctrl-c", "interrupt"])
def test_a_prediction_stops_within_a_batch_and_the_connection_lives(con, encoding, how, threads):
    con.execute(f"SET threads = {threads}; {TABLES}").fetchall()
    once(encoding, ctrl_c if how == "ctrl-c" else con.interrupt)
    with pytest.raises((duckdb.Error, RuntimeError), match=r"(?i)interrupted"):
        con.execute(ENDLESS).fetchall()
    assert_as_python([p for (p,) in con.execute(PREDICT).fetchall()])


def test_a_stream_of_brief_batches_stops_too(con, monkeypatch):
    batches = itertools.count()
    monkeypatch.setattr(
        "tabfm_sql.tasks.scoring.add_rows", lambda _: next(batches) == 9 and con.interrupt()
    )
    rows = "SELECT range AS x, range / 2 AS label FROM range({})"
    endless = f"AI_PREDICT('linear', '{rows.format(9)}', '{rows.format(10**13)}')"
    with pytest.raises((duckdb.Error, RuntimeError), match=r"(?i)interrupted"):
        con.execute(f"SELECT sum(predicted_label) FROM {endless}").fetchall()
    assert con.execute("SELECT 1").fetchall() == [(1,)]


def test_ctrl_c_reaches_a_udf_that_is_not_on_the_main_thread(con, encoding):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(lambda: con.execute(ENDLESS).fetchall())
        assert encoding.wait(PATIENCE)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert "Interrupted" in str(running.exception(PATIENCE))


def test_interrupting_one_cursor_leaves_the_others_alone(con, at_stage):
    cursor = con.cursor()
    cursor.execute(TABLES).fetchall()
    from_python()
    at_stage("predicting", con.interrupt)
    assert_as_python([p for (p,) in cursor.execute(PREDICT).fetchall()])


def test_an_earlier_ctrl_c_does_not_stop_the_next_statement(con):
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert con.execute("FROM AI_FEATURES('SELECT 1 AS x, true AS label')").fetchall()


def test_a_step_that_cannot_be_cut_short_is_not_waited_for():
    started, released = threading.Event(), threading.Event()
    once(started, ctrl_c)
    with pytest.raises(TabFMError, match="Interrupted"):
        watched(lambda: (started.set(), released.wait(PATIENCE)))
    released.set()


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_progress_goes_only_to_a_terminal_and_is_wiped(con, monkeypatch, capsys, stream):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", errors := stream())
    tables = "'SELECT 1 AS x, 1.5 AS label', 'SELECT range AS x FROM range(5000)'"
    con.execute(f"FROM AI_PREDICT('tabfm-mini', {tables})").fetchall()
    assert capsys.readouterr().out == ""
    if stream is Terminal:
        assert "2,048 rows done" in errors.getvalue()
        assert errors.getvalue().split("\r")[-2].isspace()
    else:
        assert errors.getvalue() == ""


def test_short_work_shows_no_progress(con, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", PATIENCE)
    monkeypatch.setattr("sys.stderr", errors := Terminal())
    con.execute("FROM AI_MODELS()").fetchall()
    assert errors.getvalue() == ""
