"""Whether one column gives the label away."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION, Target

MIN_ROWS_TO_JUDGE = 20
# The share of the label's variation that a column must explain alone.
LEAK_SCORE = {CLASSIFICATION: 0.92, REGRESSION: 0.98}


def is_leak(column: Inputs, target: Target) -> bool | None:
    """For the inputs that one column gives. None where the rows are too few to tell."""
    if len(target) < MIN_ROWS_TO_JUDGE or target.is_constant:
        return None
    orders = [column.x[:, 0]]
    orders += [e.argmax(1) if target.is_classification else e[:, 0] for e in column.encodings]
    score = np.max([_explained(order, target) for order in orders])
    return None if np.isnan(score) else bool(score >= LEAK_SCORE[target.task])


def _explained(values: Floats, target: Target) -> float:
    """How much closer the labels of neighbours in ``values`` are than those of any two rows."""
    ties = np.random.default_rng(0).random(len(values))
    order = np.lexsort((ties, values))
    if not target.is_classification:
        return float(1 - np.mean(np.diff(target.matrix()[order, 0]) ** 2) / 2)
    # Even a perfect column changes class once at each border between two classes.
    borders = min(target.outputs - 1, len(values) // 10)
    changes = np.count_nonzero(np.diff(target.values[order])) - borders
    by_chance = len(values) - np.sum(np.bincount(target.values) ** 2) / len(values) - borders
    return float(1 - changes / by_chance) if by_chance >= 6 else np.nan
