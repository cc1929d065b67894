"""Weighs the candidates, drops those that do not help, and predicts with the rest."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.metrics import CLIP
from tabfm_sql.data.target import CLASSIFICATION, Prediction, Target
from tabfm_sql.models.auto.weights import fit_weights
from tabfm_sql.models.base import CandidateScore, Predictor
from tabfm_sql.models.cross_validation import Candidate, CrossValidation

# How far a weight, and the weights' sum, are expected to lie from their prior. A few held-out rows
# cannot move them far; thousands can.
WEIGHT_SD, SUM_SD = 0.18, 0.15
FEW_ROWS, WEIGHT_SD_OF_FEW = 150, 0.1  # so few also flatter whatever is tuned on them
MIN_WEIGHT = 0.03
MIN_GAIN = 0.003  # the share of the error that a costly candidate has to save


class Blend(Predictor):
    """A weighted sum of means, or of log probabilities, whose sharpness the weights' sum sets."""

    def __init__(
        self, candidates: dict[str, Candidate], cv: CrossValidation, costly: Collection[str]
    ) -> None:
        target = cv.data.target
        self._task, self._scaler = target.task, target.scaler
        weights, error = self._weigh(candidates, cv)
        for name in costly:
            if weights.keys() > {name}:
                rest = self._weigh({kept: candidates[kept] for kept in weights if kept != name}, cv)
                if error > rest[1] * (1 - MIN_GAIN):
                    weights, error = rest
        self._scores = [
            CandidateScore(name, cv.error(each.held_out), weights.get(name, 0.0))
            for name, each in candidates.items()
        ]
        self._weights = np.array([*weights.values()])
        self.members = [candidates[name].refit() for name in weights]

    def predict(self, inputs: Inputs) -> Prediction:
        terms = self._terms([member.predict(inputs).values for member in self.members])
        return Prediction(self._task, self._sum(self._weights, terms))

    def scores(self) -> list[CandidateScore]:
        return self._scores

    def _weigh(
        self, candidates: dict[str, Candidate], cv: CrossValidation
    ) -> tuple[dict[str, float], float]:
        """The weights that reach MIN_WEIGHT, and the held-out error of their blend."""
        terms = self._terms([each.held_out for each in candidates.values()])
        truth = cv.truth
        if not truth.is_classification:
            truth = Target.of_numbers(self._scaler.transform(truth.values))
        prior = np.array([each.trust * each.training_rows**0.5 for each in candidates.values()])
        spread = WEIGHT_SD if len(cv.data) > FEW_ROWS else WEIGHT_SD_OF_FEW
        prior_precision = np.eye(len(candidates)) / spread**2 + 1 / SUM_SD**2
        weights = fit_weights(terms, truth, prior / prior.sum(), prior_precision)
        if len(candidates) > 1 and weights.min() < MIN_WEIGHT:
            least = [*candidates][weights.argmin()]
            return self._weigh(
                {name: each for name, each in candidates.items() if name != least}, cv
            )
        error = cv.error(self._sum(weights, terms))
        return dict(zip(candidates, weights.tolist(), strict=True)), error

    def _terms(self, predictions: list[Floats]) -> Floats:
        """On the scale on which they are added up."""
        stacked = np.stack(predictions)
        if self._task == CLASSIFICATION:
            return np.log(stacked.clip(CLIP))
        return self._scaler.transform(stacked)

    def _sum(self, weights: Floats, terms: Floats) -> Floats:
        total = np.tensordot(weights, terms, 1)
        return softmax(total) if self._task == CLASSIFICATION else self._scaler.inverse(total)
