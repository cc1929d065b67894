"""Models that are trained on the context, through another library's scikit-learn interface."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats
from tabfm_sql.errors import ArgumentError
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.options import Options

WHOLE_POOL = 1_000_000  # the most that max_context takes
MOST_CLASSES = 32  # in one fit, which has trees or weights for each over the evidence for each


@dataclass(frozen=True)
class TrainedModel:
    name: str
    train: Callable[[Inputs, Target, int], Predictor]  # the number is a seed
    license: str | None
    package: str = "sklearn"
    max_context: int = WHOLE_POOL
    is_light: bool = False

    def version(self, task: str) -> Hashable:
        require_extra(self.package)
        return None

    def weights_sha256(self, task: str) -> None:
        return None

    def fit(self, inputs: Inputs, target: Target, options: Options) -> Predictor:
        activity.stage("training on the context")
        train = partial(self._train, seed=small_seed(options))
        return fit_any_classes(train, MOST_CLASSES, inputs, target)

    def _train(self, inputs: Inputs, target: Target, seed: int) -> Predictor:
        activity.pulse()
        return self.train(inputs, target, seed)


def small_seed(options: Options) -> int:
    return options.seed % (2**31 - 1)


def is_installed(package: str) -> bool:
    return find_spec(package) is not None


def require_extra(package: str) -> None:
    """A model, its package and the extra that installs it have one name."""
    if not is_installed(package):
        raise ArgumentError(
            f"Model '{package}' needs a package that is not installed. "
            f"Run `pip install 'tabfm-sql[{package}]'`."
        )


class Fitted:
    """An estimator that has learnt from ``read(inputs)``. It sees amounts standardised."""

    def __init__(
        self,
        estimator: Any,
        read: Callable[[Inputs], Any],
        inputs: Inputs,
        target: Target,
        **fit_arguments: Any,
    ) -> None:
        self.estimator, self.read, self._classes = estimator, read, target.classes
        self._centre, self._spread = target.units
        y = target.values if target.classes else target.matrix()[:, 0]
        estimator.fit(read(inputs), y, **fit_arguments)

    @property
    def nbytes(self) -> int:
        """Writing it out is the one way to size what a library holds in its own memory."""
        import cloudpickle

        return len(cloudpickle.dumps(self.estimator))

    def predict(self, inputs: Inputs) -> Floats:
        x = self.read(inputs)
        if self._classes:
            return np.asarray(self.estimator.predict_proba(x), np.float64)
        amounts = np.asarray(self.estimator.predict(x), np.float64).reshape(len(x), 1)
        return amounts * self._spread + self._centre
