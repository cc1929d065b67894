"""Scoring many rows with trees through SQL, beside the library alone on the same trees and rows."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.harness import connect, print_header, print_row
from benchmarks.scale import measure, rows_sql
from benchmarks.tables import load
from tabfm_sql.models.auto.boosting import BoosterAverage
from tabfm_sql.models.estimator import EstimatorPredictor
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import call, store

POOL_ROWS = 100_000


def make_pool(con, table: str) -> None:
    if table == "flights":
        store(con, pool=load("flights").sample(POOL_ROWS, random_state=0))
    else:  # a tenth of the labels are wrong, so few trees are worth growing
        noisy = "SELECT * REPLACE (label <> (hash(x3, x4, x5) % 10 = 0) AS label)"
        con.execute(f"CREATE OR REPLACE TABLE pool AS {noisy} FROM ({rows_sql(POOL_ROWS, 20)})")


def fit_and_watch(con, model: str) -> list[partial]:
    """Fits the model, and gives the library's own calls on the pool's rows, ready in its format."""
    seen: dict[int, tuple] = {}

    def watching(kind):
        def predict(self, inputs, predict=kind.predict):
            seen.setdefault(id(self), (self, []))[1].append(self.read(inputs))
            return predict(self, inputs)

        return patch.object(kind, "predict", predict)

    con.sql(f"FROM {call('AI_PREDICT', model, 'pool', 'FROM pool LIMIT 1')}").fetchall()
    with watching(EstimatorPredictor), watching(BoosterAverage):
        con.sql(f"FROM {call('AI_PREDICT', model, 'pool', 'pool')}").to_arrow_table()
    calls = []
    for predictor, batches in seen.values():
        x = pd.concat(batches) if isinstance(batches[0], pd.DataFrame) else np.vstack(batches)
        if isinstance(predictor, BoosterAverage):
            calls += [partial(booster.predict, x) for booster in predictor.boosters]
        else:
            calls.append(partial(predictor.estimator.predict_proba, x))
    return calls


def compare(
    con, model: str, copies: int, file: str, ready: list[partial]
) -> tuple[float, float, float]:
    """CPU seconds through SQL and in the library, and the most extra GB."""
    scored = call("AI_PREDICT", model, "pool", f"FROM read_parquet({[file] * copies})")
    started = time.process_time()
    _, extra = measure(con, f"SELECT avg(map_values(predicted_label_probs)[1]) FROM {scored}")
    ours = time.process_time() - started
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
                clear_caches()
                ready = fit_and_watch(con, model)
                for rows in (10**6 * millions for millions in args.millions):
                    ours, alone, extra = compare(con, model, rows // POOL_ROWS, file.name, ready)
                    print_row(table, model, rows, ours, alone, ours / alone, extra)


if __name__ == "__main__":
    main()
