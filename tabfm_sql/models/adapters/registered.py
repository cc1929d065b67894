"""A user's own scikit-learn estimators, as a model."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION, Prediction
from tabfm_sql.errors import ArgumentError, DataError, TabFMError
from tabfm_sql.models.base import WHOLE_POOL, Model, Predictor
from tabfm_sql.models.estimator import EstimatorPredictor, small_seed
from tabfm_sql.models.matrices import Dense
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options
from tabfm_sql.runtime.progress import set_stage

_ARGUMENT = {CLASSIFICATION: "classifier", REGRESSION: "regressor"}


@dataclass(frozen=True, eq=False)  # so a name that is registered again finds nothing in the cache
class RegisteredModel(Model):
    name: str
    estimators: dict[str, Any]  # by task; unfitted copies
    license: None = None
    max_context: int = WHOLE_POOL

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

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        from sklearn.base import clone  # slow to import

        set_stage("training on the context")
        estimator = clone(self.estimators[data.target.task])
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, small_seed(options)))
        return _Guarded(self.name, estimator, data)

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
        raise ArgumentError(f"regressor= must predict numbers, which {kind} does not.")
    return clone(estimator)


class _Guarded(Predictor):
    """Whatever goes wrong in the user's code reaches SQL as a plain message."""

    def __init__(self, name: str, estimator: Any, data: TrainingSet) -> None:
        self._name = quote_text(name)
        with self._reporting("learn from the context"):
            self._fitted = EstimatorPredictor(estimator, Dense(data.inputs), data)

    def predict(self, inputs: Inputs) -> Prediction:
        with self._reporting("predict"):
            predicted = self._fitted.predict(inputs)
        if not np.isfinite(predicted.values).all():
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
