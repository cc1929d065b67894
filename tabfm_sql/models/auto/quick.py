"""What `auto` stands for where every column of a table needs a model: a much cheaper blend."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabfm_sql.data.arrays import Floats, Standardiser
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction
from tabfm_sql.models.auto.blend import Blend
from tabfm_sql.models.auto.gaps import GaussianFill
from tabfm_sql.models.auto.gaussian_process import GaussianProcess
from tabfm_sql.models.base import WHOLE_POOL, Average, Model, Predictor
from tabfm_sql.models.classical.linear import try_linear
from tabfm_sql.models.classical.trained import CLASSES_AT_ONCE
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.estimator import EstimatorPredictor, small_seed
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.models.matrices import Dense, Native
from tabfm_sql.models.subset import SubsetPredictor
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled

SMALL_ROWS = 2048  # with more, the table may be long, and a row must take only microseconds
TUNING = (250, 10)  # the rows and steps of the Gaussian process's search
TREES, MAX_LEAVES = 16, 2000  # of each of two forests
PENALTIES = np.logspace(-5, 4, 10)


@dataclass(frozen=True)
class QuickAuto(Model):
    name: str = "auto"
    license: str = "Apache-2.0"
    max_context: int = WHOLE_POOL

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        return fit_any_classes(partial(_blend, small_seed(options)), CLASSES_AT_ONCE, data)


def _blend(seed: int, data: TrainingSet) -> Predictor:
    fill = GaussianFill(data.inputs)
    cv, filled = (
        CrossValidation(each, seed).first_fold()
        for each in (data, replace(data, inputs=fill(data.inputs)))
    )
    smooth = {}
    if data.target.is_classification:
        smooth["linear"] = try_linear(filled, WHOLE_POOL)
    else:
        smooth["linear"] = filled.candidate(filled.predict(_ridge, WHOLE_POOL), _ridge, WHOLE_POOL)
    if len(data) <= SMALL_ROWS:
        process = GaussianProcess(filled, reads_encodings=True, tuning=TUNING)
        smooth["gaussian process"] = Candidate(process.held_out, lambda: process, len(data), 2)
    candidates = {
        name: each._replace(refit=partial(_WithoutGaps, fill, each.refit))
        for name, each in smooth.items()
    }
    candidates["extra trees"] = _try_forest(cv)
    return Blend(candidates, cv, ["extra trees"] * (len(data) > SMALL_ROWS))


class _WithoutGaps(Predictor):
    def __init__(self, fill: GaussianFill, fit: Callable[[], Predictor]) -> None:
        self._fill, self._predictor = fill, fit()

    def predict(self, inputs: Inputs) -> Prediction:
        return self._predictor.predict(self._fill(inputs))


def _ridge(data: TrainingSet) -> Predictor:
    """It also reads each number unbent, so that a sum or a difference of columns is exact."""
    from sklearn.linear_model import RidgeCV  # slow to import

    dense, is_number = Dense(data.inputs), ~data.inputs.is_category
    standardise = Standardiser(data.inputs.x[:, is_number])

    def read(inputs: Inputs) -> Floats:
        return np.hstack([dense(inputs), standardise(inputs.x[:, is_number], limit=30)])

    return EstimatorPredictor(RidgeCV(PENALTIES), read, data)


def _try_forest(cv: CrossValidation) -> Candidate:
    """The trees that were tested are kept, beside as many on all rows if the rows are few."""
    (train, test), data = cv.scored[0], cv.data
    tested = SubsetPredictor(partial(Forest, cv.seed), data, train)

    def refit() -> Predictor:
        return tested if len(data) > SMALL_ROWS else Average([tested, Forest(cv.seed + 1, data)])

    return Candidate(tested.predict(data.inputs.take(test)).values, refit, len(data), 2)


class Forest(Predictor):
    """Extra trees. Each is asked directly, since scikit-learn's loop is slower than they are."""

    def __init__(self, seed: int, data: TrainingSet) -> None:
        from sklearn.ensemble import ExtraTreesRegressor  # slow to import

        check_cancelled()
        self._read, target = Native(data.inputs), data.target
        self._task, self._scaler = target.task, target.scaler
        forest = ExtraTreesRegressor(
            TREES,
            min_samples_split=max(4, 2 * len(data) // MAX_LEAVES),
            max_features=0.7,
            random_state=seed,
        )
        forest.fit(self._read(data.inputs), np.squeeze(target.matrix()))
        self._trees = [each.tree_ for each in forest.estimators_]
        # Half a tree votes for the classes' shares, so that no class is impossible.
        self._prior = target.mean() / 2 if target.is_classification else None

    def predict(self, inputs: Inputs) -> Prediction:
        x = np.ascontiguousarray(self._read(inputs))
        total = np.sum([tree.predict(x).reshape(len(x), -1) for tree in self._trees], axis=0)
        if self._prior is None:
            return Prediction(self._task, self._scaler.inverse(total / TREES))
        return Prediction(self._task, (total + self._prior) / (TREES + 0.5))
