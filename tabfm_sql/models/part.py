"""A model fitted on some of a context's rows, which may lack classes and have constant columns."""

from __future__ import annotations

import numpy as np

from tabfm_sql.arrays import Floats, Ints
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Fit, Predictor


def class_shares(whole: Target, rows: Ints, weight: Floats) -> Floats:
    """Among ``rows``. A class that they lack is worth half a row, shared by size."""
    held = np.bincount(whole.values[rows], weight[rows], whole.classes)
    overall = np.bincount(whole.values, weight) / weight.sum()
    return np.where(held > 0, held / held.sum(), overall / (2 * len(rows)))


class Part:
    """Answers in terms of the whole's classes, as if they came in the given ``shares``."""

    def __init__(
        self, fit: Fit, inputs: Inputs, whole: Target, rows: Ints, shares: Floats | None
    ) -> None:
        self._classes: Ints = np.zeros(1, np.int64)
        self._correction: Floats | None = None
        target = Target(whole.values[rows], 0)
        if shares is not None:
            self._classes = np.unique(target.values)
            target = Target(np.searchsorted(self._classes, target.values), len(self._classes))
            self._correction = shares[self._classes] / target.mean()
            self._absent = np.where(np.isin(np.arange(whole.classes), self._classes), 0, shares)

        inputs = inputs.take(rows, self._classes)
        self._columns, self._mean = inputs.varying(), target.mean()
        self.predictor: Predictor | None = None
        if not target.is_constant and (len(self._columns) or inputs.has_evidence):
            self.predictor = fit(inputs.only(self._columns), target)

    @property
    def nbytes(self) -> int:
        return self.predictor.nbytes if self.predictor else self._mean.nbytes

    def predict(self, inputs: Inputs) -> Floats:
        if self.predictor is None:
            predicted = np.tile(self._mean, (len(inputs.x), 1))
        else:
            predicted = self.predictor.predict(inputs.take(None, self._classes).only(self._columns))
        if self._correction is None:
            return predicted
        probs = np.tile(self._absent, (len(predicted), 1))
        corrected = predicted * self._correction
        probs[:, self._classes] = corrected / corrected.sum(1, keepdims=True)
        return np.asarray(probs / probs.sum(1, keepdims=True))
