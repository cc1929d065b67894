"""Log loss or RMSE on the 24 real tables, through SQL with default options, beside baselines."""

from __future__ import annotations

import argparse

import numpy as np
import pandas as pd

from benchmarks.harness import connect, predict, print_header, print_row, store, timed
from benchmarks.tables import SUITE, error, is_regression, load, split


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
        cat_features=_text_columns(x), random_seed=seed, verbose=False, allow_writing_files=False
    )


BASELINES = {"random_forest": random_forest, "catboost": catboost}


def baseline(name: str, context: pd.DataFrame, query: pd.DataFrame, seed: int) -> np.ndarray:
    filled = dict.fromkeys(_text_columns(context), "")
    x, new = (side.fillna(filled).drop(columns="label") for side in (context, query))
    model = BASELINES[name](x, is_regression(context), seed).fit(x, context["label"].to_numpy())
    return model.predict(new) if is_regression(context) else model.predict_proba(new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tabfm-mini")
    parser.add_argument("--against", nargs="+", choices=BASELINES, default=["random_forest"])
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--tables", nargs="+", choices=SUITE, default=SUITE)
    args = parser.parse_args()
    con = connect()
    for rows in args.rows:
        print_header(f"{rows:,} context rows", args.model, *args.against)
        errors, seconds = [], np.zeros(1 + len(args.against))
        for name in args.tables:
            of_seeds = []
            for seed in args.seeds:
                context, query = split(load(name), rows, seed)
                store(con, context=context, query=query)
                runs = [timed(predict, con, model=args.model)]
                runs += [timed(baseline, other, context, query, seed) for other in args.against]
                of_seeds.append([error(predicted, context, query) for predicted, _ in runs])
                seconds += [taken for _, taken in runs]
            errors.append(np.mean(of_seeds, axis=0))
            print_row(name, *errors[-1])
        ratios = np.array(errors)[:, :1] / np.array(errors)[:, 1:]
        print_row(f"Tables that {args.model} wins", "", *(ratios < 1).sum(0))
        print_row("Error ratio, geometric mean", "", *np.exp(np.log(ratios).mean(0)))
        print_row("Error ratio, worst table", "", *ratios.max(0))
        print_row("Seconds", *seconds)


if __name__ == "__main__":
    main()
