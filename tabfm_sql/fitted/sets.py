"""Sets of classes that hold the truth as often as asked, whichever class that is."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.calibration import Calibration
from tabfm_sql.fitted.held_out import HeldOut, conformal_quantile


class Sets:
    """Every class that reaches its own threshold of probability, and always the most probable.

    A class with too few held-out rows for a threshold of its own shares one with its like.
    """

    def __init__(self, held: HeldOut, calibration: Calibration, coverage: float) -> None:
        labels, classes = held.truth.values, held.truth.outputs
        of_truth = calibration(held.values)[np.arange(len(labels)), labels]
        has_enough = np.bincount(labels, minlength=classes) >= 2 * coverage / (1 - coverage)
        shared_by = np.where(has_enough | (classes == 2), np.arange(classes), -1)
        self._thresholds = np.zeros(classes)
        for number in np.unique(shared_by[labels]):
            rows = np.flatnonzero(shared_by[labels] == number)
            # A group's rows count as one. Periods are too few to count so: every set would be full.
            worth = None if held.groups is None else len(np.unique(held.groups[rows]))
            least = -conformal_quantile(-of_truth[rows], held.weight[rows], coverage, worth)
            self._thresholds[shared_by == number] = least
        is_untested = ~np.isin(shared_by, shared_by[labels])
        if classes > 2 and is_untested.any():
            self._thresholds[is_untested] = self._thresholds[~is_untested].min()

    def __call__(self, probs: Floats) -> Flags:
        return np.asarray((probs >= self._thresholds) | (probs == probs.max(1, keepdims=True)))
