"""How much the error on held-out rows grows when one feature is shuffled."""

from __future__ import annotations

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats
from tabfm_sql.evaluation.explanation import feature_names
from tabfm_sql.evaluation.folds import at_most, splits
from tabfm_sql.evaluation.held_out import in_classes
from tabfm_sql.evaluation.metrics import error_of
from tabfm_sql.features.labels import Target
from tabfm_sql.models.base import Model
from tabfm_sql.prediction.problem import Problem
from tabfm_sql.support.pool import Pool
from tabfm_sql.support.selection import choose_support

TEST_ROWS = 300
SHUFFLES = 4


def importances(model: Model, pool: Pool) -> list[tuple[str, float, float]]:
    """Each feature with the mean and deviation of the growth in log loss or RMSE, largest first."""
    pool = pool.settled()
    learn, test = splits(pool, 3)[-1]
    rng = np.random.default_rng(pool.options.seed)
    test = at_most(TEST_ROWS, test, rng)
    if not pool.options.time_col:
        learn = np.setdiff1d(np.arange(len(pool)), test)
    problem = Problem(model, choose_support(pool.take(learn), model, pool.options.seed))
    names = feature_names(problem, "AI_IMPORTANCE")
    if problem.plan is None:
        return []
    target, weight = pool.labels.target, pool.rows.weight[test]
    truth = Target(target.values[test], target.classes)
    _, unit = target.units

    def error(predicted: Floats) -> float:
        predicted = in_classes(predicted, problem.labels.classes, pool.labels.classes)
        return error_of(predicted, truth, weight) / unit

    inputs = problem.plan(pool.frame.take(test))
    base = error(problem.predict_inputs(inputs))
    rows = np.tile(np.arange(len(test)), SHUFFLES)
    kept = inputs.take(rows)
    shuffled = inputs.take(rng.permuted(rows.reshape(SHUFFLES, -1), axis=1).ravel())
    found = []
    for feature, name in enumerate(names):
        activity.pulse()
        mixed = problem.plan.mix(kept, shuffled, (np.arange(len(names)) != feature)[None])
        growth = [error(part) - base for part in np.split(problem.predict_inputs(mixed), SHUFFLES)]
        found.append((name, unit * float(np.mean(growth)), unit * float(np.std(growth, ddof=1))))
    return sorted(found, key=lambda row: -row[1])
