"""The one way in which rows are held out, and the one loop that predicts them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.target import Target
from tabfm_sql.runtime.cancellation import check_cancelled

FOLDS = 5

Side = TypeVar("Side")


class Split(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True)
class Splitter:
    """Knows which of some rows must stay together, and in which order they came."""

    groups: Ints  # rows with the same number share a fold
    time: Floats | None = None  # with it, folds look forward
    weight: Floats | None = None  # how many rows each stands for, so that periods are equally large

    def take(self, rows: Ints) -> Splitter:
        per_row = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **{name: part[rows] for name, part in per_row.items()})

    def split(self, target: Target, folds: int, seed: int) -> list[Split]:
        """Fewer than ``folds``, or none, where the rows are too few."""
        if self.time is not None:
            weight = np.ones(len(target)) if self.weight is None else self.weight
            return _forward_folds(self.time, weight, folds)
        first, place = self.distinct_groups()
        fold = _stratified_folds(target.values[first], folds, seed)[place]
        sides = (fold == each for each in range(folds))
        splits = (Split(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in sides)
        return [split for split in splits if len(split.train) and len(split.test)]

    def random_folds(self, folds: int, seed: int) -> Ints:
        """Each row's fold, without regard to its label. A stratified fold would betray that."""
        first, place = self.distinct_groups()
        return np.random.default_rng(seed).permutation(len(first))[place] % folds

    def distinct_groups(self) -> tuple[Ints, Ints]:
        """The first row of each group, and for each row its group's place among those."""
        return np.unique(self.groups, return_index=True, return_inverse=True)[1:]


def _stratified_folds(labels: np.ndarray, folds: int, seed: int) -> Ints:
    """Each row's fold. Every fold gets its share of each class, or of each range of numbers."""
    rng, rows = np.random.default_rng(seed), len(labels)
    order = np.lexsort((rng.random(rows), labels))
    rounds = -(-rows // folds)
    fold = np.empty(rows, np.int64)
    fold[order] = rng.permuted(np.tile(np.arange(folds), (rounds, 1)), axis=1).ravel()[:rows]
    return fold


def _forward_folds(time: Floats, weight: Floats, folds: int) -> list[Split]:
    """Periods of about equal size, each tested on what came strictly before it."""
    later = np.unique(time)[1:]
    if not len(later):
        return []
    order = np.argsort(time, kind="stable")
    reached = np.cumsum(weight[order]) / weight.sum()
    at = np.searchsorted(reached, np.arange(1, folds + 1) / (folds + 1) + 1e-9)
    starts = np.unique(np.maximum(time[order[at.clip(max=len(time) - 1)]], later[0]))
    return [
        Split(np.flatnonzero(time < start), np.flatnonzero((time >= start) & (time < end)))
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True)
    ]


def subsample(rows: Ints, count: int, seed: int | np.random.Generator) -> Ints:
    """Up to ``count`` of the rows, in order."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:count])


def out_of_fold(
    splits: Iterable[tuple[Side, Side]], fit_and_predict: Callable[[Side, Side], Floats]
) -> Floats:
    """``fit_and_predict(train, test)`` for each split, with the test rows one after another.

    The rows are the last axis but one.
    """
    parts = []
    for train, test in splits:
        check_cancelled()
        parts.append(fit_and_predict(train, test))
    return np.concatenate(parts, axis=-2)
