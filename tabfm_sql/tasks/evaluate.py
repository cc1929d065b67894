"""AI_EVALUATE: scores a model on rows that it has not seen, fitted anew for each split."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from tabfm_sql.data.splits import Split, known_only, out_of_fold, subsample
from tabfm_sql.data.target import Target, align_classes
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.groups import Grouping
from tabfm_sql.features.leaks import leak_warning
from tabfm_sql.features.readers import CategoryReader, counts_of
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.fitted.routing import Regime
from tabfm_sql.fitted.structure import FIND, Structure
from tabfm_sql.models.base import Model
from tabfm_sql.names import quote_text
from tabfm_sql.runtime.progress import notify
from tabfm_sql.tasks.call import Call, Row

FEW_POSITIVES = 30
MAX_TESTED = 100_000  # in cross-validation, for which a trained model brings a larger pool
REDRAWN_SHARE = 0.8  # of a pool that fits whole into the context


class Fold(NamedTuple):
    train: Pool
    test: Pool


@dataclass(frozen=True)
class Validation:
    """How one partition is tested."""

    split: str  # in words
    folds: list[Fold]
    known: list[Fold]  # where there are groups, further folds whose test rows are of known entities
    grouping: Grouping | None
    warnings: list[str]
    is_whole_pool: bool = False  # whether the model learns from what AI_PREDICT's would


def run(call: Call, test_table: Frame | None) -> list[Row]:
    partitions, untested = call.partitions, {}
    if test_table:
        test_table.require(partitions.key_columns, "test table")
        untested = partitions.route(test_table)

    def score(key: Key, pool: Pool) -> Iterator[Row]:
        if test_table is None:
            validation = _cross_validation(pool)
        else:
            test = _test_pool(pool, test_table.take(untested.pop(key, np.zeros(0, np.int64))))
            validation = Validation("test table", [Fold(pool, test)], [], FIND, [], True)
        for name, model in zip(call.model_names, call.models, strict=True):
            known = {"model": name, "partition": partitions.show(key), "task": pool.task}
            yield known | _evaluate(model, validation, partitions.positive)

    table = partitions.each(score)
    if left := sum(map(len, untested.values())):
        notify(f"{left:,} test rows are in partitions without a context, and are not scored.")
    return table


def _cross_validation(pool: Pool) -> Validation:
    pool, options = pool.with_frozen_readers(), pool.options
    structure = Structure(pool)
    structure.check_usable()

    def folds(splits: list[Split]) -> list[Fold]:
        most = MAX_TESTED // max(len(splits), 1)
        return [Fold(pool.take(a), pool.take(subsample(b, most, options.seed))) for a, b in splits]

    regime, ways, known = Regime(is_new=structure.grouping is not None), [], []
    if options.time_col:
        ways.append(f"forward by {options.time_col}")
    if structure.groups is not None:
        ways.append(f"grouped by {structure.describe()}")
        known = known_only(structure.validation_splits(Regime(), options.folds), structure.groups)
    warnings = []
    dates = [clock.column for clock in structure.clocks if clock.is_date]
    if dates and not options.time_col:
        warnings.append(
            f"The folds mix the dates of {dates[0].sql}. If you will predict later rows, write "
            f"time_col := {quote_text(dates[0].name)}, or these figures may flatter."
        )
    main = folds(structure.validation_splits(regime, options.folds))
    return Validation(", ".join(ways) or "random", main, folds(known), structure.grouping, warnings)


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


def _evaluate(model: Model, validation: Validation, positive: str | None) -> Row:
    """The scores are of all test rows together, from the support that AI_PREDICT would choose."""
    folds = validation.folds
    classes = [name for fold in folds for side in fold for name in side.labels.classes]
    classes = list(dict.fromkeys([*classes, positive] if classes and positive else classes))
    if len(classes) > 2:  # as a test table may make them
        positive = None
    about = classes.index(positive) if positive in classes else None
    leaks: dict[str, None] = {}

    def predict(draw: int, train: Pool, test: Pool) -> Floats:
        support = _draw_support(model, train, draw)
        shared = validation.is_whole_pool and not draw
        try:
            fitter = Fitter(model, support, validation.grouping, shares_predictors=shared)
        except NothingToLearnError:
            if len(train) > 20 and validation.is_whole_pool:  # not just a fold too small to vary
                raise
            return _guess(classes, train, test)
        test.frame.require(
            fitter.routing.columns_for(lambda name: bool(test.frame.named(name))), "test table"
        )
        values = fitter.predict(test.frame, classes)
        if not draw:
            regime = next(iter(fitter.routing.route(test.frame.take(np.arange(1)))))
            leaks.update(dict.fromkeys(fitter.fitted(regime).leaks))
        return values

    def scores(folds: list[Fold], predicted: Floats) -> dict[str, float]:
        return metrics.score(predicted, *_truth(folds, classes), about)

    started = time.perf_counter()
    predicted = out_of_fold(folds, partial(predict, 0))
    row: Row = {"seconds": time.perf_counter() - started, "split": validation.split}
    draws = [scores(folds, predicted)]
    for draw in range(1, folds[0].train.options.draws):
        draws.append(scores(folds, out_of_fold(folds, partial(predict, draw))))
    if draws[1:]:
        row["spread"] = {
            name: {f"p{q}": float(np.percentile([d[name] for d in draws], q)) for q in (5, 50, 95)}
            for name in draws[0]
        }
    if known := validation.known:
        of_known = out_of_fold(known, partial(predict, 0))
        row["known"] = {"rows": len(of_known), **scores(known, of_known)}

    truth, weight = _truth(folds, classes)
    row["baseline"] = scores(folds, out_of_fold(folds, partial(_guess, classes)))
    if "roc_auc" in row["baseline"]:  # the folds' priors differ a little, which ranks nothing
        unranked = metrics.score(np.ones_like(predicted), truth, weight, about)
        row["baseline"] |= {name: unranked[name] for name in ("roc_auc", "average_precision")}
    row["warnings"] = [*validation.warnings, *([leak_warning(list(leaks))] if leaks else [])]
    if classes:
        row["by_class"] = metrics.by_class(predicted, truth, weight, classes)
    if about is not None:
        is_positive = truth.values == about
        row["positive"] = positive
        row["thresholds"] = metrics.thresholds(predicted[:, about], is_positive, weight)
        if (count := int(is_positive.sum())) < FEW_POSITIVES:
            row["warnings"].append(
                f"The tested rows have only {count} of the class {quote_text(classes[about])}, "
                "which is too few for steady figures about it."
            )
    pictures = metrics.pictures(predicted, truth, weight, classes, about)
    return row | draws[0] | {"rows": len(truth), "pictures": json.dumps(pictures)}


def _truth(folds: list[Fold], classes: list[str]) -> tuple[Target, Floats]:
    """The labels of all the test rows, and their weights."""
    actual = np.vstack([_as_predicted(test, classes) for _, test in folds])
    weight = np.concatenate([test.weight for _, test in folds])
    if classes:
        return Target.of_classes(actual.argmax(1), len(classes)), weight
    return Target.of_numbers(actual[:, 0]), weight


def _as_predicted(pool: Pool, classes: list[str]) -> Floats:
    """What a perfect model would predict for the pool's rows."""
    if not classes:
        return pool.target.values[:, None]
    return align_classes(pool.target.matrix(), pool.labels.classes, classes)


def _guess(classes: list[str], train: Pool, test: Pool) -> Floats:
    return align_classes(train.guess(len(test)), train.labels.classes, classes)


def _draw_support(model: Model, pool: Pool, draw: int) -> Support:
    seed = pool.options.seed + draw
    support = choose_support(pool, model, seed)
    if draw == 0 or (support.strategy != ALL and len(support.pool) < REDRAWN_SHARE * len(pool)):
        return support
    rows = len(support.pool)
    return support.take(subsample(np.arange(rows), max(1, round(REDRAWN_SHARE * rows)), seed))
