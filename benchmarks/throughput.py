"""Scoring many rows with trees through SQL, beside the library alone on the same trees and rows."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from functools import partial

import numpy as np

from benchmarks.harness import call, connect, empty_caches, print_header, print_row, store
from benchmarks.scale import measure, rows_sql
from benchmarks.tables import load
from tabfm_sql.models.auto.blend import Blend
from tabfm_sql.models.auto.boosting import Trees
from tabfm_sql.prediction import call as calls

POOL_ROWS = 100_000


def make_pool(con, table: str) -> None:
    if table == "flights":
        store(con, pool=load("flights").sample(POOL_ROWS, random_state=0))
    else:  # a tenth of the labels are wrong, so few trees are worth growing
        noisy = "SELECT * REPLACE (label <> (hash(x3, x4, x5) % 10 = 0) AS label)"
        con.execute(f"CREATE OR REPLACE TABLE pool AS {noisy} FROM ({rows_sql(POOL_ROWS, 20)})")


def library_calls() -> list[partial]:
    """For the one cached model, the library's calls on the pool's rows, ready in its own format."""
    [parts] = calls._calls._entries.values()
    problem = parts[0][0].answerer(()).problem
    # The context is held sorted, and trees run much faster on sorted rows than on the query's.
    shuffled = problem.inputs.take(np.random.default_rng(0).permutation(POOL_ROWS))
    inputs, fitted = shuffled.only(shuffled.varying()), problem._context(0).predictor
    if not isinstance(fitted, Blend):
        return [partial(fitted.estimator.predict_proba, fitted.read(inputs))]
    sets = [member for member in fitted.members if isinstance(member, Trees)]
    return [partial(b.predict, trees.read(inputs)) for trees in sets for b in trees.boosters]


def compare(con, model: str, copies: int, file: str) -> tuple[float, float, float]:
    """CPU seconds through SQL and in the library, and the most extra GB."""
    scored = call("AI_PREDICT", model, "pool", f"FROM read_parquet({[file] * copies})")
    started = time.process_time()
    _, extra = measure(con, f"SELECT avg(map_values(predicted_label_probs)[1]) FROM {scored}")
    ours, ready = time.process_time() - started, library_calls()
    started = time.process_time()
    for predict in ready * copies:
        predict()
    return ours, time.process_time() - started, extra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["auto", "lightgbm", "xgboost", "catboost"])
    parser.add_argument("--tables", nargs="+", default=["flights", "generated"])
    parser.add_argument("--millions", nargs="+", type=int, default=[1, 10])
    args = parser.parse_args()
    con = connect()
    if threads := os.environ.get("OMP_NUM_THREADS"):
        con.execute(f"SET threads = {int(threads)}")
    print_header("Table", "Model", "Rows", "SQL, CPU s", "Library, CPU s", "Ratio", "Extra GB")
    for table in args.tables:
        make_pool(con, table)
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            con.execute(f"COPY pool TO '{file.name}'").fetchall()
            for model in args.models:
                empty_caches()
                con.sql(f"FROM {call('AI_PREDICT', model, 'pool', 'FROM pool LIMIT 1')}").fetchall()
                for rows in (10**6 * millions for millions in args.millions):
                    ours, alone, extra = compare(con, model, rows // POOL_ROWS, file.name)
                    print_row(table, model, rows, ours, alone, ours / alone, extra)


if __name__ == "__main__":
    main()
