"""Log loss or RMSE on the 24 real tables, through SQL with default options, beside baselines."""

from __future__ import annotations

import argparse
import csv
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import connect, print_header, print_row
from benchmarks.tables import CHECKS, SOURCES, SUITE, error, is_regression, load, split
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import predict, store


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]


def random_forest(x: pd.DataFrame, regression: bool, seed: int):
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        make_column_transformer((one_hot, _text_columns(x)), remainder="passthrough"),
        (RandomForestRegressor if regression else RandomForestClassifier)(random_state=seed),
    )


def catboost(x: pd.DataFrame, regression: bool, seed: int):
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if regression else CatBoostClassifier
    return kind(
        cat_features=_text_columns(x),
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
        thread_count=int(os.environ.get("OMP_NUM_THREADS", -1)),
    )


BASELINES = {"random_forest": random_forest, "catboost": catboost}


def baseline(name: str, context: pd.DataFrame, query: pd.DataFrame, seed: int) -> np.ndarray:
    filled = dict.fromkeys(_text_columns(context), "")
    x, new = (side.fillna(filled).drop(columns="label") for side in (context, query))
    model = BASELINES[name](x, is_regression(context), seed).fit(x, context["label"].to_numpy())
    if is_regression(context):
        return model.predict(new)
    # CatBoost sorts classes that look like numbers as numbers.
    return model.predict_proba(new)[:, np.argsort(model.classes_.astype(str))]


def remembered(kept: Path | None, key: list[str], run: Callable[[], tuple[float, float]]):
    """The error and the seconds under this key in the file, or else from a run, which is added."""
    lines = kept.read_text().splitlines() if kept and kept.exists() else []
    for *known, found, seconds in csv.reader(lines):
        if known == key:
            return float(found), float(seconds)
    result = run()
    if kept:
        with kept.open("a", newline="") as file:
            csv.writer(file).writerow([*key, *result])
    return result


def measure(con, model: str, name: str, rows: str, seed: int, is_baseline: bool, kept: Path | None):
    """The error, and the seconds of CPU time, which other work on the machine disturbs less."""

    def run() -> tuple[float, float]:
        table = load(name)
        context, query = split(table, len(table) if rows == "all" else int(rows), seed)
        store(con, context=context, query=query)
        clear_caches()
        started = time.process_time()
        found = baseline(model, context, query, seed) if is_baseline else predict(con, model=model)
        return error(found, context, query), time.process_time() - started

    key = [f"{model} (direct)" if is_baseline else model, name, rows, str(seed)]
    return remembered(kept, key, run)


def add_shared_arguments(parser: argparse.ArgumentParser, seeds: list[int]) -> None:
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    parser.add_argument("--keep", type=Path, help="a CSV file of results, which are not run again")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tabfm-mini")
    parser.add_argument("--against", nargs="+", choices=BASELINES, default=["random_forest"])
    parser.add_argument("--rows", nargs="+", default=["100", "1000"], help="numbers, or all")
    parser.add_argument("--tables", nargs="+", choices=SOURCES, default=SUITE)
    parser.add_argument(
        "--checks",
        action="store_const",
        const=CHECKS,
        dest="tables",
        help="the tables that had no part in any choice",
    )
    add_shared_arguments(parser, seeds=[0, 1])
    args = parser.parse_args()
    con, models = connect(), [args.model, *args.against]
    for rows in args.rows:
        print_header(f"Context rows: {rows}", *models)
        errors, seconds = [], np.zeros(len(models))
        for name in args.tables:
            runs = [
                [
                    measure(con, m, name, rows, seed, at > 0, args.keep)
                    for at, m in enumerate(models)
                ]
                for seed in args.seeds
            ]
            errors.append(np.mean(runs, axis=0)[:, 0])
            seconds += np.sum(runs, axis=0)[:, 1]
            print_row(name, *errors[-1])
        ratios = np.array(errors)[:, :1] / np.array(errors)[:, 1:]
        print_row(f"Tables that {args.model} wins", "", *(ratios < 1).sum(0))
        print_row("Error ratio, geometric mean", "", *np.exp(np.log(ratios).mean(0)))
        print_row("Error ratio, median", "", *np.median(ratios, 0))
        print_row("Error ratio, worst table", "", *ratios.max(0))
        print_row("CPU seconds", *seconds)


if __name__ == "__main__":
    main()
