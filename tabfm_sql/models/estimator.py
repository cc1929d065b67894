"""Another library's model, through its scikit-learn interface."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import CLASSIFICATION, Prediction
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.openmp import limit_this_thread
from tabfm_sql.options import Options

# A tree library holds up to this many times what it writes out, most of it for small trees.
NATIVE_EXPANSION = 6


def small_seed(options: Options) -> int:
    return options.seed % (2**31 - 1)


class EstimatorPredictor(Predictor):
    """An estimator that has learnt from ``read(inputs)``. It sees a numeric target standardised."""

    def __init__(
        self, estimator: Any, read: Callable[[Inputs], Any], data: TrainingSet, **fit_arguments: Any
    ) -> None:
        self.estimator, self.read = estimator, read
        self._task, self._scaler = data.target.task, data.target.scaler
        limit_this_thread()
        estimator.fit(read(data.inputs), data.target.scaled(), **fit_arguments)

    @property
    def native_bytes(self) -> int:
        """Writing it out is the one way to size what a library holds in its own memory."""
        import cloudpickle

        try:
            return NATIVE_EXPANSION * len(cloudpickle.dumps(self.estimator))
        except Exception:  # a user's estimator may hold a lock or a file; its arrays still count
            return 0

    def predict(self, inputs: Inputs) -> Prediction:
        limit_this_thread()
        x, estimator = self.read(inputs), self.estimator
        found = estimator.predict_proba(x) if self._task == CLASSIFICATION else estimator.predict(x)
        values = np.asarray(found, np.float64).reshape(len(x), -1)
        return Prediction(self._task, self._scaler.inverse(values))
