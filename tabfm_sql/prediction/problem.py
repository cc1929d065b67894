"""One support with one model, ready to predict."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property, partial

import numpy as np

from tabfm_sql import activity, settings
from tabfm_sql.arrays import Floats
from tabfm_sql.cache import CACHE
from tabfm_sql.errors import CheckpointError
from tabfm_sql.features.frame import Column, Frame
from tabfm_sql.features.plan import ColumnPlan, Inputs
from tabfm_sql.models.auto.model import Auto, scores_of
from tabfm_sql.models.base import Model
from tabfm_sql.models.part import Part, class_shares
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

    def scores(self) -> list[dict[str, object]] | None:
        """What `auto` tried in each context. None for a model that chooses nothing."""
        if not isinstance(self.model, Auto):
            return None
        return [
            {"context": group, **score._asdict()}
            for group in range(self._groups if self.plan else 0)
            for score in scores_of(self._context(group).predictor)
        ]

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
        context = self._context(group)
        activity.stage("predicting")
        return context.predict(inputs)

    def _context(self, group: int) -> Part:
        return CACHE.get(self._key, lambda: self._fit(group), part=group)

    def _fit(self, group: int) -> Part:
        """A context has its own rows, and those that it borrows for the classes that they lack."""
        activity.stage("encoding the context")
        target, shares = self.labels.target, None
        rows = own = np.flatnonzero(self.support.group == group)
        if target.classes:
            shares = class_shares(target, own, self.support.pool.rows.weight)
            if self._router:
                rows = np.union1d(own, self._router.borrowed(group, target))
        fit = partial(self.model.fit, options=self.options)
        return Part(fit, self.inputs, target, rows, shares)
