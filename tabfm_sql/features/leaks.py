"""Whether one column gives the label away."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import ColumnKey
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION, Target
from tabfm_sql.features.plan import ColumnPlan

MIN_ROWS, MAX_ROWS = 20, 5000  # that are judged
# The share of the label's variation that a column must explain alone.
LEAK_SCORE = {CLASSIFICATION: 0.92, REGRESSION: 0.98}


def find_leaks(plan: ColumnPlan, data: TrainingSet) -> dict[ColumnKey, bool]:
    """For each of the plan's columns, unless the rows are too few to tell.

    One row of each group is judged, since an entity's own columns give away its other rows' label.
    """
    rows = subsample(data.splitter.distinct_groups(len(data))[0], MAX_ROWS, 0)
    rows = np.random.default_rng(0).permutation(rows)  # or equal values would be sorted by label
    inputs, target = data.inputs.take(rows), data.target.take(rows)
    if len(rows) < MIN_ROWS or target.is_constant:
        return {}
    firsts = {at: key for at, (key, place) in enumerate(plan.layout()) if place == 0}
    estimates = (e.argmax(1) if target.is_classification else e[:, 0] for e in inputs.encodings)
    scores = explained_alone(np.vstack([inputs.x.T[list(firsts)], *estimates]), target)
    found: dict[ColumnKey, bool] = {}
    for key, score in zip([*firsts.values(), *plan.encoding_keys()], scores, strict=True):
        if not np.isnan(score):
            found[key] = found.get(key, False) or bool(score >= LEAK_SCORE[target.task])
    return found


def leak_warning(columns: list[str]) -> str:
    names = columns[0] if len(columns) == 1 else f"Each of {', '.join(columns[:5])}"
    return (
        f"{names} predicts the label almost perfectly by itself. If it is not "
        "known at the time of a prediction, it is a leak: exclude it."
    )


def explained_alone(columns: Floats, target: Target) -> Floats:
    """How much closer the labels of neighbours in each column are than those of any two rows."""
    steps = np.diff(target.scaled()[np.argsort(columns, axis=1, kind="stable")])
    if not target.is_classification:
        return np.asarray(1 - np.mean(steps**2, axis=1) / 2)
    # Even a perfect column changes class once at each border between two classes.
    rows = len(target)
    borders = min(target.outputs - 1, rows // 10)
    by_chance = rows - np.sum(np.bincount(target.values) ** 2) / rows - borders
    changes = np.count_nonzero(steps, axis=1) - borders
    return np.asarray(1 - changes / (by_chance if by_chance >= 6 else np.nan))
