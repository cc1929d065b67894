"""A model fitted on some of a context's rows, which may lack classes and have constant columns."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction, Target
from tabfm_sql.models.base import CandidateScore, Fit, Predictor


def class_shares(whole: Target, rows: Ints, weight: Floats) -> Floats:
    """Each class's share of ``rows``. The classes that they lack share half a row, by size."""
    held = np.bincount(whole.values[rows], weight[rows], whole.outputs)
    overall = np.bincount(whole.values, weight) / weight.sum()
    return np.where(held > 0, held / held.sum(), overall / (2 * len(rows)))


def _is_all(whole: TrainingSet, rows: Ints, classes: Ints | None) -> bool:
    has_every_class = classes is None or len(classes) == whole.target.outputs
    return has_every_class and np.array_equal(rows, np.arange(len(whole)))


class SubsetPredictor(Predictor):
    """Predicts all the classes of ``whole``, as if they came in the given ``shares``.

    By default those are their shares of ``rows``. With ``columns``, it reads only those.
    """

    def __init__(
        self,
        fit: Fit,
        whole: TrainingSet,
        rows: Ints,
        shares: Floats | None = None,
        columns: Ints | None = None,
    ) -> None:
        self._task = whole.target.task
        self._classes = None
        if whole.target.is_classification:
            self._classes = np.unique(whole.target.values[rows])
        data = whole if _is_all(whole, rows, self._classes) else whole.take(rows, self._classes)
        self._columns, self._mean = data.inputs.varying(), data.target.mean()
        if columns is not None:
            self._columns = np.intersect1d(self._columns, columns)
        if self._classes is not None:
            if shares is None:
                shares = class_shares(whole.target, rows, np.ones(len(whole)))
            self._correction = shares[self._classes] / self._mean
            self._absent = np.where(np.isin(np.arange(len(shares)), self._classes), 0, shares)
        self.predictor: Predictor | None = None
        if not data.target.is_constant and (len(self._columns) or data.inputs.has_encodings):
            self.predictor = fit(data.only(self._columns))

    def predict(self, inputs: Inputs) -> Prediction:
        if self.predictor is None:
            values = np.tile(self._mean, (len(inputs.x), 1))
        else:
            own = inputs.take(None, self._classes).only(self._columns)
            values = self.predictor.predict(own).values
        if self._classes is None:
            return Prediction(self._task, values)
        probs = np.tile(self._absent, (len(values), 1))
        corrected = values * self._correction
        probs[:, self._classes] = corrected / corrected.sum(1, keepdims=True)
        return Prediction(self._task, probs / probs.sum(1, keepdims=True))

    def scores(self) -> list[CandidateScore]:
        return self.predictor.scores() if self.predictor else []
