"""A small ReLU network, which finds smooth functions that trees can only approach in steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.models.base import Average, Predictor
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.distillation.basis import Basis, share_ramps
from tabfm_sql.models.distillation.training import BATCH_ROWS, fit_network

EPOCHS = (3, 8, 20, 50)
RAMPS, HIDDEN = 128, (127, 63)
NETWORKS = 3  # that are averaged in the end
MAX_ROWS, MAX_CELLS, MIN_STEPS = 30_000, 10**6, 30


def try_small_network(cv: CrossValidation) -> Candidate:
    """Trains for more epochs for as long as that helps."""
    most = min(MAX_ROWS, max(MAX_CELLS // cv.data.inputs.width, BATCH_ROWS))
    held_out, best = cv.best_of((_Training(epochs, cv.seed) for epochs in EPOCHS), most)
    assert isinstance(best, _Training)
    return cv.candidate(held_out, partial(best, networks=NETWORKS), most)


@dataclass(frozen=True)
class _Training:
    epochs: int
    seed: int

    def __call__(self, data: TrainingSet, networks: int = 1) -> Predictor:
        inputs, target, rng = data.inputs, data.target, np.random.default_rng(self.seed)
        basis = Basis(inputs, share_ramps(inputs, RAMPS, np.ones(inputs.flat().width)))
        labels = target.matrix() if target.is_classification else target.values[:, None]
        steps = max(len(data) * self.epochs // BATCH_ROWS, MIN_STEPS)
        fit = partial(fit_network, target, basis, inputs, labels, HIDDEN, steps, rng, False)
        return Average([fit() for _ in range(networks)])
