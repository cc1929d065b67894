"""A user's own scikit-learn estimators, as a model."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats
from tabfm_sql.errors import ArgumentError, DataError, TabFMError
from tabfm_sql.features.labels import CLASSIFICATION, REGRESSION, Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.matrices import Dense
from tabfm_sql.models.trained import WHOLE_POOL, Fitted, small_seed
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options

_ARGUMENT = {CLASSIFICATION: "classifier", REGRESSION: "regressor"}


@dataclass(frozen=True, eq=False)  # so a name that is registered again finds nothing in the cache
class RegisteredModel:
    name: str
    estimators: dict[str, Any]  # by task; unfitted copies
    license: None = None
    max_context: int = WHOLE_POOL
    is_light: bool = False

    @classmethod
    def of(cls, name: str, classifier: Any, regressor: Any) -> RegisteredModel:
        given = {CLASSIFICATION: classifier, REGRESSION: regressor}
        estimators = {task: _copy(task, each) for task, each in given.items() if each is not None}
        if not estimators:
            raise ArgumentError("register_model needs classifier= or regressor=, or both.")
        return cls(name, estimators)

    def version(self, task: str) -> Hashable:
        if task not in self.estimators:
            raise ArgumentError(
                f"Model {quote_text(self.name)} has no estimator for {task}. "
                f"Pass {_ARGUMENT[task]}= to register_model, or write task := '{self._task}'."
            )
        return None

    def weights_sha256(self, task: str) -> None:
        return None

    def fit(self, inputs: Inputs, target: Target, options: Options) -> _Guarded:
        from sklearn.base import clone  # slow to import

        activity.stage("training on the context")
        estimator = clone(self.estimators[CLASSIFICATION if target.classes else REGRESSION])
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, small_seed(options)))
        return _Guarded(self.name, estimator, inputs, target)

    @property
    def _task(self) -> str:
        return next(iter(self.estimators))


def _copy(task: str, estimator: Any) -> Any:
    from sklearn.base import clone, is_classifier  # slow to import

    argument = _ARGUMENT[task]
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise ArgumentError(
            f"{argument}= must be a scikit-learn estimator, such as "
            f"RandomForest{argument.title()}(), not {estimator!r:.80}."
        )
    kind = type(estimator).__name__
    if task == CLASSIFICATION and not hasattr(estimator, "predict_proba"):
        raise ArgumentError(
            f"classifier= needs predict_proba, which {kind} lacks. "
            "CalibratedClassifierCV adds it to any classifier."
        )
    is_tagged = hasattr(estimator, "__sklearn_tags__")
    if task == REGRESSION and (
        not hasattr(estimator, "predict") or (is_tagged and is_classifier(estimator))
    ):
        raise ArgumentError(f"regressor= must predict amounts, which {kind} does not.")
    return clone(estimator)


class _Guarded:
    """Whatever goes wrong in the user's code reaches SQL as a plain message."""

    def __init__(self, name: str, estimator: Any, inputs: Inputs, target: Target) -> None:
        self._name = quote_text(name)
        with self._reporting("learn from the context"):
            self._fitted = Fitted(estimator, Dense(inputs), inputs, target)
            self.nbytes = self._fitted.nbytes

    def predict(self, inputs: Inputs) -> Floats:
        with self._reporting("predict"):
            predicted = self._fitted.predict(inputs)
        if not np.isfinite(predicted).all():
            raise DataError(f"Model {self._name} gave a value that is not a number.")
        return predicted

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        try:
            yield
        except TabFMError:
            raise
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:500]
            raise DataError(f"Model {self._name} could not {doing}. {reason}") from error
