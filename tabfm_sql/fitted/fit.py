"""From a model and a support to a fitted model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tabfm_sql import settings
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import Support
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.calibration import fit_temperature
from tabfm_sql.data.copies import find_copies
from tabfm_sql.data.splits import FOLDS, Split, Splitter, out_of_fold, subsample
from tabfm_sql.data.target import align_classes
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.plan import ColumnPlan
from tabfm_sql.fitted.conformal import HeldOut, Intervals, Sets, check_size
from tabfm_sql.fitted.contexts import plan_contexts
from tabfm_sql.fitted.explanation import Explainer
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.models.base import Model
from tabfm_sql.runtime.cache import PREDICTORS, Cache
from tabfm_sql.runtime.progress import set_stage

ENOUGH_ROWS = 2000  # more held-out rows would barely move a calibration or a quantile


def fit(model: Model, support: Support, shared: bool = True) -> FittedModel:
    """Checks all that can be checked, and loads no weights. `calibrate` completes it.

    Unless they are ``shared``, its predictors stay out of the process's cache, and end with it.
    """
    pool, options = support.pool, support.pool.options
    version = model.version(pool.task)
    is_constant = pool.target.is_constant  # then no column is read, and none is refused
    plan = ColumnPlan([] if is_constant else pool.features, options, may_be_empty=is_constant)
    data = plan.fit(pool.frame, pool.target)
    if options.calibrate and not pool.target.is_classification:
        raise pool.label.refuse(
            "is regressed, so there are no probabilities to calibrate",
            "Leave calibrate out; coverage := 0.9 gives intervals",
        )
    if options.coverage:
        check_size(len(pool), options.coverage)
    cache, key = Cache(), None
    if shared:
        fitted_by = (model, version, pool.task, options.fit_key(), settings.device())
        cache, key = PREDICTORS, (support.sha256, *fitted_by)
    fit_one = partial(model.fit, options=options)
    contexts = plan_contexts(fit_one, data, plan.plain_part(data.inputs), support, cache, key)
    explainer = Explainer(plan, pool.frame, options.seed) if options.explain else None
    return FittedModel(model.name, pool.labels.classes, plan, contexts, explainer=explainer)


def calibrate(fitted: FittedModel, model: Model, support: Support) -> FittedModel:
    """Adds what the options want fitted on held-out rows: a calibration, intervals or sets."""
    pool, options = support.pool, support.pool.options
    if not (options.calibrate or options.coverage):
        return fitted
    held = _hold_out(model, replace(support, pool=pool.with_frozen_readers()))
    if options.calibrate:
        fitted = replace(fitted, calibration=fit_temperature(held.values, held.truth, held.weight))
    if not options.coverage:
        return fitted
    if pool.target.is_classification:
        return replace(fitted, sets=Sets(held, fitted.calibration, options.coverage))
    plain = fitted.plan.plain(pool.frame.take(held.rows))
    varies = bool(fitted.plan.columns)
    bounds = pool.target.sign_bounds
    return replace(fitted, intervals=Intervals(held, plain, varies, bounds, options.coverage))


def splitter_of(pool: Pool) -> Splitter:
    """Random folds, in which the copies of a row stay together."""
    plan = ColumnPlan(pool.features, pool.options, may_be_empty=True)
    return Splitter(find_copies(plan.numbers(plan.plain(pool.frame)), pool.target))


def _hold_out(model: Model, support: Support) -> HeldOut:
    """Predicts rows of the support itself, with everything fitted again without them."""
    pool, options = support.pool, support.pool.options
    enough = max(ENOUGH_ROWS, 20 / (1 - (options.coverage or 0)))
    splits: list[Split] = []
    for train, test in splitter_of(pool).split(pool.target, FOLDS, options.seed):
        if sum(len(split.test) for split in splits) < enough:
            splits.append(Split(train, subsample(test, int(5 * enough), options.seed)))
    bare = replace(options, calibrate=False, coverage=None, explain=False)
    support = replace(support, pool=replace(pool, options=bare))

    def fit_and_predict(train: Ints, test: Ints) -> Floats:
        set_stage("predicting held-out context rows")
        rest = support.take(train)
        try:
            fold = fit(model, rest, shared=False)
        except NothingToLearnError:
            values = np.tile(rest.pool.target.mean(), (len(test), 1))
        else:
            values = fold.predict(pool.frame.take(test)).values
        return align_classes(values, rest.pool.labels.classes, pool.labels.classes)

    if not splits:  # a context of one row
        return HeldOut(np.arange(1), pool.target.mean()[None], pool.target, pool.weight)
    rows = np.concatenate([split.test for split in splits])
    values = out_of_fold(splits, fit_and_predict)
    return HeldOut(rows, values, pool.target.take(rows), pool.weight[rows])


def validation_splits(pool: Pool, folds: int) -> list[Split]:
    """Forward in time where there is a time_col, and stratified otherwise."""
    if pool.options.time_col:
        splitter = Splitter(np.arange(len(pool)), pool.time, pool.weight)
    else:
        splitter = splitter_of(pool)
    splits = splitter.split(pool.target, folds, pool.options.seed)
    if not splits:
        raise NothingToLearnError(
            "The context cannot be split into rows to learn from and rows to test on. It needs two "
            "rows or more, and with time_col two different times."
        )
    return splits
