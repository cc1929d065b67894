"""How the members' outputs become one prediction: their mean, or the preset's weighted mean."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, softmax
from tabfm_sql.data.calibration import Calibration, CalibrationFamily
from tabfm_sql.data.splits import FOLDS, out_of_fold
from tabfm_sql.data.target import CLASSIFICATION, Target
from tabfm_sql.runtime.progress import set_stage

TEMPERATURE = 0.9
FITTED_SHARE = 0.75  # of the weights; the rest is spread evenly
ENOUGH_ROWS = 2000  # if one fold has this many, the others are not predicted
# The preset's calibration: its pull towards no change, and how far it may go.
PENALTY, MAX_SHARPENING, MAX_OFFSET = 0.01, 0.2, 1.0


class MeanPooling:
    def __init__(self, target: Target) -> None:
        self._task, self._scaler = target.task, target.scaler

    def __call__(self, outputs: Floats) -> Floats:
        """[members, rows, outputs] to [rows, classes] probabilities, or [rows, 1] means."""
        mean = outputs.mean(0)
        if self._task == CLASSIFICATION:
            return softmax(mean / TEMPERATURE)
        return self._scaler.inverse(mean)


class WeightedPooling(MeanPooling):
    """Weights by non-negative least squares on held-out context rows, then a calibration."""

    def __init__(
        self, target: Target, fit_and_predict: Callable[[Ints, Ints], Floats], seed: int
    ) -> None:
        super().__init__(target)
        set_stage("predicting held-out context rows")
        splits = _googles_folds(len(target), seed)
        outputs = out_of_fold(splits, fit_and_predict)
        tested = np.concatenate([test for _, test in splits])
        truth = target.matrix()[tested]
        if not np.isfinite(outputs).all():  # damaged weights, which the caller reports
            self._weights, self._calibration = np.full(len(outputs), np.nan), Calibration()
        elif target.is_classification:
            probs = softmax(outputs / TEMPERATURE)
            self._weights = _weights(probs, truth)
            pooled = np.tensordot(self._weights, probs, 1)
            self._calibration = _calibration(pooled, target.take(tested))
        else:
            # Google fits the labels themselves, whose distance from zero bears on the weights.
            level = self._scaler.centre / self._scaler.spread
            self._weights = _weights(outputs + level, truth + level)

    def __call__(self, outputs: Floats) -> Floats:
        if self._task == CLASSIFICATION:
            return self._calibration(np.tensordot(self._weights, softmax(outputs / TEMPERATURE), 1))
        return self._scaler.inverse(np.tensordot(self._weights, outputs, 1))


def _googles_folds(rows: int, seed: int) -> list[tuple[Ints, Ints]]:
    """They are not stratified."""
    from sklearn.model_selection import KFold  # slow to import

    folds = KFold(min(FOLDS, rows), shuffle=True, random_state=seed % 2**32)
    splits = list(folds.split(range(rows)))
    return splits[:1] if len(splits[0][1]) >= ENOUGH_ROWS else splits


def _weights(outputs: Floats, truth: Floats) -> Floats:
    from scipy.optimize import nnls  # slow to import

    members = len(outputs)
    fitted = nnls(outputs.reshape(members, -1).T, truth.ravel(), maxiter=100 * members)[0]
    even = np.full(members, 1 / members)
    shares = fitted / fitted.sum() if fitted.any() else even
    return np.asarray(FITTED_SHARE * shares + (1 - FITTED_SHARE) * even)


def _calibration(probs: Floats, truth: Target) -> Calibration:
    """A sharpness and an offset for each class; of two classes, one of each (Platt's method)."""
    sharpens = shifts = np.eye(truth.outputs)
    if truth.outputs == 2:
        sharpens, shifts = np.array([[1.0, 1.0]]), np.array([[0.0, 1.0]])
    limits = np.repeat([MAX_SHARPENING, MAX_OFFSET], len(shifts))
    family = CalibrationFamily(sharpens, shifts, 2 * PENALTY, limits)
    return family.fit(probs, truth, np.full(len(truth), 1 / len(truth)))
