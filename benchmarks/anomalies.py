"""AI_ANOMALIES against an isolation forest on planted faults, and what it flags on clean tables.

python -m benchmarks.anomalies [--model auto] [--rows 900] [--columns 10] [--check]
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from benchmarks.imputation import is_number

FAULTY = 0.03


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
