"""A student's error as a share of its teacher's on real tables, and what it took to make it."""

from __future__ import annotations

import argparse
import time

import numpy as np

from benchmarks import tables
from benchmarks.harness import connect, print_header, print_row
from testkit.calls import call, predict, score, store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=tables.SUITE)
    parser.add_argument("--checks", action="store_true", help="the tables kept for confirming")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments, con, ratios = parser.parse_args(), connect(), []
    print_header("Table", "Columns", "Student / teacher", "Reported gap", "CPU seconds", "Kept")
    for name in tables.CHECKS if arguments.checks else arguments.tables:
        context, query = tables.split(tables.load(name), arguments.rows, arguments.seed)
        store(con, context=context, query=query)
        started = time.process_time()
        fit = call("AI_FIT", arguments.model, "context", distill=True)
        con.execute(f"CREATE OR REPLACE TABLE student AS FROM {fit}")
        seconds = time.process_time() - started
        found = score(con, "student"), predict(con, model=arguments.model)
        student, teacher = (tables.error(values, context, query) for values in found)
        ratios.append(student / teacher)
        [(gap, kept)] = con.sql(
            "SELECT distillation_gap, if(distilled, 'student', 'teacher') FROM student"
        ).fetchall()
        print_row(name, context.shape[1] - 1, f"{ratios[-1]:.3f}", f"{gap:.1%}", seconds, kept)
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.4f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
