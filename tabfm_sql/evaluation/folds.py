"""Splits of a pool into rows to learn from and rows to test on."""

from __future__ import annotations

import numpy as np

from tabfm_sql.arrays import Floats, Ints
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.copies import originals
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import ColumnPlan
from tabfm_sql.support.pool import Pool

Split = tuple[Ints, Ints]


def splits(pool: Pool, folds: int) -> list[Split]:
    """Forward in time where there is a time_col, and stratified otherwise."""
    found = forward(pool, folds) if pool.options.time_col else stratified(pool, folds)
    if not found:
        raise NothingToLearnError(
            "The context cannot be split into rows to learn from and rows to test on. It needs two "
            "rows or more, and with time_col two different times."
        )
    return found


def stratified(pool: Pool, folds: int) -> list[Split]:
    try:
        plan = ColumnPlan(pool.features, pool.options)
        numbers = plan.numbers(plan.plain(pool.frame))
    except NothingToLearnError:
        numbers = np.empty((len(pool), 0))
    return deal(numbers, pool.labels.target, folds, pool.options.seed)


def deal(numbers: Floats, target: Target, folds: int, seed: int) -> list[Split]:
    """Each fold gets its share of each class, or of each range of amounts. Copies stay together."""
    first, place = originals(numbers, target)
    rng, rows = np.random.default_rng(seed), len(first)
    order = np.lexsort((rng.random(rows), target.values[first]))
    rounds = -(-rows // folds)
    fold = np.empty(rows, np.int64)
    fold[order] = rng.permuted(np.tile(np.arange(folds), (rounds, 1)), axis=1).ravel()[:rows]
    sides = (fold[place] == each for each in range(folds))
    pairs = [(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in sides]
    return [(learn, test) for learn, test in pairs if len(learn) and len(test)]


def at_most(count: int, test: Ints, seed: int | np.random.Generator) -> Ints:
    """A sample of a fold's test rows, in order."""
    return np.sort(np.random.default_rng(seed).permutation(test)[:count])


def forward(pool: Pool, folds: int) -> list[Split]:
    """Periods of about equal size, each tested on what came strictly before it."""
    time, weight = pool.rows.time, pool.rows.weight
    order = np.argsort(time, kind="stable")
    reached = np.cumsum(weight[order]) / weight.sum()
    at = np.searchsorted(reached, np.arange(1, folds + 1) / (folds + 1) + 1e-9)
    later = np.unique(time)[1:]
    starts = (
        np.unique(np.maximum(time[order[at.clip(max=len(time) - 1)]], later[:1]))
        if len(later)
        else later
    )
    ends = [*starts[1:], np.inf][: len(starts)]
    return [
        (np.flatnonzero(time < start), np.flatnonzero((time >= start) & (time < end)))
        for start, end in zip(starts, ends, strict=True)
    ]
