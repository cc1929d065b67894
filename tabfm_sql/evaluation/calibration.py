"""Rescales probabilities so that they match how often held-out rows came true."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabfm_sql.arrays import Floats, softmax
from tabfm_sql.evaluation.held_out import HeldOut

# A Gaussian prior around no change at all, which keeps a small context from making things worse.
SHARPNESS_SD, OFFSET_SD = 0.3, 0.3


@dataclass(frozen=True)
class Calibration:
    """softmax(sharpness * log p + offsets). Without offsets it changes nothing."""

    sharpness: float | Floats = 1.0  # one for all classes, or one for each
    offsets: Floats | None = None

    @classmethod
    def fit(cls, held: HeldOut) -> Calibration:
        from scipy.optimize import minimize  # slow to import

        # A row whose class its fold had never seen says nothing about the scale.
        usable = held.predicted[np.arange(len(held.rows)), held.truth.values] > 0
        probs, truth = held.predicted[usable], held.truth.matrix()[usable]
        weight = (held.weight / held.weight.mean())[usable, None]
        logs = np.log(probs.clip(1e-12))
        spread = np.array([SHARPNESS_SD] + [OFFSET_SD] * held.truth.classes)

        def loss(change: Floats) -> tuple[float, Floats]:
            scaled = cls(np.exp(change[0]), change[1:])(probs)
            miss = weight * (scaled - truth)
            slope = np.array([np.exp(change[0]) * np.sum(miss * logs), *miss.sum(0)])
            value = -np.sum(weight * truth * np.log(scaled.clip(1e-300)))
            return value + np.sum((change / spread) ** 2) / 2, slope + change / spread**2

        best = minimize(loss, np.zeros(len(spread)), jac=True, method="L-BFGS-B", tol=1e-12).x
        return cls(float(np.exp(best[0])), best[1:])

    def __call__(self, probs: Floats) -> Floats:
        if self.offsets is None:
            return probs
        return softmax(self.sharpness * np.log(probs.clip(1e-12)) + self.offsets)
