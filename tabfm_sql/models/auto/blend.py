"""Weighs the models that were tried, drops those that do not help, and answers with the rest."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tabfm_sql.arrays import Floats, softmax
from tabfm_sql.evaluation.metrics import CLIP
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.auto.weights import fit_weights
from tabfm_sql.models.trials import Trials, Tried

# How far a weight, and the weights' sum, are expected to lie from an even blend. A few held-out
# rows cannot move them far; thousands can.
WEIGHT_SD, SUM_SD = 0.18, 0.15
LEAST_WEIGHT = 0.03
LEAST_GAIN = 0.003  # the share of the error that a costly model has to save


class Score(NamedTuple):
    model: str
    error: float  # log loss or RMSE on the held-out rows
    weight: float  # 0 for a model that was dropped


class Blend:
    """A weighted sum of amounts, or of log probabilities, in which the sum sets the sharpness."""

    def __init__(self, tried: dict[str, Tried], trials: Trials, costly: Collection[str]) -> None:
        self._classes = trials.target.classes
        self._centre, self._spread = trials.target.units
        self._bounds = trials.target.sign_bounds
        weights, error = self._weigh(tried, trials)
        for name in costly:
            if weights.keys() > {name}:
                rest = self._weigh({kept: tried[kept] for kept in weights if kept != name}, trials)
                if error > rest[1] * (1 - LEAST_GAIN):
                    weights, error = rest
        self.scores = [
            Score(name, trials.error(each.held_out), weights.get(name, 0.0))
            for name, each in tried.items()
        ]
        self._weights = np.array([*weights.values()])
        self.members = [tried[name].finish() for name in weights]

    @property
    def nbytes(self) -> int:
        return sum(member.nbytes for member in self.members)

    def predict(self, inputs: Inputs) -> Floats:
        opinions = self._opinions([member.predict(inputs) for member in self.members])
        return self._sum(self._weights, opinions).clip(*self._bounds)

    def _weigh(self, tried: dict[str, Tried], trials: Trials) -> tuple[dict[str, float], float]:
        """The weights of those that get any to speak of, and the held-out error of their blend."""
        opinions = self._opinions([each.held_out for each in tried.values()])
        truth = trials.truth
        if not self._classes:
            truth = Target((truth.values - self._centre) / self._spread, 0)
        read = np.sqrt([each.read for each in tried.values()])
        firmness = np.eye(len(tried)) / WEIGHT_SD**2 + 1 / SUM_SD**2
        weights = fit_weights(opinions, truth, read / read.sum(), firmness)
        if len(tried) > 1 and weights.min() < LEAST_WEIGHT:
            least = [*tried][weights.argmin()]
            return self._weigh({name: tried[name] for name in tried if name != least}, trials)
        error = trials.error(self._sum(weights, opinions))
        return dict(zip(tried, weights.tolist(), strict=True)), error

    def _opinions(self, predictions: list[Floats]) -> Floats:
        stacked = np.stack(predictions)
        if self._classes:
            return np.log(stacked.clip(CLIP))
        return np.asarray((stacked - self._centre) / self._spread)

    def _sum(self, weights: Floats, opinions: Floats) -> Floats:
        total = np.tensordot(weights, opinions, 1)
        return softmax(total) if self._classes else total * self._spread + self._centre
