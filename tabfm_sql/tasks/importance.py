"""AI_IMPORTANCE: how much the error on held-out rows grows when one feature is shuffled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabfm_sql.context.partitions import Key
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import choose_support
from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.metrics import error_of
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import align_classes
from tabfm_sql.fitted.explanation import feature_names
from tabfm_sql.fitted.fit import fit, validation_splits
from tabfm_sql.models.base import Model
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.tasks.call import Call, Row

TEST_ROWS = 300
SHUFFLES = 4


def run(call: Call) -> list[Row]:
    def ranked(key: Key, pool: Pool) -> list[Row]:
        rows = sorted(_importances(call.model, pool), key=lambda row: -row["importance"])
        return [row | {"partition": call.partitions.show(key)} for row in rows]

    return call.partitions.each(ranked)


def _importances(model: Model, pool: Pool) -> Iterator[Row]:
    """Each feature with the mean and deviation of the growth in log loss or RMSE."""
    pool = pool.with_frozen_readers()
    train, test = validation_splits(pool, 3)[-1]
    rng = np.random.default_rng(pool.options.seed)
    test = subsample(test, TEST_ROWS, rng)
    if not pool.options.time_col:
        train = np.setdiff1d(np.arange(len(pool)), test)
    fitted = fit(model, choose_support(pool.take(train), model, pool.options.seed))
    names = feature_names(fitted.plan, "AI_IMPORTANCE")
    truth, weight, unit = pool.target.take(test), pool.weight[test], pool.target.scaler.spread

    def error(values: Floats) -> float:
        values = align_classes(values, fitted.classes, pool.labels.classes)
        return error_of(values, truth, weight) / unit

    inputs = fitted.plan(pool.frame.take(test))
    base = error(fitted.predict_inputs(inputs).values)
    rows = np.tile(np.arange(len(test)), SHUFFLES)
    kept = inputs.take(rows)
    shuffled = inputs.take(rng.permuted(rows.reshape(SHUFFLES, -1), axis=1).ravel())
    for feature, name in enumerate(names):
        check_cancelled()
        mixed = fitted.plan.mix(kept, shuffled, (np.arange(len(names)) != feature)[None])
        each = np.split(fitted.predict_inputs(mixed).values, SHUFFLES)
        growth = [error(values) - base for values in each]
        mean, deviation = unit * float(np.mean(growth)), unit * float(np.std(growth, ddof=1))
        yield {"feature": name, "importance": mean, "importance_std": deviation}
