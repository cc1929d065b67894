"""Scores a model on rows that it has not seen, with everything fitted anew for each split."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabfm_sql.arrays import Floats
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.evaluation import metrics
from tabfm_sql.evaluation.folds import at_most, splits
from tabfm_sql.evaluation.held_out import in_classes
from tabfm_sql.features.frame import Kind
from tabfm_sql.features.labels import Target
from tabfm_sql.features.readers import CategoryReader, counts_of
from tabfm_sql.models.base import Model
from tabfm_sql.prediction.answers import Answerer
from tabfm_sql.prediction.problem import Problem
from tabfm_sql.support.pool import Pool, Rows
from tabfm_sql.support.selection import ALL, Support, choose_support

BATCH_ROWS = 8192
MOST_TESTED = 100_000  # in cross-validation, for which a trained model brings a larger pool
REDRAWN_SHARE = 0.8  # of a pool that fits whole into the context


class Trial(NamedTuple):
    learn: Pool
    test: Pool


@dataclass(frozen=True)
class Evaluation:
    rows: int
    seconds: float
    scores: dict[str, float]
    baseline: dict[str, float]
    spread: dict[str, dict[str, float]] | None
    pictures: dict[str, Any]


def cross_validation(pool: Pool) -> list[Trial]:
    pool = pool.settled()
    pairs = splits(pool, pool.options.folds)
    most, seed = MOST_TESTED // len(pairs), pool.options.seed
    return [Trial(pool.take(learn), pool.take(at_most(most, test, seed))) for learn, test in pairs]


def against(pool: Pool, rows: Rows) -> Trial:
    """``rows`` are a test table's. Their classes are matched to the pool's as categories are."""
    test = Pool.read(rows, replace(pool.options, task=pool.task), known_task=True)
    if test is None:
        raise NothingToLearnError("The test table has no row with a label. Give it some.")
    if not pool.labels.classes:
        return Trial(pool, test)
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
    return Trial(pool, test.updated([label]))


def evaluate(model: Model, trials: list[Trial]) -> Evaluation:
    """The scores are of all test rows together, from the support that AI_PREDICT would choose."""
    classes = list(
        dict.fromkeys(c for trial in trials for side in trial for c in side.labels.classes)
    )
    actual = np.vstack([_as_predicted(test, classes) for _, test in trials])
    truth = Target(actual.argmax(1) if classes else actual[:, 0], len(classes))
    weight = np.concatenate([test.rows.weight for _, test in trials])

    started = time.perf_counter()
    predicted = np.vstack([_predict(model, trial, 0, classes) for trial in trials])
    seconds = time.perf_counter() - started
    draws = [metrics.score(predicted, truth, weight)]
    for draw in range(1, trials[0].learn.options.draws):
        again = np.vstack([_predict(model, trial, draw, classes) for trial in trials])
        draws.append(metrics.score(again, truth, weight))

    baseline = metrics.score(
        np.vstack([_guess(*trial, classes) for trial in trials]), truth, weight
    )
    if "roc_auc" in baseline:
        baseline["roc_auc"] = 0.5  # the folds' priors differ a little, which ranks nothing
    spread = {
        name: {f"p{q}": float(np.percentile([d[name] for d in draws], q)) for q in (5, 50, 95)}
        for name in draws[0]
    }
    pictures = metrics.pictures(predicted, truth, weight, classes)
    return Evaluation(
        len(weight), seconds, draws[0], baseline, spread if draws[1:] else None, pictures
    )


def _as_predicted(pool: Pool, classes: list[str]) -> Floats:
    target = pool.labels.target
    return (
        in_classes(target.matrix(), pool.labels.classes, classes)
        if classes
        else target.values[:, None]
    )


def _guess(learn: Pool, test: Pool, classes: list[str]) -> Floats:
    """The classes' shares, or the mean, for every row."""
    mean = learn.rows.weight / learn.rows.weight.sum() @ _as_predicted(learn, classes)
    return np.tile(mean, (len(test), 1))


def _predict(model: Model, trial: Trial, draw: int, classes: list[str]) -> Floats:
    learn, test = trial
    try:
        problem = Problem(model, _draw_support(model, learn, draw))
    except NothingToLearnError:
        if len(learn) > 20:  # not just a fold too small to vary
            raise
        return _guess(learn, test, classes)
    test.frame.require(problem.columns, "test table")
    answer = Answerer(problem)
    batches = np.array_split(np.arange(len(test)), -(-len(test) // BATCH_ROWS))
    predicted = np.vstack([answer(test.frame.take(rows)).predicted for rows in batches])
    problem.forget()
    return in_classes(predicted, problem.labels.classes, classes)


def _draw_support(model: Model, pool: Pool, draw: int) -> Support:
    seed = pool.options.seed + draw
    support = choose_support(pool, model, seed)
    if draw == 0 or (support.strategy != ALL and len(support.pool) < REDRAWN_SHARE * len(pool)):
        return support
    size = max(1, round(REDRAWN_SHARE * len(support.pool)))
    return support.take(np.sort(np.random.default_rng(seed).permutation(len(support.pool))[:size]))
