"""Logistic regression on very many classes at once, with a short search in single precision."""

from __future__ import annotations

import warnings

import numpy as np

from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.estimator import EstimatorPredictor
from tabfm_sql.models.matrices import Dense

PENALTY, STEPS = 4.0, 25
MAX_PRODUCTS = 10**8  # rows times columns times classes, which bounds the rows that it learns from
MIN_ROWS_PER_CLASS = 5


def try_logistic(cv: CrossValidation) -> dict[str, Candidate]:
    """Nothing, where the classes are so many that it could read only a few rows of each."""
    classes = cv.data.target.outputs
    most = MAX_PRODUCTS // (cv.data.inputs.width * classes)
    if most < min(len(cv.data), MIN_ROWS_PER_CLASS * classes):
        return {}
    return {"linear": cv.candidate(cv.predict(_fit, most), _fit, most)}


class DenseSingles(Dense):
    def __call__(self, inputs: Inputs) -> np.ndarray:
        return super().__call__(inputs).astype(np.float32)


def _fit(data: TrainingSet) -> Predictor:
    from sklearn.linear_model import LogisticRegression  # slow to import

    line = LogisticRegression(alpha=PENALTY, max_iter=STEPS)
    with warnings.catch_warnings(action="ignore"):  # that it stopped short of the optimum
        return EstimatorPredictor(line, DenseSingles(data.inputs), data)
