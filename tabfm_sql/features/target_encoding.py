"""Target encoding: what a column of many categories, or of free text, says about the label.

A code among thousands means nothing to the network, so it reads an estimate of the label instead.
A context row's estimate is made from its split's training rows alone. Otherwise it would contain
the row's label, and the network would trust it far more than it deserves on new rows.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Column
from tabfm_sql.data.splits import Split
from tabfm_sql.features.readers import CategoryReader, counts_of, map_distinct
from tabfm_sql.features.text.spelling import plain
from tabfm_sql.features.text.tfidf import TfIdf
from tabfm_sql.runtime.cancellation import check_cancelled

ENCODING_FOLDS = 10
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

    def fit(
        self, column: Column, targets: Floats, splits: list[Split]
    ) -> tuple[Floats, Floats]: ...

    def __call__(self, column: Column) -> tuple[Floats, Floats]: ...


def beats_chance(estimates: Floats, targets: Floats) -> bool:
    """Whether out-of-fold estimates agree with the labels by over two standard errors.

    Two rows of one category each hold the other's label, which doubles the variance of a chance
    agreement. The network does not know that, and would take one for a signal.
    """
    agreement = (estimates * (targets - targets.mean(0))).sum(1)
    return bool(agreement.sum() > 2 * np.sqrt(2 * np.square(agreement).sum()))


class TargetStatistics:
    """A category's smoothed mean label, and how many rows stand behind it.

    scikit-learn's TargetEncoder shrinks towards each fold's own mean, which tells the network a
    row's fold, and it does not give the counts.
    """

    role, width = "many categories", 1

    def __init__(self, column: Column) -> None:
        self._read = CategoryReader(column, min_rows=1)

    def fit(self, column: Column, targets: Floats, splits: list[Split]) -> tuple[Floats, Floats]:
        codes, centred = self._read(column).astype(int), targets - targets.mean(0)
        self._counts, self._sums = self._tally(codes, centred)
        support, estimates = np.zeros((len(codes), 1)), np.zeros_like(centred)
        for train, test in splits:
            counts, sums = self._tally(codes[train], centred[train])
            support[test], estimates[test] = _estimate(counts[codes[test]], sums[codes[test]])
        return support, estimates

    def __call__(self, column: Column) -> tuple[Floats, Floats]:
        codes = self._read(column).astype(int)
        # NULL is a category like any other, in the last row. An unseen value counts no rows.
        known = ((codes >= 0) | np.asarray(column.values.is_null()))[:, None]
        return _estimate(self._counts[codes] * known, self._sums[codes] * known)

    def _tally(self, codes: Ints, centred: Floats) -> tuple[Floats, Floats]:
        size = len(self._read.codes) + 1
        from scipy.sparse import csc_array  # slow to import

        rows = len(codes)
        members = csc_array((np.ones(rows), codes % size, np.arange(rows + 1)), (size, rows))
        return members.sum(1)[:, None], members @ centred


def _estimate(counts: Floats, sums: Floats) -> tuple[Floats, Floats]:
    return np.log1p(counts), np.where(counts > 0, sums / (counts + SMOOTHING), 0)


class NGrams:
    """A ridge regression on the text's character n-grams, and their main directions."""

    role, width = "text", TOPICS

    def fit(self, column: Column, targets: Floats, splits: list[Split]) -> tuple[Floats, Floats]:
        from sklearn.utils.extmath import randomized_svd  # slow to import

        self._tfidf = TfIdf([_clean(text) for text in counts_of(column.values)], MAX_NGRAMS)
        grams = self._grams(column)
        self._topics = randomized_svd(grams, min(TOPICS, *grams.shape), random_state=0)[2].T
        self.width = self._topics.shape[1]
        self._weights, estimates = _ridge(grams, targets - targets.mean(0), splits)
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
        return self._tfidf(texts)[rows]


def _clean(text: str) -> str:
    return plain(text[:MAX_CHARACTERS])


def _ridge(grams: Any, targets: Floats, splits: list[Split]) -> tuple[Floats, Floats]:
    """Weights from all rows, and each fold's estimates from the others.

    The equations of a large training set are the whole's less the other rows' part, so that the
    rows are not multiplied out once for each fold.
    """
    from scipy.linalg import cho_factor, cho_solve

    def solve(products: Any, right: Floats) -> Floats:
        check_cancelled()
        return np.asarray(cho_solve(cho_factor(products, check_finite=False), right))

    rows, width = grams.shape
    estimates = np.zeros_like(targets)
    if rows < width:  # the same regression, with one unknown for each row
        kernel = (grams @ grams.T).toarray() + RIDGE_PENALTY * np.eye(rows)
        for train, test in splits:
            weights = solve(kernel[np.ix_(train, train)], targets[train])
            estimates[test] = kernel[np.ix_(test, train)] @ weights
        return grams.T @ solve(kernel, targets), estimates
    penalty = RIDGE_PENALTY * np.eye(width)
    products = (grams.T @ grams).toarray() + penalty
    for train, test in splits:
        own = grams[train]
        if len(train) < rows / 2:
            of_train = (own.T @ own).toarray() + penalty
        else:
            others = grams[np.setdiff1d(np.arange(rows), train)]
            of_train = products - (others.T @ others).toarray()
        estimates[test] = grams[test] @ solve(of_train, own.T @ targets[train])
    return solve(products, grams.T @ targets), estimates
