"""Target encoding: what a column of many categories, or of free text, says about the label.

A code among thousands means nothing to the network, so it reads an estimate of the label instead.
A context row's estimate is made without its own fold. Otherwise the estimate would contain the
row's label, and the network would trust it far more than it deserves on new rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Column
from tabfm_sql.features.readers import CategoryReader, counts_of, map_distinct
from tabfm_sql.features.text.spelling import plain
from tabfm_sql.runtime.cancellation import check_cancelled

FOLDS = 10
SMOOTHING = 2.0  # rows' worth of the overall mean in each category's estimate
MAX_NGRAMS = 2048
RIDGE_PENALTY = 0.5
MAX_CHARACTERS = 1000
TOPICS = 4


class TargetEncoding(Protocol):
    """Each method gives ([rows, any] plain features, [rows, outputs] estimates less the mean).

    ``targets`` is [rows, outputs]: one-hot classes, or the standardised target.
    """

    role: str
    width: int  # of the plain features

    def fit(self, column: Column, targets: Floats, folds: Ints) -> tuple[Floats, Floats]: ...

    def __call__(self, column: Column) -> tuple[Floats, Floats]: ...


def beats_chance(estimates: Floats, targets: Floats) -> bool:
    """Whether out-of-fold estimates agree with the labels by over two standard errors.

    Two rows of one category each hold the other's label, which doubles the variance of a chance
    agreement. The network does not know that, and would take one for a signal.
    """
    agreement = (estimates * (targets - targets.mean(0))).sum(1)
    return bool(agreement.sum() > 2 * np.sqrt(2 * np.square(agreement).sum()))


def _held_out(folds: Ints) -> Iterator[Ints]:
    return (np.flatnonzero(folds == fold) for fold in np.unique(folds))


class TargetStatistics:
    """A category's smoothed mean label, and how many rows stand behind it.

    scikit-learn's TargetEncoder shrinks towards each fold's own mean, which tells the network a
    row's fold, and it does not give the counts.
    """

    role, width = "many categories", 1

    def __init__(self, column: Column) -> None:
        self._read = CategoryReader(column, min_rows=1)

    def fit(self, column: Column, targets: Floats, folds: Ints) -> tuple[Floats, Floats]:
        codes, centred = self._read(column).astype(int), targets - targets.mean(0)
        self._counts, self._sums = self._tally(codes, centred)
        support, estimates = np.empty((len(codes), 1)), np.empty_like(centred)
        for held in _held_out(folds):
            counts, sums = self._tally(codes[held], centred[held])
            support[held], estimates[held] = _estimate(
                (self._counts - counts)[codes[held]], (self._sums - sums)[codes[held]]
            )
        return support, estimates

    def __call__(self, column: Column) -> tuple[Floats, Floats]:
        codes = self._read(column).astype(int)
        # NULL is a category like any other, in the last row. An unseen value counts no rows.
        known = ((codes >= 0) | np.asarray(column.values.is_null()))[:, None]
        return _estimate(self._counts[codes] * known, self._sums[codes] * known)

    def _tally(self, codes: Ints, centred: Floats) -> tuple[Floats, Floats]:
        size = len(self._read.codes) + 1
        counts, sums = np.zeros((size, 1)), np.zeros((size, centred.shape[1]))
        np.add.at(counts, codes, 1)
        np.add.at(sums, codes, centred)
        return counts, sums


def _estimate(counts: Floats, sums: Floats) -> tuple[Floats, Floats]:
    return np.log1p(counts), np.where(counts > 0, sums / (counts + SMOOTHING), 0)


class NGrams:
    """A ridge regression on the text's character n-grams, and their main directions."""

    role, width = "text", TOPICS

    def fit(self, column: Column, targets: Floats, folds: Ints) -> tuple[Floats, Floats]:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import
        from sklearn.utils.extmath import randomized_svd

        self._vectorizer = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(3, 4), max_features=MAX_NGRAMS, sublinear_tf=True
        ).fit([_clean(text) for text in counts_of(column.values)])
        grams = self._grams(column)
        self._topics = randomized_svd(grams, min(TOPICS, *grams.shape), random_state=0)[2].T
        self.width = self._topics.shape[1]
        self._weights, estimates = _ridge(grams, targets - targets.mean(0), folds)
        return grams @ self._topics, estimates

    def __call__(self, column: Column) -> tuple[Floats, Floats]:
        grams = self._grams(column)
        return grams @ self._topics, grams @ self._weights

    def _grams(self, column: Column) -> Any:
        texts = [""]

        def number(text: object) -> int:
            texts.append(_clean(str(text)))
            return len(texts) - 1

        rows = map_distinct(column.values, number, null=0).astype(int)
        return self._vectorizer.transform(texts)[rows]


def _clean(text: str) -> str:
    return plain(text[:MAX_CHARACTERS])


def _ridge(grams: Any, targets: Floats, folds: Ints) -> tuple[Floats, Floats]:
    """Weights from all rows, and each fold's estimates from the others.

    A fold's equations are the whole's less its own rows' part, so the rows are multiplied out twice
    and not once for each fold.
    """
    from scipy.linalg import cho_factor, cho_solve

    def solve(products: Any, right: Floats) -> Floats:
        check_cancelled()
        return np.asarray(cho_solve(cho_factor(products, check_finite=False), right))

    rows, width = grams.shape
    estimates = np.empty_like(targets)
    if rows < width:  # the same regression, with one unknown for each row
        kernel = (grams @ grams.T).toarray() + RIDGE_PENALTY * np.eye(rows)
        for held in _held_out(folds):
            rest = np.setdiff1d(np.arange(rows), held)
            estimates[held] = kernel[np.ix_(held, rest)] @ solve(
                kernel[np.ix_(rest, rest)], targets[rest]
            )
        return grams.T @ solve(kernel, targets), estimates
    products = (grams.T @ grams).toarray() + RIDGE_PENALTY * np.eye(width)
    right = grams.T @ targets
    for held in _held_out(folds):
        own = grams[held]
        estimates[held] = own @ solve(
            products - (own.T @ own).toarray(), right - own.T @ targets[held]
        )
    return solve(products, right), estimates
