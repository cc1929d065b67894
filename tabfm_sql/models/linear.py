"""Ridge or logistic regression, with its penalty chosen on held-out rows."""

from __future__ import annotations

import warnings
from functools import partial

from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.matrices import Dense
from tabfm_sql.models.trained import WHOLE_POOL, Fitted, TrainedModel
from tabfm_sql.models.trials import Trials, Tried

PENALTIES = (2000, 400, 80, 16, 3, 0.6, 0.1)
TUNING_ROWS = 10_000


def try_linear(inputs: Inputs, trials: Trials, most: int) -> Tried:
    """Eases the penalty for as long as that helps."""
    fits = (partial(_fit, penalty) for penalty in PENALTIES)
    best = next(fits)
    held_out = trials.held_out(best, inputs, TUNING_ROWS)
    for fit in fits:
        eased = trials.held_out(fit, inputs, TUNING_ROWS)
        if trials.error(eased) > trials.error(held_out):
            break
        best, held_out = fit, eased
    return Tried(held_out, partial(trials.fit, best, inputs, most), min(most, trials.size))


def _fit(penalty: float, inputs: Inputs, target: Target) -> Fitted:
    from sklearn.linear_model import LogisticRegression, Ridge  # slow to import

    line = (
        LogisticRegression(C=1 / penalty, solver="newton-cg") if target.classes else Ridge(penalty)
    )
    with warnings.catch_warnings(action="ignore"):  # of few rows to a class, or a slow last step
        return Fitted(line, Dense(inputs, ranks=True), inputs, target)


def _train(inputs: Inputs, target: Target, seed: int) -> Predictor:
    return try_linear(inputs, Trials(inputs, target, seed), WHOLE_POOL).finish()


LINEAR = TrainedModel("linear", _train, "BSD-3-Clause")
