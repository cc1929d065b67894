"""Predictions for labelled rows that were not in the context."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats, Ints
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.evaluation.folds import at_most, stratified
from tabfm_sql.features.labels import Target
from tabfm_sql.prediction.problem import Problem

FOLDS = 5
ENOUGH_ROWS = 2000  # more held-out rows would barely move a calibration or a quantile


@dataclass(frozen=True)
class HeldOut:
    rows: Ints
    predicted: Floats  # [rows, classes] or [rows, 1]
    truth: Target
    weight: Floats


def in_classes(predicted: Floats, own: list[str], wanted: list[str]) -> Floats:
    """Probabilities over ``own`` classes, as columns of ``wanted``. Amounts pass unchanged."""
    if own == wanted:
        return predicted
    place = {name: column for column, name in enumerate(wanted)}
    spread = np.zeros((len(predicted), len(wanted)))
    spread[:, [place[name] for name in own]] = predicted
    return spread


def out_of_fold(problem: Problem, coverage: float | None) -> HeldOut:
    """For rows of the problem's own support, with everything fitted again without them."""
    support, labels = replace(problem.support, pool=problem.support.pool.settled()), problem.labels
    enough = max(ENOUGH_ROWS, 20 / (1 - (coverage or 0)))
    rows, parts = [], []
    for learn, test in stratified(support.pool, FOLDS):
        activity.stage("predicting held-out context rows")
        rest = support.take(learn)
        test = at_most(int(5 * enough), test, problem.options.seed)
        try:
            fold = Problem(problem.model, rest)
        except NothingToLearnError:
            predicted = np.tile(rest.pool.labels.target.mean(), (len(test), 1))
        else:
            predicted = fold.predict(support.pool.frame.take(test))
            fold.forget()
        parts.append(in_classes(predicted, rest.pool.labels.classes, labels.classes))
        rows.append(test)
        if sum(map(len, rows)) >= enough:
            break
    if not rows:  # a context of one row
        rows, parts = [np.zeros(1, np.int64)], [labels.target.mean()[None]]
    held = np.concatenate(rows)
    truth = Target(labels.target.values[held], labels.target.classes)
    return HeldOut(held, np.vstack(parts), truth, support.pool.rows.weight[held])
