"""AI_EVALUATE: scores a model on rows that it has not seen, fitted anew for each split."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabfm_sql.context.partitions import Key
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import ALL, Support, choose_support
from tabfm_sql.data import metrics
from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Frame, Kind
from tabfm_sql.data.splits import out_of_fold, subsample
from tabfm_sql.data.target import Target, align_classes
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.readers import CategoryReader, counts_of
from tabfm_sql.fitted.fit import calibrate, fit, validation_splits
from tabfm_sql.models.base import Model
from tabfm_sql.runtime.progress import notify
from tabfm_sql.tasks.call import Call, Row

BATCH_ROWS = 8192
MAX_TESTED = 100_000  # in cross-validation, for which a trained model brings a larger pool
REDRAWN_SHARE = 0.8  # of a pool that fits whole into the context


class Fold(NamedTuple):
    train: Pool
    test: Pool


def run(call: Call, test_table: Frame | None) -> list[Row]:
    partitions, untested = call.partitions, {}
    if test_table:
        test_table.require(partitions.key_columns, "test table")
        untested = partitions.route(test_table)

    def score(key: Key, pool: Pool) -> Iterator[Row]:
        if test_table is None:
            folds = _cross_validation(pool)
        else:
            rows = untested.pop(key, np.zeros(0, np.int64))
            folds = [Fold(pool, _test_pool(pool, test_table.take(rows)))]
        for name, model in zip(call.model_names, call.models, strict=True):
            known = {"model": name, "partition": partitions.show(key), "task": pool.task}
            yield known | _evaluate(model, folds, shared=test_table is not None)

    table = partitions.each(score)
    if left := sum(map(len, untested.values())):
        notify(f"{left:,} test rows are in partitions without a context, and are not scored.")
    return table


def _cross_validation(pool: Pool) -> list[Fold]:
    pool = pool.with_frozen_readers()
    splits = validation_splits(pool, pool.options.folds)
    most, seed = MAX_TESTED // len(splits), pool.options.seed
    return [
        Fold(pool.take(train), pool.take(subsample(test, most, seed))) for train, test in splits
    ]


def _test_pool(pool: Pool, frame: Frame) -> Pool:
    """A test table's labelled rows. Their classes are matched to the pool's as categories are."""
    test = Pool.of(frame, replace(pool.options, task=pool.task)).labelled(is_checked=True)
    if test is None:
        raise NothingToLearnError("The test table has no row with a label. Give it some.")
    if not pool.target.is_classification:
        return test
    name_of = dict(zip(counts_of(pool.label.values), pool.labels.classes, strict=True))
    read = CategoryReader(pool.label, min_rows=1)
    known, own = [name_of[value] for value in read.codes], test.labels
    codes = read(test.label).astype(int)
    if codes.max() < 0 and not pool.options.partition_by:
        raise test.label.refuse(
            "has no class in the test table that it has in the context",
            "Write the classes alike on both sides",
        )
    written = (own.classes[at] for at in own.target.values)
    exact = {*pool.labels.classes}
    names = [
        name if name in exact or c < 0 else known[c] for name, c in zip(written, codes, strict=True)
    ]
    label = replace(test.label, kind=Kind.TEXT, values=pa.array(names, pa.large_string()))
    return test.updated([label])


def _evaluate(model: Model, folds: list[Fold], shared: bool) -> Row:
    """The scores are of all test rows together, from the support that AI_PREDICT would choose.

    If that support is ``shared`` with AI_PREDICT, so are its predictors.
    """
    classes = list(dict.fromkeys(c for fold in folds for side in fold for c in side.labels.classes))
    actual = np.vstack([_as_predicted(test, classes) for _, test in folds])
    truth = Target.of_numbers(actual[:, 0])
    if classes:
        truth = Target.of_classes(actual.argmax(1), len(classes))
    weight = np.concatenate([test.weight for _, test in folds])

    started = time.perf_counter()
    predicted = out_of_fold(folds, partial(_predict, model, classes, 0, shared))
    seconds = time.perf_counter() - started
    draws = [metrics.score(predicted, truth, weight)]
    for draw in range(1, folds[0].train.options.draws):
        again = out_of_fold(folds, partial(_predict, model, classes, draw, False))
        draws.append(metrics.score(again, truth, weight))

    baseline = metrics.score(out_of_fold(folds, partial(_guess, classes)), truth, weight)
    if "roc_auc" in baseline:
        baseline["roc_auc"] = 0.5  # the folds' priors differ a little, which ranks nothing
    spread = {
        name: {f"p{q}": float(np.percentile([d[name] for d in draws], q)) for q in (5, 50, 95)}
        for name in draws[0]
    }
    return draws[0] | {
        "rows": len(weight),
        "seconds": seconds,
        "baseline": baseline,
        "spread": spread if draws[1:] else None,
        "pictures": json.dumps(metrics.pictures(predicted, truth, weight, classes)),
    }


def _as_predicted(pool: Pool, classes: list[str]) -> Floats:
    """What a perfect model would predict for the pool's rows."""
    if not classes:
        return pool.target.values[:, None]
    return align_classes(pool.target.matrix(), pool.labels.classes, classes)


def _guess(classes: list[str], train: Pool, test: Pool) -> Floats:
    """The classes' shares, or the mean, for every row."""
    mean = train.weight / train.weight.sum() @ _as_predicted(train, classes)
    return np.tile(mean, (len(test), 1))


def _predict(
    model: Model, classes: list[str], draw: int, shared: bool, train: Pool, test: Pool
) -> Floats:
    try:
        support = _draw_support(model, train, draw)
        fitted = fit(model, support, shared)
    except NothingToLearnError:
        if len(train) > 20:  # not just a fold too small to vary
            raise
        return _guess(classes, train, test)
    test.frame.require(fitted.plan.columns, "test table")
    fitted = calibrate(fitted, model, support)
    batches = np.array_split(np.arange(len(test)), -(-len(test) // BATCH_ROWS))
    values = np.vstack([fitted.predict(test.frame.take(rows)).values for rows in batches])
    return align_classes(values, fitted.classes, classes)


def _draw_support(model: Model, pool: Pool, draw: int) -> Support:
    seed = pool.options.seed + draw
    support = choose_support(pool, model, seed)
    if draw == 0 or (support.strategy != ALL and len(support.pool) < REDRAWN_SHARE * len(pool)):
        return support
    rows = len(support.pool)
    return support.take(subsample(np.arange(rows), max(1, round(REDRAWN_SHARE * rows)), seed))
