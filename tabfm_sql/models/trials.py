"""Tries models on held-out rows of one context, whose columns are already encoded."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats, Ints
from tabfm_sql.evaluation.folds import deal
from tabfm_sql.evaluation.metrics import error_of
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Fit, Predictor
from tabfm_sql.models.part import Part, class_shares

FOLDS = 5
# Folds are scored until this many rows are, and of each no more than that many.
ENOUGH_ROWS, MOST_ROWS = 1500, 4000


class Tried(NamedTuple):
    held_out: Floats  # the predictions for `Trials.rows`
    finish: Callable[[], Predictor]  # fits the model that will answer queries
    read: int  # how many of the context's rows that one learns from


class Trials:
    def __init__(self, inputs: Inputs, target: Target, seed: int) -> None:
        self.target, self.seed, self.size = target, seed, len(target.values)
        self.splits = deal(inputs.x[:, ~inputs.is_category], target, FOLDS, seed)
        needed = -(-ENOUGH_ROWS // len(self.splits[0][1]))
        # Each fold's test rows, as far as they are scored.
        self.tests = [self.sample(MOST_ROWS, test) for _, test in self.splits[:needed]]
        self.rows = np.concatenate(self.tests)
        self.truth = Target(target.values[self.rows], target.classes)

    def sample(self, most: int, rows: Ints | None = None) -> Ints:
        """Up to ``most`` of the rows, evenly over the classes or the range of amounts."""
        rows = np.arange(self.size) if rows is None else rows
        if len(rows) <= most:
            return rows
        ties = np.random.default_rng(self.seed).random(len(rows))
        spaced = ((np.arange(most) + 0.5) * len(rows) / most).astype(int)
        return np.sort(rows[np.lexsort((ties, self.target.values[rows]))[spaced]])

    def fit(self, fit: Fit, inputs: Inputs, most: int, rows: Ints | None = None) -> Part:
        activity.pulse()
        rows, target = self.sample(most, rows), self.target
        shares = class_shares(target, rows, np.ones(self.size)) if target.classes else None
        return Part(fit, inputs, target, rows, shares)

    def held_out(self, fit: Fit, inputs: Inputs, most: int) -> Floats:
        return np.vstack(
            [
                self.fit(fit, inputs, most, learn).predict(inputs.take(test))
                for (learn, _), test in zip(self.splits, self.tests, strict=False)
            ]
        )

    def error(self, held_out: Floats) -> float:
        return error_of(held_out, self.truth, np.ones(len(self.rows)))
