"""Seconds for a new process to predict or to score, through Python, the CLI and dbt."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import connect, print_header, print_row, timed
from benchmarks.interfaces import cli, dbt, python
from testkit.calls import call, store
from testkit.reference import mixed_table

CONTEXT_ROWS, COLUMNS, MANY = 1000, 20, 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["auto", "lightgbm", "catboost"])
    models = parser.parse_args().models
    with tempfile.TemporaryDirectory() as scratch:
        database, table = Path(scratch, "timed.duckdb"), mixed_table(2 * CONTEXT_ROWS, COLUMNS, 2)
        selects = {"`AI_PREDICT('auto')`, 10 rows": call("AI_PREDICT", "auto", "context", "few")}
        with connect(database) as con:
            store(con, context=table[:CONTEXT_ROWS], query=table[CONTEXT_ROWS:])
            con.execute("CREATE TABLE few AS FROM query LIMIT 10")
            copies = f"SELECT q.* FROM range({MANY // CONTEXT_ROWS}), query q"
            con.execute(f"CREATE TABLE many AS {copies}")
            for name in [*models, "student"]:
                distill = name == "student"
                fit = call("AI_FIT", "auto" if distill else name, "context", distill=distill)
                con.execute(f"CREATE TABLE {name} AS FROM {fit}")
                selects[f"`AI_SCORE`, {name}, 10 rows"] = call("AI_SCORE", name, "few")
        selects[f"`AI_SCORE`, student, {MANY:,} rows"] = call("AI_SCORE", "student", "many")
        print_header("A new process, seconds", "Python", "CLI", "dbt, the model alone")
        for name, relation in selects.items():
            sql = [f"FROM {relation}"]
            print_row(
                name,
                *(timed(door, database, sql)[1] for door in (python, cli)),
                *dbt(database, sql),
            )


if __name__ == "__main__":
    main()
