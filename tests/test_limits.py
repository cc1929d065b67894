"""Input past a limit, or past the free memory, is refused and nothing is killed."""

import json
import subprocess
import sys

import pytest
from helpers import make_tables, predict, refused

from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cache import PREDICTORS

UNDER_A_CAP = """
import json, resource, sys
import duckdb, psutil, tabfm_sql

con = tabfm_sql.connect(config={"threads": 2})
con.execute("SET enable_progress_bar = false")
tiny = "SELECT range / 1 AS x, range < 5 AS label FROM range(10)"
con.execute("FROM AI_PREDICT('tabfm-mini', $1, $1)", [tiny]).fetchall()
cap = psutil.Process().memory_info().data + 1_200_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for context, options in json.loads(sys.argv[1]):
    try:
        sql = f"FROM AI_PREDICT('tabfm-mini', $1, $1 || ' LIMIT 2'{options})"
        con.execute(sql, [context]).fetchall()
        print("predicted")
    except duckdb.Error as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_each_limit_is_refused_under_a_memory_cap(monkeypatch):
    # By default DuckDB's allocator keeps the address space of a refused statement: 200 to 650 MB
    # here, by which threads ran it. The cap counts that, and NumPy and torch cannot reuse it.
    monkeypatch.setenv("DUCKDB_JE_MALLOC_CONF", "retain:false,dirty_decay_ms:0,muzzy_decay_ms:0")
    rows = "SELECT range / 1 AS x, {} AS label FROM range({})".format
    cases = {
        "limit is 5,000": (
            "SELECT range(5001)::INT[5001] AS v, range < 5 AS label FROM range(9)",
            "",
        ),
        "limit is 2,000": (rows("'c' || range % 2001", 3_000_000), ""),
        "looks like an id": (rows("'c' || range", 3_000_000), ""),
        "would have to be held": (
            "SELECT range % 999 AS t, range AS x, range % 2 = 0 AS label FROM range(40000000)",
            ", partition_by := 't'",
        ),
        "1 to 256": (rows("range < 5", 10), ", n_ensembles := 257"),
        "Lower max_context": (
            rows("range < 5", 20_000),
            ", n_ensembles := 256, max_context := 20000",
        ),
        "with 256 members": (
            "SELECT list_transform(range(400), lambda j: sin(i * j))::DOUBLE[400] AS v, "
            "i < 9 AS label FROM range(5000) t(i)",
            ", n_ensembles := 256, max_context := 5000",
        ),
        "predicted": (
            rows("range % 2 = 0", 3_000_000),
            ", max_context := 100, support := 'uniform', n_ensembles := 1",
        ),
    }
    command = [sys.executable, "-c", UNDER_A_CAP, json.dumps(list(cases.values()))]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [words in line for words, line in zip(cases, lines, strict=True)] == [True] * len(
        cases
    ), lines


def test_more_than_5000_plain_columns_are_refused(con):
    columns = ", ".join(f"{j} AS c{j}" for j in range(5001))
    con.execute(f"CREATE TABLE t AS SELECT {columns}, true AS label")
    refused(con, "AI_PREDICT('tabfm-mini', t, 'SELECT 1')", "5,001", "limit is 5,000")


@pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux's")
@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [
        ("0::/pod/app", "pod", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/docker/abc",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_counts(con, tmp_path, monkeypatch, own, folder, files):
    make_tables(con, seed=5)
    predict(con)
    (tmp_path / "own").write_text(own + "\n")
    (tmp_path / folder).mkdir()
    (tmp_path / folder / files[0]).write_text("900000000\n")
    (tmp_path / folder / files[1]).write_text("899000000\n")
    (tmp_path / folder / "memory.stat").write_text(f"anon 1\n{files[2]} 1000000\n")
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    refused(con, "AI_PREDICT('tabfm-mini', context, query, n_ensembles := 64)", "2.0 MB is free")
    assert PREDICTORS.nbytes == 0  # it made what room it could first
