"""How often intervals cover on the regression tables, and what each function costs."""

from __future__ import annotations

import numpy as np

from benchmarks.harness import connect, print_header, print_row, timed
from benchmarks.tables import SOURCES, SUITE, load, split
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import call, store


def coverage(con, sizes=(100, 1000), seeds=(0, 1)) -> None:
    print_header("Covered at coverage := 0.9, %", *(f"{rows:,} context rows" for rows in sizes))
    sql = f"""SELECT 100 * avg((label BETWEEN predicted_label_lower AND predicted_label_upper)::INT)
              FROM {call("AI_PREDICT", "tabfm-mini", "context", "query", coverage=0.9)}"""

    def covered(name: str, rows: int, seed: int) -> float:
        context, query = split(load(name), rows, seed)
        store(con, context=context, query=query)
        return con.execute(sql).fetchall()[0][0]

    found = []
    for name in (name for name in SUITE if SOURCES[name]["task"] == "regression"):
        found.append([np.mean([covered(name, rows, seed) for seed in seeds]) for rows in sizes])
        print_row(name, *found[-1])
    print_row("Mean", *np.mean(found, axis=0))


def costs(con) -> None:
    context, query = split(load("credit_scoring"), 1000, 0)
    store(con, context=context, query=query)
    sides = ("tabfm-mini", "context", "query")
    calls = {
        "AI_PREDICT": call("AI_PREDICT", *sides),
        "with calibrate": call("AI_PREDICT", *sides, calibrate=True),
        "with coverage": call("AI_PREDICT", *sides, coverage=0.9),
        "with explain, 100 queries": call(
            "AI_PREDICT", *sides[:2], "FROM query LIMIT 100", explain=True
        ),
        "AI_EVALUATE, test table": call("AI_EVALUATE", *sides),
        "AI_EVALUATE, 5 folds": call("AI_EVALUATE", *sides[:2]),
        "AI_IMPORTANCE": call("AI_IMPORTANCE", *sides[:2]),
        "AI_FEATURES": call("AI_FEATURES", "context"),
        "AI_SUPPORT": call("AI_SUPPORT", *sides[:2]),
    }

    def run(sql: str) -> None:
        clear_caches()
        con.execute(f"FROM {sql}").fetchall()

    print_header("1,000 context rows, 1,000 queries, 13 columns", "Seconds", "Plain predictions")
    seconds = {name: min(timed(run, sql)[1] for _ in range(2)) for name, sql in calls.items()}
    for name, taken in seconds.items():
        print_row(name, taken, f"{taken / seconds['AI_PREDICT']:.1f}")


if __name__ == "__main__":
    connection = connect()
    coverage(connection)
    costs(connection)
