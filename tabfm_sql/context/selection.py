"""The support: the rows of a pool that a model will read, in one context or several."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from tabfm_sql.context.neighbourhoods import BORROWED_SHARE, divide
from tabfm_sql.context.pool import GROUP, PARTITION, STRATEGY, WEIGHT, Pool, release_unused
from tabfm_sql.context.sampling import sample_rows
from tabfm_sql.data.arrays import Ints, rank_within
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.errors import DataError
from tabfm_sql.features.readers import NumberReader
from tabfm_sql.options import Options

ALL, CHUNKED, NEAREST = "all", "chunked", "nearest"
# How many contexts' worth of rows each strategy takes from the pool.
CONTEXTS = {"uniform": 1, "stratified": 1, CHUNKED: 4, NEAREST: 8}


class Budget(Protocol):
    """How much context a model can afford."""

    max_context: int
    is_light: bool  # whether several contexts cost so little that it has them by default


@dataclass(frozen=True)
class Support:
    pool: Pool  # the chosen rows and their weights
    group: Ints  # each row's context, from 0
    strategy: str

    def take(self, rows: Ints) -> Support:
        group = np.unique(self.group[rows], return_inverse=True)[1]
        return Support(self.pool.take(rows), group, self.strategy)

    @cached_property
    def sha256(self) -> str:
        """Of the features, label, weights, contexts and strategy, and of the group_by columns."""
        extra = [
            Column((WEIGHT,), "DOUBLE", Kind.FRACTION, pa.array(self.pool.weight)),
            Column((GROUP,), "BIGINT", Kind.INTEGER, pa.array(self.group)),
        ]
        for name in self.pool.options.group_by or ():
            extra += self.pool.frame.named(name)
        frame = Frame([*self.pool.features, self.pool.label, *extra], len(self.pool))
        return hashlib.sha256(f"{self.strategy} {frame.sha256()}".encode()).hexdigest()


def strategy_of(options: Options, model: Budget) -> str:
    if options.support != "auto":
        return options.support
    # Several contexts would reach several times as far into the past.
    return "stratified" if options.half_life or not model.is_light else NEAREST


def rows_wanted(options: Options, model: Budget) -> int:
    return (options.max_context or model.max_context) * CONTEXTS[strategy_of(options, model)]


def choose_support(pool: Pool, model: Budget, seed: int) -> Support:
    if pool.is_stored:
        return _as_stored(pool)
    size, strategy = pool.options.max_context or model.max_context, strategy_of(pool.options, model)
    if len(pool) <= size:
        return _in_canonical_order(pool, np.zeros(len(pool), np.int64), ALL)
    classes = pool.target.outputs if pool.target.is_classification else 0
    if strategy == NEAREST and classes > size * BORROWED_SHARE / 2:
        strategy = "stratified"  # a neighbourhood could not hold a floor of every class
    if pool.weight.max() > 1:  # the stream sampled it, without regard to the order of its columns
        pool = pool.take(pool.canonical_order(by_name=True))
    rows, weight = sample_rows(pool, size * CONTEXTS[strategy], seed, strategy != "uniform")
    pool = replace(pool.take(rows), weight=weight)
    rng = np.random.default_rng(seed)
    group = np.zeros(len(pool), np.int64)
    if strategy == CHUNKED:  # the rows of each class go to the contexts in turn
        order = np.lexsort((rng.random(len(pool)), pool.target.values))
        group[order] = np.arange(len(pool)) % -(-len(pool) // size)
    elif strategy == NEAREST:
        size = size - int(size * BORROWED_SHARE) if classes else size
        group = divide(pool, size, seed)
        # Rows too alike to be divided may overfill a neighbourhood. Each class's first row stays.
        order = rng.permutation(len(pool))
        if classes:
            order = order[np.argsort(rank_within(pool.target.values[order]) > 0, kind="stable")]
        kept = np.sort(order[rank_within(group[order]) < size])
        weight = weight * np.maximum(np.bincount(group) / size, 1)[group]
        pool, group = replace(pool, weight=weight).take(kept), group[kept]
    support = _in_canonical_order(pool, group, strategy)
    del pool
    release_unused(len(group))
    return support


def _in_canonical_order(pool: Pool, group: Ints, strategy: str) -> Support:
    """Puts the rows in an order that depends on nothing outside the support."""
    # Rounding hides the order in which the pool's weights were summed.
    weight = pool.weight.astype(np.float32).astype(np.float64)
    support = Support(replace(pool, weight=weight), group, strategy)
    if strategy == ALL and not pool.is_stored:
        return support  # in order already
    ties = np.lexsort((weight, group))  # decides between equal rows
    return support.take(ties[support.pool.take(ties).canonical_order()])


def _as_stored(pool: Pool) -> Support:
    if any(len(column.values.unique()) > 1 for column in pool.frame.named(PARTITION)):
        raise DataError(
            "The context is the support of several partitions. Pass the same partition_by as to "
            "AI_SUPPORT, or their rows would be mixed."
        )
    found = [pool.frame.named(name) for name in (WEIGHT, GROUP, STRATEGY)]
    if all(len(parts) == 1 and parts[0].values.null_count == 0 for parts in found):
        weight, group = (NumberReader("DOUBLE")(parts[0]) for parts in found[:2])
        strategy, *others = found[2][0].values.unique().to_pylist()
        if (weight > 0).all() and not others and strategy in (ALL, *CONTEXTS):
            return _in_canonical_order(
                replace(pool, weight=weight), np.unique(group, return_inverse=True)[1], strategy
            )
    raise DataError(
        f"The context's {WEIGHT}, {GROUP} and {STRATEGY} are not as one AI_SUPPORT call gave "
        "them. Drop the three to use the rows as a new pool."
    )
