"""Error and seconds of each way to choose a support, at equal max_context, on the large tables."""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks.harness import connect, print_header, print_row, timed
from benchmarks.tables import SOURCES, error, load, split
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import predict, store

LARGE = [
    "flights",
    "diamonds",
    "loan_interest",
    "loan_default",
    "health_insurance",
    "computer_prices",
]
STRATEGIES = ["uniform", "stratified", "chunked", "nearest"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=SOURCES, default=LARGE)
    parser.add_argument("--max-context", type=int, default=2048)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    con = connect()
    print_header("Table", "Pool", "uniform", *(f"{name}, relative" for name in STRATEGIES[1:]))
    for name in args.tables:
        runs = np.zeros((len(STRATEGIES), 2))
        for seed in args.seeds:
            context, query = split(load(name), 10**9, seed)
            store(con, context=context, query=query)
            predict(con, "FROM context LIMIT 50", "FROM query LIMIT 2")
            for run, strategy in zip(runs, STRATEGIES, strict=True):
                clear_caches()
                found, seconds = timed(predict, con, support=strategy, max_context=args.max_context)
                run += np.array([error(found, context, query), seconds]) / len(args.seeds)
        cells = [f"{wrong / runs[0, 0]:.3f}, {seconds:.1f} s" for wrong, seconds in runs[1:]]
        print_row(name, len(context), f"{runs[0, 0]:.4g}, {runs[0, 1]:.1f} s", *cells)


if __name__ == "__main__":
    main()
