"""The same SQL on a real Ray cluster of two workers, which all these tests share."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pytest
from helpers import call, make_tables, predict, refused
from interfaces import BIN, ENDLESS, PATIENCE, PREDICT, TABLES, assert_as_python, from_python

import tabfm_sql
from tabfm_sql.cluster.connection import ray
from tabfm_sql.cluster.local import local_cluster
from tabfm_sql.cluster.worker_group import worker_group
from tabfm_sql.dbt import Plugin
from tabfm_sql.errors import ArgumentError


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABFM_SQL_CACHE_SIZE", "1")  # a worker keeps only its latest context
        patch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, other tests would starve them
        with local_cluster(cpus=2) as addresses:
            yield addresses
            ray.shutdown()


def of_workers(name):
    return [status[name] for status in worker_group().statuses()]


def once_both_work():
    deadline = time.monotonic() + PATIENCE
    while not all(of_workers("calls_running")):
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (3, {"n_ensembles": 3}),
        (0, {"n_ensembles": 1}),  # so the rows are what is split
        (2, {"n_ensembles": 3, "ensemble": True}),
        (0, {"partition_by": ["x3"]}),
    ],
)
def test_both_workers_give_the_local_results(con, cluster, random_model, classes, options):
    make_tables(con, 40, 260, classes=classes)
    local = predict(con, model=random_model, **options)
    tabfm_sql.register(con, cluster=cluster.head)
    before = of_workers("contexts_encoded")
    np.testing.assert_allclose(predict(con, model=random_model, **options), local, atol=1e-4)
    assert np.less(before, of_workers("contexts_encoded")).all()


def test_a_context_is_sent_once_and_again_encoded_only_if_dropped(
    con, cluster, random_model, monkeypatch
):
    tabfm_sql.register(con, cluster=cluster.head)
    make_tables(con, 40, 2100, seed=1)
    predict(con, query="FROM query LIMIT 1", model=random_model, seed=1)  # sends the weights
    put, sent = ray.put, []
    monkeypatch.setattr(ray, "put", lambda value: sent.append(value) or put(value))
    before = np.array(of_workers("contexts_encoded"))
    first = predict(con, model=random_model)
    assert (len(sent), *(of_workers("contexts_encoded") - before)) == (2, 1, 1)

    predict(con, query="FROM query LIMIT 1", model=random_model, seed=1)
    again = predict(con, query="FROM query LIMIT 9", model=random_model)
    np.testing.assert_allclose(again, first[:9], atol=1e-4)
    assert (len(sent), *(of_workers("contexts_encoded") - before)) == (2, 3, 3)


def test_only_the_hash_of_its_contents_leads_to_a_context(con, cluster, random_model, monkeypatch):
    tabfm_sql.register(con, cluster=cluster.head)
    make_tables(con, seed=2)
    put, sent = ray.put, []
    monkeypatch.setattr(ray, "put", lambda value: sent.append(value) or put(value))
    predict(con, model=random_model, n_ensembles=1)
    context, worker = sent[-1], worker_group().workers[0]

    def served(sha256, *given):
        return ray.get(worker.score.remote("", sha256, context.inputs[0], *given)) is not None

    claimed = "0" * 64
    assert served(claimed, context) and served(context.sha256())
    assert not served(claimed)


def test_a_new_shell_finds_the_context_warm_from_outside_the_cluster(con, cluster):
    from_python()
    Plugin("tabfm_sql", {"cluster": cluster.head}).configure_connection(con)
    con.execute(TABLES)
    assert_as_python([row[0] for row in con.execute(PREDICT).fetchall()])
    before = of_workers("contexts_encoded")
    shell = subprocess.run(
        [BIN / "tabfm-sql", "shell", "-csv", "-noheader", "-c", TABLES + PREDICT],
        env=os.environ | {"TABFM_SQL_CLUSTER": cluster.client},
        capture_output=True,
        text=True,
    )
    assert (shell.returncode, shell.stderr) == (0, "")
    assert_as_python(shell.stdout.split())
    assert of_workers("contexts_encoded") == before


def test_an_interrupt_stops_the_workers_too(con, cluster):
    tabfm_sql.register(con, cluster=cluster.head)
    with ThreadPoolExecutor() as pool:
        query = pool.submit(lambda: con.execute(ENDLESS).fetchall())
        once_both_work()
        con.interrupt()
        with pytest.raises(duckdb.Error, match=r"(?i)interrupt"):
            query.result(PATIENCE)
    before = of_workers("contexts_encoded")
    make_tables(con, seed=3)
    predict(con)
    assert of_workers("contexts_encoded") == [count + 1 for count in before]


def test_a_killed_worker_is_replaced_and_no_row_is_lost(con, cluster, random_model, capsys):
    make_tables(con, 40, 4200, seed=4)
    local = predict(con, model=random_model)
    tabfm_sql.register(con, cluster=cluster.head)
    before = of_workers("pid")
    with ThreadPoolExecutor() as pool:
        query = pool.submit(predict, con, model=random_model)
        once_both_work()
        os.kill(before[0], signal.SIGKILL)
        np.testing.assert_allclose(query.result(PATIENCE), local, atol=1e-4)
    after = of_workers("pid")
    assert after[0] != before[0] and after[1] == before[1]
    assert capsys.readouterr().out == ""


def test_a_workers_refusal_reaches_sql(con, cluster, tmp_path, random_model):
    folder = shutil.copytree(f"{random_model}/classification", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"ff_factor": 3}))
    tabfm_sql.register(con, cluster=cluster.head)
    make_tables(con)
    sql = call("AI_PREDICT", str(folder), "context", "query")
    refused(con, sql, "On the cluster", "does not match its config.json")
    tabfm_sql.register(con, device="cuda")
    refused(con, sql, "has no GPU")


def test_an_unreachable_cluster_is_refused_though_the_context_is_cached_here(con, monkeypatch):
    monkeypatch.setattr("tabfm_sql.cluster.connection.ANSWER_SECONDS", 0.1)
    make_tables(con)
    predict(con)
    sql = call("AI_PREDICT", "tabfm-mini", "context", "query")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setenv("TABFM_SQL_CLUSTER", address)
        refused(con, sql, address, "cannot be reached", "refused")
        port.listen()
        refused(con, sql, address, "cannot be reached", "timed out")
    tabfm_sql.register(con, cluster="")
    assert len(predict(con)) == 20


@pytest.mark.parametrize("address", ["head", "http://head:8265", "head:99999", "local"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(ArgumentError, match="ray://head:10001"):
        tabfm_sql.connect(cluster=address)
