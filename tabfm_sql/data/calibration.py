"""Rescales probabilities so that they match how often held-out rows came true."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.data.target import Target

# A Gaussian prior around no change at all, which keeps a small context from making things worse.
SHARPNESS_SD, OFFSET_SD = 0.3, 0.3


@dataclass(frozen=True)
class Calibration:
    """softmax(sharpness * log p + offsets). Without offsets it changes nothing."""

    sharpness: float | Floats = 1.0  # one for all classes, or one for each
    offsets: Floats | None = None

    def __call__(self, probs: Floats) -> Floats:
        if self.offsets is None:
            return probs
        return softmax(self.sharpness * np.log(probs.clip(1e-12)) + self.offsets)


@dataclass(frozen=True)
class CalibrationFamily:
    """The calibrations to choose among. With every parameter at zero, nothing changes."""

    sharpens: Floats  # [parameters, classes]: the classes whose sharpness each parameter sets
    shifts: Floats  # [further parameters, classes]: likewise for their offsets
    prior_precision: float | Floats
    limits: float | Floats = np.inf  # how far each parameter may go from zero
    is_logarithmic: bool = False  # whether the sharpness is exp(parameter), or 1 + parameter

    def fit(self, probs: Floats, truth: Target, weight: Floats) -> Calibration:
        """The one that makes ``truth`` likeliest."""
        from scipy.optimize import minimize  # slow to import

        logs, one_hot, free = np.log(probs.clip(1e-12)), truth.matrix(), len(self.sharpens)

        def calibration(parameters: Floats) -> Calibration:
            change = parameters[:free] @ self.sharpens
            sharpness = np.exp(change) if self.is_logarithmic else 1 + change
            return Calibration(sharpness, parameters[free:] @ self.shifts)

        def loss(parameters: Floats) -> tuple[float, Floats]:
            candidate = calibration(parameters)
            scaled = candidate(probs)
            miss = weight[:, None] * (scaled - one_hot)
            by_sharpness = (miss * logs).sum(0) * (
                candidate.sharpness if self.is_logarithmic else 1
            )
            slope = np.r_[self.sharpens @ by_sharpness, self.shifts @ miss.sum(0)]
            value = -weight @ np.log((scaled * one_hot).sum(1).clip(1e-300))
            pull = self.prior_precision * parameters
            return value + pull @ parameters / 2, slope + pull

        start = np.zeros(free + len(self.shifts))
        bounds = [(-limit, limit) for limit in np.broadcast_to(self.limits, len(start))]
        best = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12)
        return calibration(best.x)


def fit_temperature(probs: Floats, truth: Target, weight: Floats) -> Calibration:
    """One temperature, and an offset for each class."""
    # A row whose class its fold had never seen says nothing about the scale.
    usable = np.flatnonzero(probs[np.arange(len(truth)), truth.values] > 0)
    deviations = np.array([SHARPNESS_SD] + [OFFSET_SD] * truth.outputs)
    family = CalibrationFamily(
        np.ones((1, truth.outputs)), np.eye(truth.outputs), deviations**-2, is_logarithmic=True
    )
    return family.fit(probs[usable], truth.take(usable), (weight / weight.mean())[usable])
