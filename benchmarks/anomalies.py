"""AI_ANOMALIES against an isolation forest on planted faults, and what it flags on clean tables.

python -m benchmarks.anomalies [--model auto] [--rows 900] [--columns 10] [--check]
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from benchmarks.harness import connect, print_header, print_row
from benchmarks.imputation import is_number, model_and_tables
from testkit.messy import order_lines, spoilt

FAULTY = 0.03
# An amount is tripled, a category is changed, or two cells are taken from other rows.
FAULTS = ["tripled", "category", "swapped"]


def plant(table: pd.DataFrame, fault: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The table with 3% of its rows spoilt, and which rows those are."""
    rng, table = np.random.default_rng(2), table.copy()
    categories = [name for name in table if not is_number(table[name])]
    amounts = [c for c in table if c not in categories and table[c].nunique() > 20]
    usable = {"tripled": amounts, "category": categories}.get(fault, list(table))
    is_faulty = np.zeros(len(table), bool)
    for row in rng.permutation(len(table))[: round(FAULTY * len(table))] if usable else ():
        for name in rng.choice(usable, 2 if fault == "swapped" else 1, replace=False):
            old = table.at[row, name]
            others = table[name][table[name] != old]
            table.at[row, name] = 3 * old if fault == "tripled" else rng.choice(others)
            is_faulty[row] |= table.at[row, name] != old
    return table, is_faulty


def isolation_forest(table: pd.DataFrame) -> np.ndarray:
    from sklearn.ensemble import IsolationForest

    x = pd.get_dummies(table, dtype=float)
    return -IsolationForest(random_state=0).fit(x).score_samples(x)


def main() -> None:
    from sklearn.metrics import average_precision_score

    (model, truths), con = model_and_tables(__doc__), connect()

    def judge(table: pd.DataFrame) -> pd.DataFrame:
        con.register("t", table)
        return con.execute("FROM AI_ANOMALIES(?, 't')", [model]).df()

    def precisions(table: pd.DataFrame, is_faulty: np.ndarray) -> list[float]:
        if not is_faulty.any():
            return [np.nan, np.nan]
        scores = judge(table)["anomaly_score"], isolation_forest(table)
        return [average_precision_score(is_faulty, each) for each in scores]

    print_header("Table", "Flagged when clean", *(n for f in FAULTS for n in (f, "Forest's")))
    results = []
    for name, truth in truths.items():
        found = [each for fault in FAULTS for each in precisions(*plant(truth, fault))]
        results.append([judge(truth)["is_anomaly"].mean(), *found])
        print_row(name, *results[-1])
    print_row("Mean", *np.nanmean(results, axis=0))

    print_header("Table", "Average precision", "Forest's")
    lines = con.sql(f"SELECT * EXCLUDE (ordered_on) FROM ({spoilt(f'({order_lines(2000)})')})").df()
    is_faulty = lines.pop("id") % 50 == 17
    print_row("Generated order lines", *precisions(lines, is_faulty))


if __name__ == "__main__":
    main()
