"""From a model and a support to its fitted models, one for each regime of query rows."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from tabfm_sql import settings
from tabfm_sql.context.selection import Support
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.calibration import fit_temperature
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.target import align_classes
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.groups import Grouping
from tabfm_sql.features.roles import is_uuid
from tabfm_sql.fitted.contexts import CachedPredictor, plan_contexts
from tabfm_sql.fitted.explanation import Explainer, feature_names
from tabfm_sql.fitted.held_out import check_size, hold_out
from tabfm_sql.fitted.intervals import Uncertainty
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.regime_views import with_views
from tabfm_sql.fitted.sets import Sets
from tabfm_sql.fitted.structure import FIND, Regime, Structure
from tabfm_sql.models.base import Model
from tabfm_sql.models.estimator import small_seed
from tabfm_sql.models.views import fit_best_views
from tabfm_sql.runtime.cache import FITTED_MODELS, PREDICTORS, Cache
from tabfm_sql.runtime.progress import set_stage

BATCH_ROWS = 8192


class Fitter:
    """Making one checks all that can be checked, and loads no weights."""

    def __init__(
        self,
        model: Model,
        support: Support,
        grouping: Grouping | None = FIND,
        cache_key: Hashable = None,
        shares_predictors: bool = False,
        positive: str | None = None,
    ) -> None:
        """With a ``cache_key``, its fitted models go into the process's cache, and with
        ``shares_predictors`` their predictors do. Whatever does not ends with the fitter.

        Reasons are about the ``positive`` class, if there is one.
        """
        self.model, self.support, self._positive = model, support, positive
        pool, options = support.pool, support.pool.options
        self.version = model.version(pool.task)
        self.structure = Structure(pool, grouping)
        self.structure.check_usable()
        plan = self.structure.plan(Regime())
        self._columns = plan.columns
        self.names = feature_names(plan, "explain") if options.explain else plan.names
        _check_options(support)
        self._key = cache_key
        self._models = Cache() if cache_key is None else FITTED_MODELS
        self._predictors = PREDICTORS if shares_predictors else Cache()

    def columns_for(self, query_has: Callable[[str], bool]) -> list[Column]:
        """The context's columns that a query must have too."""
        key, entities = self.structure.key, self.structure.entities
        if entities and self.support.pool.options.group_by:
            return [*self._columns, *entities.columns]
        if key and not query_has(key.name) and is_uuid(key):
            # Such a key is no feature in itself. Without it, every row is of a new entity.
            return [column for column in self._columns if column.key != key.key]
        return self._columns

    def route(self, query: Frame) -> dict[Regime, Ints]:
        """The rows that each fitted model answers for."""
        minds_time = self.model.is_ours or self.support.pool.options.holds_rows_out
        return self.structure.route(query, minds_time)

    def fitted(self, regime: Regime) -> FittedModel:
        """It is fitted at the first call, and its predictors when a row first reaches them."""
        return self._models.get(self._key, partial(self._fit, regime), (self.version, regime))

    def predict(self, query: Frame, classes: list[str]) -> Floats:
        """The probabilities of ``classes``, or the means, each from its row's fitted model."""
        values = np.empty((query.rows, len(classes) or 1))
        for regime, rows in self.route(query).items():
            fitted = self.fitted(regime)
            for batch in np.array_split(rows, -(-len(rows) // BATCH_ROWS)):
                found = fitted.predict(query.take(batch)).values
                values[batch] = align_classes(found, fitted.classes, classes)
        return values

    def _fit(self, regime: Regime) -> FittedModel:
        pool, options = self.support.pool, self.support.pool.options
        plan = self.structure.plan(regime)
        # Other people's models predict later rows as they do any. Only their errors differ there.
        learnt = regime._replace(is_later=regime.is_later and self.model.is_ours)
        # Without a time_col, categories are encoded as they are for any other row.
        for_encoding = self.structure.splitter(regime._replace(is_later=False))
        data = plan.fit(pool.frame, pool.target, for_encoding, options.seed)
        data = replace(data, splitter=self.structure.splitter(learnt))
        is_leak = self.structure.find_leaks(plan, data)
        leaks = [column.sql for column in plan.columns if is_leak.get(column.key)]
        data = with_views(self.structure, data, plan, learnt)
        fit, scout = (partial(way, options=options) for way in (self.model.fit, self.model.scout))
        key = self._predictors_key
        contexts = plan_contexts(
            partial(fit_best_views, fit, scout, small_seed(options)),
            data,
            plan.plain_part(data.inputs),
            self.support,
            lambda number, fit: CachedPredictor(self._predictors, key, (learnt, number), fit),
        )
        fitted = FittedModel(self.model.name, pool.labels.classes, plan, contexts, leaks)
        if options.explain:
            explainer = Explainer(plan, pool.frame, options.seed, fitted.classes, self._positive)
            fitted = replace(fitted, explainer=explainer)
        return self._with_held_out(fitted, data, regime) if options.holds_rows_out else fitted

    @property
    def _predictors_key(self) -> Hashable:
        if self._predictors is not PREDICTORS:
            return None
        pool = self.support.pool
        times = hashlib.sha256(np.stack([pool.time, pool.known_at]).tobytes()).digest()
        fitted_by = (self.model, self.version, pool.task, pool.options.fit_key(), settings.device())
        return (self.support.sha256, times, self.structure.grouping, *fitted_by)

    def _with_held_out(self, fitted: FittedModel, data: TrainingSet, regime: Regime) -> FittedModel:
        """Adds a calibration, intervals, quantiles or sets, as the options ask."""
        pool, options = self.support.pool.with_frozen_readers(), self.support.pool.options
        bare = replace(options, calibrate=False, coverage=None, quantiles=None, explain=False)
        support = replace(self.support, pool=replace(pool, options=bare))

        def fit_and_predict(train: Ints, test: Ints) -> Floats:
            set_stage("predicting held-out context rows")
            rest = support.take(train)
            try:
                fold = Fitter(self.model, rest, self.structure.grouping)
            except NothingToLearnError:
                values = rest.pool.guess(len(test))
            else:
                own = regime._replace(is_new=regime.is_new and bool(fold.structure.grouping))
                values = fold.fitted(own).predict(pool.frame.take(test)).values
            return align_classes(values, rest.pool.labels.classes, pool.labels.classes)

        data = replace(data, splitter=self.structure.splitter(regime))
        known = None if regime.is_new else self.structure.groups
        held = hold_out(data, pool.weight, known, options, fit_and_predict)
        if not pool.target.is_classification:
            clocks = self.structure.clock_columns(fitted.plan) if regime.is_later else None
            plain = fitted.plan.plain_width
            return replace(fitted, uncertainty=Uncertainty(held, data, plain, clocks, options))
        if options.calibrate:
            fitted = replace(
                fitted, calibration=fit_temperature(held.values, held.truth, held.weight)
            )
        if options.coverage:
            fitted = replace(fitted, sets=Sets(held, fitted.calibration, options.coverage))
        return fitted


def _check_options(support: Support) -> None:
    pool, options = support.pool, support.pool.options
    if options.calibrate and not pool.target.is_classification:
        raise pool.label.refuse(
            "is regressed, so there are no probabilities to calibrate",
            "Leave calibrate out; coverage := 0.9 gives intervals",
        )
    if options.quantiles and pool.target.is_classification:
        raise pool.label.refuse(
            "is read as classes, which have no quantiles",
            "Leave quantiles out, or write task := 'regression' if it holds amounts",
        )
    if options.coverage:
        check_size(len(pool), options.coverage)
