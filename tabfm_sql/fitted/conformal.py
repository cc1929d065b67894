"""Intervals and sets that hold the truth as often as asked, sized on held-out rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints, Standardiser
from tabfm_sql.data.calibration import Calibration
from tabfm_sql.data.target import Target
from tabfm_sql.errors import DataError

MIN_ROWS_TO_VARY_WIDTH = 40


class HeldOut(NamedTuple):
    """Predictions for labelled rows, each from a model that had not seen it."""

    rows: Ints
    values: Floats  # [rows, classes] or [rows, 1]
    truth: Target
    weight: Floats


def check_size(rows: int, coverage: float) -> None:
    needed = max(2, math.ceil(coverage / (1 - coverage) - 1e-9))
    if rows < needed:
        raise DataError(
            f"coverage := {coverage} needs a context of at least {needed:,} rows, and this one has "
            f"{rows:,}. Ask for less coverage, or add rows."
        )


def _threshold(scores: Floats, weight: Floats, coverage: float) -> float:
    """The least score that a new row stays within with that probability."""
    order = np.argsort(scores, kind="stable")
    reached = np.cumsum(weight[order]) / (weight.sum() + weight.mean())
    return float(scores[order[np.searchsorted(reached[:-1], coverage - 1e-9)]])


class Sets:
    """Every class that is probable enough, and always the most probable."""

    def __init__(self, held: HeldOut, calibration: Calibration, coverage: float) -> None:
        of_truth = calibration(held.values)[np.arange(len(held.rows)), held.truth.values]
        self._minimum = -_threshold(-of_truth, held.weight, coverage)

    def __call__(self, probs: Floats) -> Flags:
        return np.asarray((probs >= self._minimum) | (probs == probs.max(1, keepdims=True)))


class Intervals:
    """The prediction, give or take a multiple of the error that a forest expects for the row."""

    def __init__(
        self,
        held: HeldOut,
        plain: Floats,
        varies: bool,
        bounds: tuple[float, float],
        coverage: float,
    ) -> None:
        """``plain`` holds the held-out rows' features. They are read if the width ``varies``."""
        from sklearn.ensemble import RandomForestRegressor  # slow to import

        self._unit, self._bounds = held.truth.scaler.spread, bounds
        errors = np.abs(held.truth.values - held.values[:, 0]) / self._unit
        # Errors are bounded away from zero, so that no row is promised an exact hit by chance.
        self._minimum = 0.2 * errors.mean() + 1e-12
        self._forest, expected = None, np.zeros(len(errors))
        if varies and len(errors) >= MIN_ROWS_TO_VARY_WIDTH:
            known = np.hstack([held.values / self._unit, plain])
            self._standardise = Standardiser(known)
            self._forest = RandomForestRegressor(
                60, min_samples_leaf=12, max_features=0.4, oob_score=True, random_state=0
            ).fit(self._standardise(known), errors)
            expected = self._forest.oob_prediction_
        self._multiple = _threshold(errors / (expected + self._minimum), held.weight, coverage)

    def __call__(self, plain: Floats, predicted: Floats) -> Floats:
        expected = np.zeros(len(predicted))
        if self._forest:
            described = np.hstack([predicted / self._unit, plain])
            expected = self._forest.predict(self._standardise(described))
        reach = self._multiple * (expected + self._minimum) * self._unit
        low, high = np.minimum(self._bounds[0], predicted), np.maximum(self._bounds[1], predicted)
        return np.clip(predicted + np.outer(reach, [-1, 1]), low, high)
