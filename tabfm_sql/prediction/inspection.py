"""How each column of a context is read, and whether it gives the label away."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabfm_sql.arrays import Floats
from tabfm_sql.errors import DataError
from tabfm_sql.features.frame import Column
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import ColumnPlan, role_of
from tabfm_sql.features.roles import LEFT_OUT
from tabfm_sql.support.pool import Pool

MIN_ROWS_TO_JUDGE = 20
# The share of the label's variation that a column must explain alone.
LEAK_SCORE = {"classification": 0.92, "regression": 0.98}


class Reading(NamedTuple):
    role: str
    detail: str
    possible_leak: bool | None = None


def inspect_column(column: Column, context: Pool) -> Reading:
    try:
        role = role_of(column, context.options)
    except DataError as error:
        return Reading("refused", str(error))
    if role.name == LEFT_OUT:
        return Reading(role.name, role.detail)
    target = context.labels.target
    if context.frame.rows < MIN_ROWS_TO_JUDGE or target.is_constant:
        return Reading(role.name, role.detail)
    inputs = ColumnPlan([column], context.options).fit(context.frame, target)
    orders = [inputs.x[:, 0]]
    orders += [part.argmax(1) if target.classes else part[:, 0] for part in inputs.evidence]
    score = np.max([_explained(order, target) for order in orders])
    leaks = None if np.isnan(score) else bool(score >= LEAK_SCORE[context.task])
    return Reading(role.name, role.detail, leaks)


def _explained(values: Floats, target: Target) -> float:
    """How much closer the labels of neighbours in ``values`` are than those of any two rows."""
    ties = np.random.default_rng(0).random(len(values))
    order = np.lexsort((ties, values))
    if not target.classes:
        return float(1 - np.mean(np.diff(target.matrix()[order, 0]) ** 2) / 2)
    # Even a perfect column changes class once at each border between two classes.
    borders = min(target.classes - 1, len(values) // 10)
    changes = np.count_nonzero(np.diff(target.values[order])) - borders
    by_chance = len(values) - np.sum(np.bincount(target.values) ** 2) / len(values) - borders
    return float(1 - changes / by_chance) if by_chance >= 6 else np.nan
