"""One support with one model, ready to predict."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from tabfm_sql import activity, settings
from tabfm_sql.arrays import Floats, Ints
from tabfm_sql.cache import CACHE
from tabfm_sql.errors import CheckpointError
from tabfm_sql.features.frame import Column, Frame
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import ColumnPlan, Inputs
from tabfm_sql.models.base import Model
from tabfm_sql.support.neighbourhoods import Router
from tabfm_sql.support.selection import NEAREST, Support


class Problem:
    """Making one checks everything that can be checked. The first prediction loads the weights."""

    def __init__(self, model: Model, support: Support) -> None:
        self.model, self.support = model, support
        pool = support.pool
        self.version = model.version(pool.task)
        self.labels, self.options = pool.labels, pool.options
        self._groups = int(support.group.max()) + 1
        self.plan: ColumnPlan | None = None
        if not self.labels.target.is_constant:
            self.plan = ColumnPlan(pool.features, pool.options)
            self.inputs = self.plan.fit(pool.frame, self.labels.target)

    @property
    def columns(self) -> list[Column]:
        """The context's columns that a query must have too."""
        return self.plan.columns if self.plan else []

    @property
    def nbytes(self) -> int:
        """Without the encoded contexts, which the cache holds."""
        pool = self.support.pool
        return pool.frame.nbytes + (8 * len(pool) * self.inputs.width if self.plan else 0)

    def predict(self, query: Frame) -> Floats:
        """[rows, classes] probabilities, or [rows, 1] amounts."""
        if self.plan is None:
            return np.tile(self.labels.target.mean(), (query.rows, 1))
        return self.predict_inputs(self.plan(query))

    def predict_inputs(self, inputs: Inputs) -> Floats:
        if self._router is None:
            predicted = np.mean([self._ask(group, inputs) for group in range(self._groups)], axis=0)
        else:
            route = self._router(inputs.x[:, : self._plain_width])
            predicted = np.empty((len(route), self.labels.target.classes or 1))
            for group in np.unique(route):
                rows = np.flatnonzero(route == group)
                predicted[rows] = self._ask(int(group), inputs.take(rows))
        if not np.isfinite(predicted).all():
            raise CheckpointError(
                f"Model '{self.model.name}' gave a value that is not a number. "
                "Its weights are probably damaged."
            )
        return np.asarray(predicted)

    def forget(self) -> None:
        """Drops the encoded contexts of a problem that will not be asked again."""
        CACHE.discard(self._key)

    @property
    def _plain_width(self) -> int:
        return self.plan.plain_width if self.plan else 0

    @cached_property
    def _router(self) -> Router | None:
        if self.support.strategy != NEAREST or self._groups == 1 or not self._plain_width:
            return None
        return Router(self.inputs.x[:, : self._plain_width], self.support.group)

    @cached_property
    def _key(self) -> Hashable:
        fitted_by = (self.support.pool.task, self.options.for_fitting(), settings.device())
        return (self.model, self.version, self.support.sha256, *fitted_by)

    def _ask(self, group: int, inputs: Inputs) -> Floats:
        context = CACHE.get(self._key, lambda: _Context(self, group), part=group)
        activity.stage("predicting")
        return context.predict(inputs)

    def rows_of(self, group: int) -> tuple[Ints, Ints]:
        """A context's own rows, and all its rows with those that it borrows."""
        own = np.flatnonzero(self.support.group == group)
        if self._router is None or not self.labels.classes:
            return own, own
        return own, np.union1d(own, self._router.borrowed(group, self.labels.target))


class _Context:
    """One encoded context, which answers in terms of the whole support's classes and shares."""

    def __init__(self, problem: Problem, group: int) -> None:
        activity.stage("encoding the context")
        whole, weight = problem.labels.target, problem.support.pool.rows.weight
        own, rows = problem.rows_of(group)
        self._classes: Ints = np.zeros(1, np.int64)
        self._correction: Floats | None = None
        target = Target(whole.values[rows], 0)
        if whole.classes:
            self._classes = np.unique(target.values)
            target = Target(np.searchsorted(self._classes, target.values), len(self._classes))
            # A class that the context's own rows lack is worth half a row, shared by size.
            held = np.bincount(whole.values[own], weight[own], whole.classes)
            overall = np.bincount(whole.values, weight) / weight.sum()
            shares = np.where(held > 0, held / held.sum(), overall / (2 * len(own)))
            self._correction = shares[self._classes] / target.mean()
            self._absent = np.where(np.isin(np.arange(whole.classes), self._classes), 0, shares)

        inputs = problem.inputs.take(rows, self._classes)
        self._columns, self._mean = inputs.varying(), target.mean()
        self._predictor = None
        if not target.is_constant and (len(self._columns) or inputs.evidence):
            self._predictor = problem.model.fit(inputs.only(self._columns), target, problem.options)

    @property
    def nbytes(self) -> int:
        return self._predictor.nbytes if self._predictor else self._mean.nbytes

    def predict(self, inputs: Inputs) -> Floats:
        if self._predictor is None:
            predicted = np.tile(self._mean, (len(inputs.x), 1))
        else:
            predicted = self._predictor.predict(
                inputs.take(None, self._classes).only(self._columns)
            )
        if self._correction is None:
            return predicted
        probs = np.tile(self._absent, (len(predicted), 1))
        corrected = predicted * self._correction
        probs[:, self._classes] = corrected / corrected.sum(1, keepdims=True)
        return np.asarray(probs / probs.sum(1, keepdims=True))
