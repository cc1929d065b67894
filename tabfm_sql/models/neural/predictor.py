"""Trained networks as plain data, which can be stored without pickle."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tabfm_sql.data.arrays import softmax
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import CLASSIFICATION, Prediction, TargetScaler
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.neural.config import Sizes
from tabfm_sql.models.neural.preprocessing import Preprocessing
from tabfm_sql.models.openmp import import_torch, limit_this_thread

if TYPE_CHECKING:
    from tabfm_sql.models.neural.networks import Network


@dataclass(frozen=True, eq=False)
class NeuralPredictor(Predictor):
    """The mean of several networks, which are built from their weights at the first prediction."""

    architecture: str
    sizes: Sizes
    preprocessing: Preprocessing
    weights: dict[str, np.ndarray]  # each [networks, ...]; SAINT's training rows are among them
    task: str
    scaler: TargetScaler

    @property
    def native_bytes(self) -> int:
        """The networks' copy of the weights, which does not exist yet when the cache sizes this."""
        return sum(each.nbytes for each in self.weights.values())

    @cached_property
    def networks(self) -> list[Network]:
        from tabfm_sql.models.neural.inference import rebuild
        from tabfm_sql.models.tabfm.loading import choose_device

        members = zip(*self.weights.values(), strict=True)
        states = (dict(zip(self.weights, member, strict=True)) for member in members)
        return [rebuild(self.architecture, self.sizes, each, choose_device()) for each in states]

    def predict(self, inputs: Inputs) -> Prediction:
        torch = import_torch()
        from tabfm_sql.models.neural.inference import run

        limit_this_thread()
        x = torch.from_numpy(self.preprocessing(inputs))
        outputs = np.array([run(each, x).cpu().numpy() for each in self.networks], np.float64)
        if self.task == CLASSIFICATION:
            return Prediction(self.task, softmax(outputs).mean(0))
        return Prediction(self.task, self.scaler.inverse(outputs.mean(0)))


class PredictorWithRows(NeuralPredictor):
    """SAINT's, from whose weights the training rows that it attends to can be read back."""
