"""One context with one model and its options, ready to predict."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tabfm_sql import activity, settings
from tabfm_sql.arrays import Floats
from tabfm_sql.cache import CACHE
from tabfm_sql.errors import CheckpointError
from tabfm_sql.features.frame import Column, Frame
from tabfm_sql.features.labels import Labels
from tabfm_sql.features.plan import ColumnPlan
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.options import Options
from tabfm_sql.prediction.context import Context


class Problem:
    """Making one checks everything that can be checked. The first prediction loads the weights."""

    def __init__(self, model: Model, context: Context) -> None:
        self.model, self.pool_rows = model, context.frame.rows
        self.version = model.version(context.task)
        self.context = context = context.limited(model.max_context)
        self.labels = Labels(context.label, context.task)
        self._plan = None
        if np.ptp(self.labels.target.values / 2) > 0:
            self._plan = ColumnPlan(context.features, context.options)
            self._inputs = self._plan.fit(context.frame, self.labels.target)

    @property
    def columns(self) -> list[Column]:
        """The context's columns that a query must have too."""
        return self._plan.columns if self._plan else []

    def predict(self, query: Frame) -> Floats:
        """[rows, classes] probabilities, or [rows, 1] amounts."""
        target = self.labels.target
        if self._plan is None:
            return np.full((query.rows, 1), 1.0 if target.classes else target.values[0])
        inputs = self._plan(query)
        predictor = CACHE.get(self, self._encode).predictor
        activity.stage("predicting")
        predicted = predictor.predict(inputs)
        if not np.isfinite(predicted).all():
            raise CheckpointError(
                f"Model '{self.model.name}' gave a value that is not a number. "
                "Its weights are probably damaged."
            )
        return predicted

    def _encode(self) -> _Encoded:
        activity.stage("encoding the context")
        predictor = self.model.fit(self._inputs, self.labels.target, self.context.options)
        arrays = (self._inputs.x, *self._inputs.evidence)
        own = self.context.frame.nbytes + sum(array.nbytes for array in arrays)
        return _Encoded(predictor, predictor.nbytes + own)


@dataclass(frozen=True)
class _Encoded:
    predictor: Predictor
    nbytes: int


# A problem lives for as long as the cache or a running statement holds it.
_known: weakref.WeakValueDictionary[Hashable, Problem] = weakref.WeakValueDictionary()


def find_problem(model: Model, frame: Frame, options: Options) -> Problem:
    """The problem that these rows pose, made anew only if none has the same contents."""
    key = (model, frame.sha256(), options, settings.device())
    problem = _known.get(key)
    if problem is None or problem.version != model.version(problem.context.task):
        problem = _known[key] = Problem(model, Context.read(frame, options))
    if problem.context.frame.rows < problem.pool_rows:
        activity.tell(
            f"the context is a seeded sample of {problem.context.frame.rows:,} of the "
            f"{problem.pool_rows:,} labelled rows. Raise max_context to use more."
        )
    return problem
