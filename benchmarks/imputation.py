"""AI_IMPUTE against scikit-learn's IterativeImputer on extra trees, with 12% of cells hidden.

python -m benchmarks.imputation [--model auto] [--rows 900] [--columns 10] [--check]
"""

from __future__ import annotations

import argparse
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.harness import connect, print_header, print_row

HIDDEN = 0.12
TREES, ROUNDS = 30, 4  # far below scikit-learn's 100 and 10, which makes the time harder to match
MAX_LEVELS = 12  # the rival fits a forest for each level


def complete_part(name: str, rows: int, columns: int) -> pd.DataFrame:
    """Random rows and columns of a table, without any gap."""
    table, rng = tables.load(name), np.random.default_rng(0)
    table = table.loc[:, table.isna().mean() < 0.1].dropna()
    table = table.iloc[rng.permutation(len(table))[:rows]].reset_index(drop=True)
    levels = table.nunique()
    usable = [
        c for c in table if levels[c] > 1 and (is_number(table[c]) or levels[c] <= MAX_LEVELS)
    ]
    table = table[[usable[at] for at in sorted(rng.permutation(len(usable))[:columns])]]
    return table.astype({c: float if is_number(table[c]) else "str" for c in table})


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def hide(table: pd.DataFrame, at_random: bool) -> pd.DataFrame:
    """Unless at random, a cell's chance rises with the rank of the next column's cell."""
    ranks = np.roll(table.rank(pct=True).to_numpy(), -1, axis=1)
    weight = np.ones(table.shape) if at_random else np.exp(3 * ranks)
    return table.mask(
        np.random.default_rng(1).random(table.shape) < HIDDEN * weight / weight.mean(0)
    )


def iterative_imputer(gappy: pd.DataFrame) -> pd.DataFrame:
    """Categories are one-hot, and whole numbers are rounded."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    parts = {
        name: cells.to_frame()
        if is_number(cells)
        else pd.get_dummies(cells, dtype=float, drop_first=cells.nunique() == 2).mask(cells.isna())
        for name, cells in gappy.items()
    }
    x = pd.concat(parts, axis=1)
    imputer = IterativeImputer(ExtraTreesRegressor(TREES, random_state=0), max_iter=ROUNDS)
    with warnings.catch_warnings(action="ignore"):
        x[:] = imputer.fit_transform(x.to_numpy())
    filled = {}
    for name, cells in gappy.items():
        found = x[name]
        if is_number(cells):
            filled[name] = found[name].round() if (cells.dropna() % 1 == 0).all() else found[name]
        else:
            rest = {level: 1 - found.sum(axis=1) for level in {*cells.dropna()} - {*found}}
            filled[name] = found.assign(**rest).idxmax(axis=1)
    return pd.DataFrame(filled)


def error(filled: pd.DataFrame, gappy: pd.DataFrame, truth: pd.DataFrame) -> float:
    """The mean over columns of the RMSE in standard deviations, or the share of wrong classes."""
    errors = []
    for name, cells in truth.items():
        found, wanted = filled[name][gappy[name].isna()], cells[gappy[name].isna()]
        if is_number(cells):
            errors.append(np.sqrt(np.mean((found - wanted).to_numpy() ** 2)) / cells.std())
        else:
            errors.append(np.mean(found != wanted))
    return float(np.mean(errors))


def cpu_timed(work, *arguments):
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def model_and_tables(description: str) -> tuple[str, dict[str, pd.DataFrame]]:
    """As the command line asks for them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--rows", type=int, default=900)
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--check", action="store_true", help="use the tables outside the suite")
    given = parser.parse_args()
    names = tables.CHECKS if given.check else tables.SUITE
    return given.model, {name: complete_part(name, given.rows, given.columns) for name in names}


def main() -> None:
    (model, truths), con = model_and_tables(__doc__), connect()

    def ours(gappy: pd.DataFrame) -> pd.DataFrame:
        con.register("gappy", gappy)
        return con.execute("FROM AI_IMPUTE(?, 'gappy')", [model]).df()

    print_header("Table", "Hidden", "Error", "Rival's", "CPU seconds", "Rival's")
    for at_random, how in ((True, "at random"), (False, "by a column")):
        results = []
        for name, truth in truths.items():
            gappy = hide(truth, at_random)
            runs = [cpu_timed(work, gappy) for work in (ours, iterative_imputer)]
            errors = [error(filled, gappy, truth) for filled, _ in runs]
            results.append([*errors, *(seconds for _, seconds in runs)])
            print_row(name, how, *results[-1])
        print_row("Mean", how, *np.mean(results, axis=0))


if __name__ == "__main__":
    main()
