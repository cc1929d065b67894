"""The student: a small ReLU network that runs in NumPy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import CLASSIFICATION, Prediction, TargetScaler
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.distillation.basis import Basis, Singles

# OpenBLAS keeps to one thread for a product of fewer multiplications. DuckDB's threads each bring a
# batch of their own, and would only queue for its others.
SMALL_PRODUCT = 1 << 19
CACHED_NUMBERS = 1 << 16  # of the features that are worked on at once, to stay in a core's cache


@dataclass(frozen=True)
class Student(Predictor):
    task: str
    basis: Basis
    layers: list[Singles]  # each [outputs, inputs], with the input 1 last, and that output too
    scaler: TargetScaler
    bounds: tuple[float, float]
    # [2, columns, 1] each, in the basis's units: the ranges' ends, and the slopes beyond them.
    trends: tuple[Singles, Singles] | None = None

    def predict(self, inputs: Inputs) -> Prediction:
        z = self.basis.standardise(inputs.flat().x)
        step = max(64, CACHED_NUMBERS // self.basis.width // 64 * 64)
        parts = [
            self._forward(self.basis(z[:, at : at + step])) for at in range(0, len(z.T) or 1, step)
        ]
        out = np.concatenate(parts, axis=1, dtype=np.float64)
        if self.task == CLASSIFICATION:
            out = np.exp(out - out.max(0))
            return Prediction(self.task, (out / out.sum(0)).T)
        if self.trends:
            for end, slopes, beyond in zip(*self.trends, (np.minimum, np.maximum), strict=True):
                excess = beyond(z[: len(end)], end)
                excess -= end
                out += np.einsum("c,cr->r", slopes[:, 0], excess)
        with np.errstate(over="ignore"):
            return Prediction(self.task, self.scaler.inverse(out.T).clip(*self.bounds))

    def _forward(self, features: Singles) -> Singles:
        """Every product has one shape, so a row's result does not depend on its batch."""
        rows, largest = features.shape[1], max(layer.size for layer in self.layers)
        block = 1 << int(np.clip(np.log2((SMALL_PRODUCT - 1) / largest), 4, 6))
        if rows % block:
            features = np.pad(features, [(0, 0), (0, -rows % block)])
        hidden = features.reshape(len(features), -1, block).transpose(1, 0, 2)
        for layer in self.layers[:-1]:
            hidden = layer @ hidden
            hidden.clip(0, np.inf, hidden)
        out = (self.layers[-1] @ hidden).transpose(1, 0, 2)
        return out.reshape(len(out), -1)[:, :rows]
