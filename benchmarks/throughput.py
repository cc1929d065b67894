"""Scoring many rows with trees through SQL, beside the library alone on the same trees and rows."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from functools import partial

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import call, connect, empty_caches, print_header, print_row
from benchmarks.scale import measure, rows_sql
from tabfm_sql.cache import CACHE
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.auto.blend import Blend
from tabfm_sql.models.auto.boosting import Trees

COLUMNS, CHUNK_ROWS = 20, 500_000


def libraries() -> list[tuple]:
    """For the one model in the cache: how each set of trees reads rows, and its library's call."""
    [parts] = CACHE._entries.values()
    fitted = parts[0][0].predictor
    if not isinstance(fitted, Blend):
        return [(fitted.read, fitted.estimator.predict_proba)]
    sets = (member for member in fitted.members if isinstance(member, Trees))
    return [
        (trees.read, partial(b.predict, num_threads=0)) for trees in sets for b in trees.boosters
    ]


def library_seconds(file: str) -> tuple[float, float]:
    """By the clock and of CPU time. Only the library's own call counts, not reading the rows."""
    clock = cpu = 0.0
    names = [f"x{j}" for j in range(COLUMNS)]
    for batch in pq.ParquetFile(file).iter_batches(CHUNK_ROWS, columns=names):
        x = batch.to_tensor().to_numpy()
        for read, predict in libraries():
            rows = read(Inputs(x, np.zeros(COLUMNS, bool)))
            started = time.perf_counter(), time.process_time()
            predict(rows)
            clock += time.perf_counter() - started[0]
            cpu += time.process_time() - started[1]
    return clock, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["auto", "lightgbm", "xgboost", "catboost"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--pool", type=int, default=100_000)
    args = parser.parse_args()
    con = connect()
    if threads := os.environ.get("OMP_NUM_THREADS"):
        con.execute(f"SET threads = {int(threads)}")
    noisy = "SELECT * REPLACE (label <> (hash(x3, x4, x5) % 10 = 0) AS label)"
    con.execute(f"CREATE TABLE pool AS {noisy} FROM ({rows_sql(args.pool, COLUMNS)})").fetchall()
    print_header("Model", "Rows", "SQL, s", "Library, s", "Ratio", "Of CPU time", "Extra GB")
    with tempfile.TemporaryDirectory() as folder:
        files = {rows: f"{folder}/{rows}.parquet" for rows in args.rows}
        for rows, file in files.items():
            con.execute(f"COPY ({rows_sql(rows, COLUMNS)}) TO '{file}'").fetchall()
        for model in args.models:
            empty_caches()
            con.execute(f"FROM {call('AI_PREDICT', model, 'pool', 'FROM pool LIMIT 1')}").fetchall()
            for rows, file in files.items():
                scored = call("AI_PREDICT", model, "pool", file)
                started = time.process_time()
                seconds, extra = measure(
                    con, f"SELECT avg(predicted_label_probs[true]) FROM {scored}"
                )
                cpu, alone = time.process_time() - started, library_seconds(file)
                print_row(model, rows, seconds, alone[0], seconds / alone[0], cpu / alone[1], extra)


if __name__ == "__main__":
    main()
