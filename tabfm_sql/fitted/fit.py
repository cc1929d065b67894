"""From a model and a support to its fitted models, one for each regime of query rows."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tabfm_sql import settings
from tabfm_sql.context.selection import Support
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.calibration import fit_temperature
from tabfm_sql.data.frame import Frame
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.splits import Split
from tabfm_sql.data.target import align_classes
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.groups import Grouping
from tabfm_sql.fitted.contexts import CachedPredictor, Contexts, plan_contexts
from tabfm_sql.fitted.explanation import Explainer, feature_names
from tabfm_sql.fitted.held_out import check_size, hold_out
from tabfm_sql.fitted.intervals import Uncertainty
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.provenance import provenance
from tabfm_sql.fitted.regime_views import with_views
from tabfm_sql.fitted.routing import Regime
from tabfm_sql.fitted.sets import Sets
from tabfm_sql.fitted.structure import FIND, Structure
from tabfm_sql.models.base import Model
from tabfm_sql.models.distillation.distill import Distillation, distill
from tabfm_sql.models.estimator import small_seed
from tabfm_sql.models.views import fit_best_views
from tabfm_sql.runtime.cache import FITTED_MODELS, PREDICTORS, Cache
from tabfm_sql.runtime.progress import set_stage

BATCH_ROWS = 8192
# Of the five students that intervals are sized on. They err a little more than the final one.
EFFORT_IN_A_FOLD = 0.3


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
        if options.explain:
            feature_names(plan, "explain")
        self.routing = self.structure.routing(plan, model.is_ours or options.holds_rows_out)
        _check_options(support)
        self._key = cache_key
        self._models = Cache() if cache_key is None else FITTED_MODELS
        self._predictors = PREDICTORS if shares_predictors else Cache()

    def fitted(self, regime: Regime, student: Distillation | None = None) -> FittedModel:
        """It is fitted at the first call, and its predictors when a row first reaches them.

        With ``student``, it is distilled in that way.
        """
        fit = partial(self._fit, regime, student)
        return self._models.get(self._key, fit, (self.version, regime, student))

    def provenance(self, regime: Regime, student: Distillation | None = None) -> dict[str, object]:
        return provenance(self.model, self.fitted(regime, student), self.support)

    def held_out(self, regime: Regime, split: Split) -> Callable[[Distillation | None], Floats]:
        """Gives what a model of the training rows, or its student, predicts for the test rows."""
        set_stage("predicting held-out context rows")
        pool, rest = self._bare.pool, self._bare.take(split.train)
        classes = rest.pool.labels.classes, pool.labels.classes
        try:
            fold = Fitter(self.model, rest, self.structure.grouping)
        except NothingToLearnError:
            return lambda _: align_classes(rest.pool.guess(len(split.test)), *classes)
        own = regime._replace(is_new=regime.is_new and bool(fold.structure.grouping))
        test = pool.frame.take(split.test)
        return lambda student: align_classes(
            fold.fitted(own, student).predict(test).values, *classes
        )

    @cached_property
    def _bare(self) -> Support:
        """The support, ready to be split, and without the options that add to a prediction."""
        pool = self.support.pool.with_frozen_readers()
        bare = replace(pool.options, calibrate=False, coverage=None, quantiles=None, explain=False)
        return replace(self.support, pool=replace(pool, options=bare))

    def predict(self, query: Frame, classes: list[str]) -> Floats:
        """The probabilities of ``classes``, or the means, each from its row's fitted model."""
        values = np.empty((query.rows, len(classes) or 1))
        for regime, rows in self.routing.route(query).items():
            fitted = self.fitted(regime)
            for batch in np.array_split(rows, -(-len(rows) // BATCH_ROWS)):
                found = fitted.predict(query.take(batch)).values
                values[batch] = align_classes(found, fitted.classes, classes)
        return values

    def _fit(self, regime: Regime, student: Distillation | None) -> FittedModel:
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
        if student and not pool.target.is_constant and plan.names:
            at_end = self.structure.clock_columns(plan)[1] & regime.is_later
            small = distill(contexts, data, plan.owners(), at_end, student, small_seed(options))
            contexts = Contexts([small], None)
        fitted = FittedModel(self.model.name, pool.labels.classes, plan, contexts, leaks)
        if options.explain:
            explainer = Explainer(plan, pool.frame, options.seed, fitted.classes, self._positive)
            fitted = replace(fitted, explainer=explainer)
        if options.holds_rows_out:
            fitted = self._with_held_out(fitted, data, regime, student)
        return fitted

    @property
    def _predictors_key(self) -> Hashable:
        if self._predictors is not PREDICTORS:
            return None
        pool = self.support.pool
        times = hashlib.sha256(np.stack([pool.time, pool.known_at]).tobytes()).digest()
        fitted_by = (self.model, self.version, pool.task, pool.options.fit_key(), settings.device())
        return (self.support.sha256, times, self.structure.grouping, *fitted_by)

    def _with_held_out(
        self, fitted: FittedModel, data: TrainingSet, regime: Regime, student: Distillation | None
    ) -> FittedModel:
        """Adds a calibration, intervals, quantiles or sets, as the options ask."""
        pool, options = self.support.pool, self.support.pool.options

        def fit_and_predict(train: Ints, test: Ints) -> Floats:
            quick = student and student._replace(effort=student.effort * EFFORT_IN_A_FOLD)
            return self.held_out(regime, Split(train, test))(quick)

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
