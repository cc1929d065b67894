"""The one way in which rows are held out, and the one loop that predicts them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints, rank_within
from tabfm_sql.data.target import Target
from tabfm_sql.runtime.cancellation import check_cancelled

FOLDS = 5


class Split(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True)
class Splitter:
    """Holds rows out so that they lie as far from the rest as the query's rows will.

    By default folds are random. With ``groups``, no row is tested on its own group's other rows.
    With ``time``, each is tested on rows whose labels were known by its time.
    """

    groups: Ints | None = None
    time: Floats | None = None
    known_at: Floats | None = None  # when each label became known; by default at its time
    weight: Floats | None = None  # how many rows each stands for, so that periods are equally large
    # Groups that are dealt evenly to random folds, so that each keeps as many rows as it can.
    spread: Ints | None = None

    @property
    def is_random(self) -> bool:
        return self.groups is None and self.time is None

    def take(self, rows: Ints) -> Splitter:
        per_row = {name: part[rows] for name, part in vars(self).items() if part is not None}
        return Splitter(**per_row)

    def split(self, target: Target, folds: int, seed: int) -> list[Split]:
        """For validation. Fewer than ``folds``, or none, where the rows are too few."""
        first, place = self.distinct_groups(len(target))
        strata = target.values if self.spread is None else self.spread
        fold = _stratified_folds(strata[first], folds, seed)[place]
        if self.time is None:
            return _usable(_leave_out(fold == each) for each in range(folds))
        splits = []
        for number, (train, test) in enumerate(self._periods(folds)):
            # Groups that first appear in the period cost no training row, so all are tested.
            is_new = ~np.isin(place[test], place[train])
            splits.append(self._apart(train, test[is_new | (fold[test] == number)]))
        return _usable(splits)

    def split_somehow(self, target: Target, folds: int, seed: int) -> list[Split]:
        """As `split`, but at random where all rows came at one time or are of one group."""
        splitters = (self, Splitter(self.groups), Splitter())
        return next(filter(None, (each.split(target, folds, seed) for each in splitters)), [])

    def cover(self, rows: int, folds: int, seed: int) -> list[Split]:
        """For target encoding: every row is tested once, but for those that nothing came before.

        These folds are not stratified, since a row's fold would then betray its label.
        """
        first, place = self.distinct_groups(rows)
        fold = np.random.default_rng(seed).permutation(len(first))[place] % folds
        if self.time is None:
            return _usable(_leave_out(fold == each) for each in range(folds))
        periods = self._periods(folds)
        if self.groups is None:
            return periods
        halves = (
            (train, test[fold[test] % 2 == half]) for train, test in periods for half in (0, 1)
        )
        return _usable(self._apart(*half) for half in halves)

    def distinct_groups(self, rows: int) -> tuple[Ints, Ints]:
        """The first row of each group, and for each row its group's place among those."""
        if self.groups is None:
            return np.arange(rows), np.arange(rows)
        return np.unique(self.groups, return_index=True, return_inverse=True)[1:]

    def _apart(self, train: Ints, test: Ints) -> Split:
        if self.groups is None:
            return Split(train, test)
        return Split(train[~np.isin(self.groups[train], self.groups[test])], test)

    def _periods(self, count: int) -> list[Split]:
        """Of about equal size, each with the rows whose labels were known when it began."""
        assert self.time is not None
        time = self.time
        known_at = time if self.known_at is None else self.known_at
        weight = np.ones(len(time)) if self.weight is None else self.weight
        testable = np.unique(time[(time > time.min()) & (time >= known_at.min())])
        if not len(testable):
            return []
        order = np.argsort(time, kind="stable")
        reached = np.cumsum(weight[order]) / weight.sum()
        at = np.searchsorted(reached, np.arange(1, count + 1) / (count + 1) + 1e-9)
        starts = np.unique(np.maximum(time[order[at.clip(max=len(time) - 1)]], testable[0]))
        return [
            Split(
                np.flatnonzero((time < start) & (known_at <= start)),
                np.flatnonzero((time >= start) & (time < end)),
            )
            for start, end in zip(starts, [*starts[1:], np.inf], strict=True)
        ]


def known_only(splits: Iterable[Split], groups: Ints) -> list[Split]:
    """Without the test rows whose group has no training row."""
    return _usable(Split(a, b[np.isin(groups[b], groups[a])]) for a, b in splits)


def _leave_out(is_test: Flags) -> Split:
    return Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))


def _usable(splits: Iterable[Split]) -> list[Split]:
    return [split for split in splits if len(split.train) and len(split.test)]


def _stratified_folds(labels: np.ndarray, folds: int, seed: int) -> Ints:
    """Each row's fold. Every fold gets its share of each class, or of each range of numbers."""
    rng, rows = np.random.default_rng(seed), len(labels)
    order = np.lexsort((rng.random(rows), labels))
    rounds = -(-rows // folds)
    fold = np.empty(rows, np.int64)
    fold[order] = rng.permuted(np.tile(np.arange(folds), (rounds, 1)), axis=1).ravel()[:rows]
    return fold


def subsample(rows: Ints, count: int, seed: int | np.random.Generator) -> Ints:
    """Up to ``count`` of the rows, in order."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:count])


def subsample_by_class(
    target: Target, weight: Floats, rows: Ints, count: int, seed: int | np.random.Generator
) -> tuple[Ints, Floats]:
    """Up to ``count`` of the rows, with all of a rare class's, and weights that undo that."""
    if len(rows) <= count or not target.is_classification:
        chosen = subsample(rows, count, seed)
        return chosen, weight[chosen]
    shuffled = np.random.default_rng(seed).permutation(rows)
    labels = target.values[shuffled]
    # A third of the sample is shared equally among the classes, as far as they have the rows.
    is_forced = rank_within(labels) < max(1, count // (3 * target.outputs))
    chosen = np.sort(shuffled[np.argsort(~is_forced, kind="stable")[:count]])
    whole, kept = (
        np.bincount(target.values[at], weight[at], target.outputs) for at in (rows, chosen)
    )
    return chosen, weight[chosen] * (whole / np.where(kept > 0, kept, 1))[target.values[chosen]]


def out_of_fold[Side](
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
