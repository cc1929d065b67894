"""Ridge or logistic regression, with its penalty chosen on held-out rows."""

from __future__ import annotations

import warnings
from functools import partial

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.models.base import WHOLE_POOL, Predictor
from tabfm_sql.models.classical.trained import TrainedModel
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.estimator import EstimatorPredictor
from tabfm_sql.models.matrices import Dense

PENALTIES = (2000, 400, 80, 16, 3, 0.6, 0.1)
TUNING_ROWS = 10_000


def try_linear(cv: CrossValidation, most: int) -> Candidate:
    """Lowers the penalty for as long as that helps. It learns from up to ``most`` rows."""
    fits = (partial(_fit, penalty) for penalty in PENALTIES)
    return cv.candidate(*cv.best_of(fits, TUNING_ROWS), most)


def _fit(penalty: float, data: TrainingSet) -> Predictor:
    from sklearn.linear_model import LogisticRegression, Ridge  # slow to import

    line = Ridge(penalty)
    if data.target.is_classification:
        line = LogisticRegression(alpha=penalty, solver="newton-cg")
    with warnings.catch_warnings(action="ignore"):  # of few rows to a class, or a slow last step
        return EstimatorPredictor(line, Dense(data.inputs, ranks=True), data)


def _train(data: TrainingSet, seed: int) -> Predictor:
    return try_linear(CrossValidation(data, seed), WHOLE_POOL).refit()


LINEAR = TrainedModel("linear", _train, "BSD-3-Clause")
