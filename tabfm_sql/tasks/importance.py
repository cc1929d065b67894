"""AI_IMPORTANCE: how much the error on held-out rows grows when one feature is shuffled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabfm_sql.context.partitions import Key
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import choose_support
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Frame
from tabfm_sql.data.metrics import error_of
from tabfm_sql.data.splits import subsample_by_class
from tabfm_sql.data.target import align_classes
from tabfm_sql.fitted.explanation import feature_names
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.routing import Regime
from tabfm_sql.fitted.structure import Structure
from tabfm_sql.models.base import Model
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.tasks.call import Call, Row

THIRDS = 3  # folds
TEST_ROWS, TEST_ROWS_IF_LOPSIDED = 300, 600  # of a fold
RARE_SHARE = 0.05
SHUFFLES = 4


def run(call: Call) -> list[Row]:
    def ranked(key: Key, pool: Pool) -> list[Row]:
        rows = sorted(_importances(call.model, pool), key=lambda row: -row["importance"])
        return [row | {"partition": call.partitions.show(key)} for row in rows]

    return call.partitions.each(ranked)


def _importances(model: Model, pool: Pool) -> list[Row]:
    """Each feature with the mean and deviation of the growth in log loss or RMSE.

    Where there are groups, the held-out rows are of new entities. Only for their key, which says
    nothing about a new one, are they of known entities.
    """
    pool = pool.with_frozen_readers()
    structure = Structure(pool)
    names = feature_names(structure.plan(Regime()), "AI_IMPORTANCE")
    growth = _measure(model, pool, structure, Regime(is_new=structure.grouping is not None), names)
    if structure.key and structure.key.name in names:
        growth |= _measure(model, pool, structure, Regime(), [structure.key.name])
    unit = pool.target.scaler.spread
    return [
        {
            "feature": name,
            "importance": float(each.mean() * unit),
            "importance_std": float(each.std(ddof=1) * unit),
        }
        for name, each in growth.items()
    ]


def _measure(
    model: Model, pool: Pool, structure: Structure, regime: Regime, names: list[str]
) -> dict[str, Floats]:
    """The growth for each of the features and each shuffle, in deviations of a numeric label."""
    splits, most = structure.validation_splits(regime, THIRDS), TEST_ROWS_IF_LOPSIDED
    if not _is_lopsided(pool):  # else every row of the rare class is needed, and more of the others
        splits, most = splits[-1:], TEST_ROWS
    rng, total = np.random.default_rng(pool.options.seed), 0.0
    growth = {name: np.zeros(SHUFFLES) for name in names}
    for train, fold in splits:
        test, weight = subsample_by_class(pool.target, pool.weight, fold, most, rng)
        if structure.splitter(regime).is_random:
            train = np.setdiff1d(np.arange(len(pool)), test)
        support = choose_support(pool.take(train), model, pool.options.seed)
        fitter = Fitter(model, support, structure.grouping)
        routes = fitter.routing.route(pool.frame.take(test))
        fitted = fitter.fitted(max(routes, key=lambda regime: len(routes[regime])))
        # A shuffled value comes from any row of the fold, whichever classes the test rows are of.
        donors = [rng.choice(fold, len(test), replace=False) for _ in range(SHUFFLES)]
        others = pool.frame.take(np.concatenate(donors))
        for name, found in _growth(fitted, names, pool, test, weight, others):
            growth[name] += found * weight.sum()
        total += weight.sum()
    return {name: each / total for name, each in growth.items()}


def _is_lopsided(pool: Pool) -> bool:
    target = pool.target
    has_few_classes = target.is_classification and target.outputs <= 10
    return has_few_classes and bool(target.mean().min() < RARE_SHARE)


def _growth(
    fitted: FittedModel, wanted: list[str], pool: Pool, test: Ints, weight: Floats, others: Frame
) -> Iterator[tuple[str, Floats]]:
    truth, unit, names = pool.target.take(test), pool.target.scaler.spread, fitted.plan.names

    def error(values: Floats) -> float:
        values = align_classes(values, fitted.classes, pool.labels.classes)
        return error_of(values, truth, weight) / unit

    inputs, shuffled = fitted.plan(pool.frame.take(test)), fitted.plan(others)
    base = error(fitted.predict_inputs(inputs).values)
    kept = inputs.take(np.tile(np.arange(len(test)), SHUFFLES))
    for feature, name in enumerate(names):
        check_cancelled()
        if name not in wanted:
            continue
        mixed = fitted.plan.mix(kept, shuffled, (np.arange(len(names)) != feature)[None])
        each = np.split(fitted.predict_inputs(mixed).values, SHUFFLES)
        yield name, np.array([error(values) - base for values in each])
