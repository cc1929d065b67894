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
SIZES = {"small": (150, 50, 7), "large": (1500, 5000, 11)}  # context rows, queries and columns
MINI = "tabfm-mini"
CALLS = {
    "New process": ("AI_PREDICT", MINI, "context", "query"),
    "AI_PREDICT": ("AI_PREDICT", MINI, "context", "query"),
    "AI_PREDICT, auto": ("AI_PREDICT", "auto", "context", "query"),
    "AI_EVALUATE": ("AI_EVALUATE", MINI, "context"),
    "AI_IMPORTANCE": ("AI_IMPORTANCE", MINI, "context"),
    "AI_FEATURES": ("AI_FEATURES", "context"),
    "AI_SUPPORT": ("AI_SUPPORT", MINI, "context"),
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
    selects = [f"FROM {call(*parts, seed=seed)}" for seed, parts in enumerate(CALLS.values())]
    columns = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size, (rows, queries, width) in SIZES.items():
            database, table = Path(scratch, f"{size}.duckdb"), mixed_table(rows + queries, width, 2)
            with connect(database) as con:
                store(con, context=table[:rows], query=table[rows:])
            for name, door in {"Python": python, "CLI": cli, "dbt": dbt}.items():
                warm = door(database, selects)[1:]
                columns[f"{name}, {size}"] = [timed(door, database, selects[:1])[1], *warm]
    print_header("Seconds", *columns)
    for name, *seconds in zip(CALLS, *columns.values(), strict=True):
        print_row(name, *seconds)


if __name__ == "__main__":
    main()
