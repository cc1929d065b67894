"""Tries candidate models on held-out rows of one context, whose columns are already encoded."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.metrics import error_of
from tabfm_sql.data.splits import FOLDS, Split, out_of_fold
from tabfm_sql.models.base import Fit, Predictor
from tabfm_sql.models.subset import SubsetPredictor
from tabfm_sql.runtime.batching import SMALL_ROWS, together
from tabfm_sql.runtime.cancellation import check_cancelled

SCORED_ROWS = 1500  # once this many are scored, the remaining folds are not
MANY_CLASSES = 10  # with more, a row says more and a fold costs more, so half as many are enough
MAX_FOLD_ROWS = 4000  # that are scored in one fold
FORWARD_FOLDS = 4


class Candidate(NamedTuple):
    held_out: Floats  # the predictions for `CrossValidation.rows`
    refit: Callable[[], Predictor]  # fits the model that will answer queries
    training_rows: int  # how many of the context's rows that one learns from
    trust: float = 1  # how much weight it is expected to earn, beside others of as many rows


class CrossValidation:
    def __init__(self, data: TrainingSet, seed: int, every_period: bool = False) -> None:
        self.data, self.seed = data, seed
        self.splits = data.splitter.split_somehow(data.target, FOLDS, seed)
        if data.splitter.time is not None:
            # The latest periods are most like the query's, and the first has least to learn from.
            self.splits = self.splits[::-1][:FORWARD_FOLDS]
        enough = SCORED_ROWS if data.target.outputs <= MANY_CLASSES else SCORED_ROWS // 2
        needed = -(-enough // len(self.splits[0].test))
        if every_period and data.splitter.time is not None:
            needed = len(self.splits)
        # The first splits, with those of their test rows that are scored.
        self.scored = [
            Split(train, self.sample(MAX_FOLD_ROWS, test)) for train, test in self.splits[:needed]
        ]
        self.rows = np.concatenate([split.test for split in self.scored])
        self.truth = data.target.take(self.rows)

    def first_fold(self) -> CrossValidation:
        """The same, as if it had no other fold. Its rows are the first of ``rows``."""
        first = copy(self)
        first.splits, first.scored, first.rows = (
            self.splits[:1],
            self.scored[:1],
            self.scored[0].test,
        )
        first.truth = self.data.target.take(first.rows)
        return first

    def sample(self, most: int, rows: Ints | None = None) -> Ints:
        """Up to ``most`` of the rows, evenly over the classes or the range of the label."""
        rows = np.arange(len(self.data)) if rows is None else rows
        if len(rows) <= most:
            return rows
        ties = np.random.default_rng(self.seed).random(len(rows))
        spaced = ((np.arange(most) + 0.5) * len(rows) / most).astype(int)
        return np.sort(rows[np.lexsort((ties, self.data.target.values[rows]))[spaced]])

    def predict(self, fit: Fit, most: int) -> Floats:
        """For ``rows``, each from a model of up to ``most`` rows of the other folds."""

        def fit_and_predict(train: Ints, test: Ints) -> Floats:
            return self._fit(fit, most, train).predict(self.data.inputs.take(test)).values

        if len(self.data) > SMALL_ROWS:
            return out_of_fold(self.scored, fit_and_predict)
        return np.vstack(together(lambda split: fit_and_predict(*split), self.scored))

    def best_of(self, fits: Iterable[Fit], most: int) -> tuple[Floats, Fit]:
        """Tries them in order while the error falls. Gives the best one's predictions, and it."""
        best: tuple[Floats, Fit] | None = None
        for fit in fits:
            held_out = self.predict(fit, most)
            if best and self.error(held_out) > self.error(best[0]):
                break
            best = held_out, fit
        assert best
        return best

    def candidate(self, held_out: Floats, fit: Fit, most: int) -> Candidate:
        return Candidate(held_out, partial(self._fit, fit, most), min(most, len(self.data)))

    def error(self, held_out: Floats) -> float:
        return error_of(held_out, self.truth, np.ones(len(self.rows)))

    def _fit(self, fit: Fit, most: int, rows: Ints | None = None) -> Predictor:
        check_cancelled()
        return SubsetPredictor(fit, self.data, self.sample(most, rows))
