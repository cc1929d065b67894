"""Each model's error, as a share of CatBoost's, and CPU seconds, at several sizes of context."""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks.accuracy import add_shared_arguments, measure
from benchmarks.harness import connect, print_header, print_row
from benchmarks.tables import SOURCES, SUITE
from testkit.calls import predict

REFERENCE = "catboost"
MODELS = [
    *("auto", "tabfm-mini", "catboost", "lightgbm", "xgboost", "linear"),
    *("mlp", "tabnet", "saint", "ft-transformer"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rows", nargs="+", default=["100", "1000", "all"])
    parser.add_argument("--tables", nargs="+", choices=SOURCES, default=SUITE[::2])
    add_shared_arguments(parser, seeds=[0])
    args = parser.parse_args()
    con, models = connect(), list(dict.fromkeys([*args.models, REFERENCE]))
    for model in models:  # so that no table's time includes an import
        tiny = "SELECT range AS x, range < 5 AS label FROM range(10)"
        predict(con, tiny, tiny, model, n_ensembles=1)

    def mean_result(model: str, name: str, rows: str) -> np.ndarray:
        runs = [measure(con, model, name, rows, seed, False, args.keep) for seed in args.seeds]
        return np.mean(runs, axis=0)

    summary = []
    for rows in args.rows:
        print_header(f"Error at {rows} rows", *models)
        results = []
        for name in args.tables:
            results.append(np.array([mean_result(model, name, rows) for model in models]))
            print_row(name, *results[-1][:, 0])
        errors, seconds = np.moveaxis(results, 2, 0)
        ratios = errors / errors[:, [models.index(REFERENCE)]]
        print_row("Most CPU seconds", *seconds.max(0))
        summary += [np.exp(np.log(ratios).mean(0)), seconds.mean(0)]

    print_header(
        "Model", *(f"{kind}, {rows} rows" for rows in args.rows for kind in ("Error", "s"))
    )
    for model, cells in zip(models, np.transpose(summary), strict=True):
        print_row(f"`'{model}'`", *(f"{cell:.{2 - at % 2}f}" for at, cell in enumerate(cells)))


if __name__ == "__main__":
    main()
