"""The predictors of a support's contexts, of which `support` may make several."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tabfm_sql.context.neighbourhoods import Router, borrowed_rows
from tabfm_sql.context.selection import NEAREST, Support
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction
from tabfm_sql.models.base import Average, CandidateScore, Fit, Predictor
from tabfm_sql.models.subset import SubsetPredictor, class_shares
from tabfm_sql.runtime.cache import Cache
from tabfm_sql.runtime.progress import set_stage


@dataclass(frozen=True)
class CachedPredictor(Predictor):
    """Is fitted when a row first reaches it, and again if the cache has dropped it since."""

    cache: Cache
    key: Hashable
    part: Hashable
    fit: Callable[[], Predictor]

    def get(self) -> Predictor:
        return self.cache.get(self.key, self.fit, self.part)

    def predict(self, inputs: Inputs) -> Prediction:
        predictor = self.get()
        set_stage("predicting")
        return predictor.predict(inputs)

    def scores(self) -> list[CandidateScore]:
        return self.get().scores()


@dataclass(frozen=True)
class Contexts(Predictor):
    """With a router, each row goes to one context. Without one, it gets the mean of them all."""

    predictors: Sequence[Predictor]
    router: Router | None

    def predict(self, inputs: Inputs) -> Prediction:
        if self.router is None:
            return Average(self.predictors).predict(inputs)
        route = self.router(inputs.x)
        rows = {int(number): np.flatnonzero(route == number) for number in np.unique(route)}
        each = [self.predictors[number].predict(inputs.take(at)) for number, at in rows.items()]
        back = np.argsort(np.concatenate(list(rows.values())))
        return Prediction(each[0].task, np.vstack([one.values for one in each])[back])


def plan_contexts(
    fit: Fit,
    data: TrainingSet,
    plain: Floats,
    support: Support,
    defer: Callable[[int, Callable[[], Predictor]], CachedPredictor],
) -> Contexts:
    """``plain`` is the first columns of the inputs, by which neighbourhoods are told apart.

    ``defer`` is given each context's number, and the way to fit it.
    """
    count, router = int(support.group.max()) + 1, None
    if support.strategy == NEAREST and count > 1 and plain.shape[1]:
        router = Router(plain, support.group)
    fit_one = partial(
        _fit_context, fit, data, support.pool.weight, support.group, plain if router else None
    )
    predictors = [defer(at, partial(fit_one, at)) for at in range(count)]
    return Contexts(predictors, router)


def _fit_context(
    fit: Fit, data: TrainingSet, weight: Floats, group: Ints, plain: Floats | None, number: int
) -> Predictor:
    """A neighbourhood has its own rows, and those that it borrows of the classes that it lacks."""
    set_stage("encoding the context")
    rows, shares = np.flatnonzero(group == number), None
    if data.target.is_classification:
        shares = class_shares(data.target, rows, weight)
        if plain is not None:
            rows = np.union1d(rows, borrowed_rows(plain, group, number, data.target))
    return SubsetPredictor(fit, data, rows, shares)
