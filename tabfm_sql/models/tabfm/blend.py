"""How the members' answers become one: their mean, or the preset's fitted blend."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats, Ints, softmax
from tabfm_sql.evaluation.calibration import Calibration
from tabfm_sql.evaluation.held_out import ENOUGH_ROWS, FOLDS
from tabfm_sql.features.labels import Target

TEMPERATURE = 0.9
FITTED_SHARE = 0.75  # of the weights; the rest is spread evenly
# The preset's calibration: its pull towards no change, and how far it may go.
PENALTY, MOST_SHARPENING, MOST_OFFSET = 0.01, 0.2, 1.0


class Mean:
    def __init__(self, target: Target) -> None:
        self._classes = target.classes
        self._centre, self._spread = target.units

    def __call__(self, answers: Floats) -> Floats:
        """[members, rows, outputs] to [rows, classes] probabilities, or [rows, 1] amounts."""
        mean = answers.mean(0)
        return softmax(mean / TEMPERATURE) if self._classes else mean * self._spread + self._centre


class Blend(Mean):
    """Weights by non-negative least squares on held-out context rows, then a calibration."""

    def __init__(self, target: Target, answer: Callable[[Ints, Ints], Floats], seed: int) -> None:
        """``answer(learn, test)`` is what members that read some rows make of the others."""
        super().__init__(target)
        tested, answers = _out_of_fold(len(target.values), answer, seed)
        truth = target.matrix()[tested]
        if not np.isfinite(answers).all():  # damaged weights, which the caller reports
            self._weights, self._calibration = np.full(len(answers), np.nan), Calibration()
        elif target.classes:
            probs = softmax(answers / TEMPERATURE)
            self._weights = _weights(probs, truth)
            self._calibration = _calibration(np.tensordot(self._weights, probs, 1), truth)
        else:
            # Google fits the amounts themselves, whose distance from zero bears on the weights.
            level = self._centre / self._spread
            self._weights = _weights(answers + level, truth + level)

    def __call__(self, answers: Floats) -> Floats:
        if not self._classes:
            return np.tensordot(self._weights, answers, 1) * self._spread + self._centre
        return self._calibration(np.tensordot(self._weights, softmax(answers / TEMPERATURE), 1))


def _out_of_fold(
    rows: int, answer: Callable[[Ints, Ints], Floats], seed: int
) -> tuple[Ints, Floats]:
    """The folds are Google's, which are not stratified."""
    from sklearn.model_selection import KFold  # slow to import

    activity.stage("predicting held-out context rows")
    folds = list(
        KFold(min(FOLDS, rows), shuffle=True, random_state=seed % 2**32).split(range(rows))
    )
    if len(folds[0][1]) >= ENOUGH_ROWS:
        del folds[1:]
    answers = [answer(learn, test) for learn, test in folds]
    return np.concatenate([test for _, test in folds]), np.concatenate(answers, axis=1)


def _weights(answers: Floats, truth: Floats) -> Floats:
    from scipy.optimize import nnls  # slow to import

    members = len(answers)
    fitted = nnls(answers.reshape(members, -1).T, truth.ravel(), maxiter=100 * members)[0]
    even = np.full(members, 1 / members)
    shares = fitted / fitted.sum() if fitted.any() else even
    return np.asarray(FITTED_SHARE * shares + (1 - FITTED_SHARE) * even)


def _calibration(probs: Floats, truth: Floats) -> Calibration:
    """A sharpness and an offset for each class; of two classes, one of each (Platt's method)."""
    from scipy.optimize import minimize  # slow to import

    classes = truth.shape[1]
    # From the free numbers to each class's.
    sharpens, offsets = ([[1, 1]], [[0, 1]]) if classes == 2 else (np.eye(classes),) * 2
    free, logs = len(sharpens), np.log(probs.clip(1e-12))

    def changed_by(change: np.ndarray) -> Calibration:
        return Calibration(1 + np.dot(change[:free], sharpens), np.dot(change[free:], offsets))

    def loss(change: Floats) -> tuple[float, Floats]:
        scaled = changed_by(change)(probs)
        miss = scaled - truth
        slope = np.r_[np.dot(sharpens, (miss * logs).mean(0)), np.dot(offsets, miss.mean(0))]
        value = -np.log((scaled * truth).sum(1).clip(1e-300)).mean()
        return value + PENALTY * change @ change, slope + 2 * PENALTY * change

    bounds = [(-most, most) for most in np.repeat([MOST_SHARPENING, MOST_OFFSET], free)]
    best = minimize(loss, np.zeros(2 * free), jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12)
    return changed_by(best.x)
