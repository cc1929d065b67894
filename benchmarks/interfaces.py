"""Seconds for each function through Python, the CLI and dbt, on a small and on a large table.

The first line is a whole new process that makes one prediction. The others run one after another
in a process that has already made one, and none of them finds its context in the cache.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import connect, print_header, print_row, timed
from testkit.calls import call, store
from testkit.reference import mixed_table

BIN = Path(sys.executable).parent
# Context rows, queries and columns; daily series of 400 days; customers, with 20 orders each.
SIZES = {"small": (150, 50, 7, 3, 200), "large": (1500, 5000, 11, 500, 3000)}
TABLES = """
    CREATE TABLE gappy AS SELECT * REPLACE (
        if(hash(x0) % 9 = 0, NULL, x0) AS x0, if(hash(x0) % 7 = 0, NULL, label) AS label
    ) FROM query;
    CREATE TABLE sales AS
    SELECT item, DATE '2024-01-01' + t::INT AS day,
        (1 + item % 9) * (5 + t % 7) + hash(item, t) % 8 AS label
    FROM range({series}) a(item), range(400) b(t);
    CREATE TABLE customers AS SELECT range AS id, range % 4 AS region FROM range({customers});
    CREATE TABLE orders AS
    SELECT id, DATE '2024-01-01' + (hash(id, n) % (200 + id % 300))::INT AS day,
        hash(n, id) % 90 AS amount
    FROM customers, range(20) t(n);
    CREATE TABLE fitted AS FROM AI_FIT('auto', 'context')"""
MINI = "tabfm-mini"
SERIES = {"time_col": "day", "series_by": "item", "horizon": 14}
EVENTS = {"key": "id", "time_col": "day", "target": "count(*) = 0", "horizon": 60}
CALLS = {  # each with a seed of its own, so that none finds another's model
    "New process": call("AI_PREDICT", MINI, "context", "query", seed=0),
    "AI_PREDICT": call("AI_PREDICT", MINI, "context", "query", seed=1),
    "AI_PREDICT, auto": call("AI_PREDICT", "auto", "context", "query", seed=2),
    "AI_EVALUATE": call("AI_EVALUATE", MINI, "context", seed=3),
    "AI_IMPORTANCE": call("AI_IMPORTANCE", MINI, "context", seed=4),
    "AI_FEATURES": call("AI_FEATURES", "context", seed=5),
    "AI_SUPPORT": call("AI_SUPPORT", MINI, "context", seed=6),
    "AI_FIT, auto": call("AI_FIT", "auto", "context", seed=7),
    "AI_SCORE, auto": call("AI_SCORE", "fitted", "query"),
    "AI_FORECAST, auto": call("AI_FORECAST", "auto", "sales", **SERIES),
    "AI_BACKTEST, auto": call("AI_BACKTEST", "auto", "sales", **SERIES),
    "AI_EXAMPLES": call("AI_EXAMPLES", "customers", "orders", **EVENTS),
    "AI_PREDICT_NEXT, auto": call("AI_PREDICT_NEXT", "auto", "customers", "orders", **EVENTS),
    "AI_IMPUTE, auto": call("AI_IMPUTE", "auto", "gappy"),
    "AI_ANOMALIES, auto": call("AI_ANOMALIES", "auto", "query"),
}
IN_PYTHON = """
import sys, time, tabfm_sql
con = tabfm_sql.connect(sys.argv[1])
for statement in sys.argv[2:]:
    started = time.perf_counter()
    con.execute(statement).fetchall()
    print("real", time.perf_counter() - started)
"""


def run(*command, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def as_tables(selects: list[str]) -> list[str]:
    return [f"CREATE OR REPLACE TABLE result AS {select};" for select in selects]


def reported(output: str) -> list[float]:
    return [float(seconds) for seconds in re.findall(r"real (\S+)", output)]


def python(database: Path, selects: list[str]) -> list[float]:
    return reported(run(sys.executable, "-c", IN_PYTHON, database, *as_tables(selects)))


def cli(database: Path, selects: list[str]) -> list[float]:
    commands = [part for sql in (".timer on", *as_tables(selects)) for part in ("-c", sql)]
    return reported(run(BIN / "tabfm-sql", "shell", "-no-agent", database, *commands))


def dbt(database: Path, selects: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        output = {"type": "duckdb", "path": str(database), "plugins": [{"module": "tabfm_sql.dbt"}]}
        profiles = {"timed": {"target": "dev", "outputs": {"dev": output}}}
        settings = {"name": "timed", "profile": "timed", "models": {"+materialized": "table"}}
        settings["flags"] = {"send_anonymous_usage_stats": False}
        (project / "profiles.yml").write_text(json.dumps(profiles))
        (project / "dbt_project.yml").write_text(json.dumps(settings))
        (project / "models").mkdir()
        for number, select in enumerate(selects):
            after = f"-- {{{{ ref('model_{number - 1}') }}}}\n" if number else ""
            (project / "models" / f"model_{number}.sql").write_text(after + select)
        run(BIN / "dbt", "run", cwd=project)
        results = json.loads((project / "target" / "run_results.json").read_text())["results"]
    return [result["execution_time"] for result in results]


def main() -> None:
    selects = [f"FROM {each}" for each in CALLS.values()]
    columns = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size, (rows, queries, width, series, customers) in SIZES.items():
            database, table = Path(scratch, f"{size}.duckdb"), mixed_table(rows + queries, width, 2)
            with connect(database) as con:
                store(con, context=table[:rows], query=table[rows:])
                con.execute(TABLES.format(series=series, customers=customers))
            for name, door in {"Python": python, "CLI": cli, "dbt": dbt}.items():
                warm = door(database, selects)[1:]
                columns[f"{name}, {size}"] = [timed(door, database, selects[:1])[1], *warm]
    print_header("Seconds", *columns)
    for name, *seconds in zip(CALLS, *columns.values(), strict=True):
        print_row(name, *seconds)


if __name__ == "__main__":
    main()
