"""Predictions for labelled rows that were not in the context, on which errors are measured."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.splits import FOLDS, Split, known_only, out_of_fold, subsample_by_class
from tabfm_sql.data.target import Target
from tabfm_sql.errors import DataError
from tabfm_sql.options import Options

ENOUGH_ROWS = 2000  # more held-out rows would barely move a calibration or a quantile
ENOUGH_OF_A_CLASS = 200


class HeldOut(NamedTuple):
    rows: Ints
    values: Floats  # [rows, classes] or [rows, 1]
    truth: Target
    weight: Floats
    fold: Ints
    groups: Ints | None = None
    is_forward: bool = False

    @property
    def cluster(self) -> Ints | None:
        """Each row's period or group, whose rows err together."""
        return self.fold if self.is_forward else self.groups


def check_size(rows: int, coverage: float) -> None:
    needed = max(2, math.ceil(coverage / (1 - coverage) - 1e-9))
    if rows < needed:
        raise DataError(
            f"coverage := {coverage} needs a context of at least {needed:,} rows, and this one has "
            f"{rows:,}. Ask for less coverage, or add rows."
        )


def hold_out(
    data: TrainingSet,
    weight: Floats,
    known: Ints | None,
    options: Options,
    fit_and_predict: Callable[[Ints, Ints], Floats],
) -> HeldOut:
    """With ``known`` groups, only rows whose group has other rows to learn from are predicted."""
    target, is_forward = data.target, data.splitter.time is not None
    rarest_event = min(
        1 - (options.coverage or 0), *(min(q, 1 - q) for q in options.quantiles or [0.5])
    )
    enough = max(ENOUGH_ROWS, 20 / rarest_event)
    if options.horizon and not data.splitter.split(target, FOLDS, options.seed):
        raise DataError(
            "No label of the context was known before another row's time, so errors on later rows "
            "cannot be measured. Pass a history that is longer than the horizon."
        )
    every = data.splitter.split_somehow(target, FOLDS, options.seed)
    if known is not None:
        every = known_only(every, known) or every
    splits: list[Split] = []
    weights: list[Floats] = []
    for train, test in every:
        rows = np.concatenate([np.zeros(0, int), *(split.test for split in splits)])
        # Each period errs in its own way, so all of them are needed.
        if is_forward or len(rows) < enough or _lacks_a_class(target, rows):
            most = int(enough if is_forward else 5 * enough)
            test, of_test = subsample_by_class(target, weight, test, most, options.seed)
            splits.append(Split(train, test))
            weights.append(of_test)
    if not splits:  # a context of one row
        return HeldOut(np.arange(1), target.mean()[None], target, weight, np.zeros(1, int))
    rows = np.concatenate([split.test for split in splits])
    fold = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    groups = data.splitter.take(rows).groups
    values = out_of_fold(splits, fit_and_predict)
    return HeldOut(
        rows, values, target.take(rows), np.concatenate(weights), fold, groups, is_forward
    )


def _lacks_a_class(target: Target, rows: Ints) -> bool:
    """Whether one of a few classes has too few of ``rows`` to set its own threshold by."""
    if not target.is_classification or target.outputs > 10:
        return False
    return bool(
        np.bincount(target.values[rows], minlength=target.outputs).min() < ENOUGH_OF_A_CLASS
    )


def weighted_quantile(values: Floats, weight: Floats, share: float) -> float:
    """The least value with that share of the weight at or below it. Past 1, the largest."""
    order = np.argsort(values, kind="stable")
    reached = np.cumsum(weight[order]) / weight.sum()
    return float(values[order[np.searchsorted(reached[:-1], share)]])


def conformal_quantile(
    scores: Floats, weight: Floats, coverage: float, rows: float | None = None
) -> float:
    """The least score that a new row stays within with that probability.

    ``rows`` is how many independent rows the scores are worth, by default all of them.
    """
    rows = rows or len(scores)
    return weighted_quantile(scores, weight, (coverage - 1e-9) * (rows + 1) / rows)


def effective_rows(values: Floats, cluster: Ints | None) -> float:
    """How many independent rows would pin the mean of ``values`` down as well as these do."""
    if cluster is None:
        return len(values)
    _, place = np.unique(cluster, return_inverse=True)
    centred, clusters = values - values.mean(), place.max() + 1
    if clusters < 2 or not centred.any():
        return len(values)
    inflation = np.square(np.bincount(place, centred)).sum() / np.square(centred).sum()
    return float(np.clip(len(values) * (1 - 1 / clusters) / inflation, clusters, len(values)))
