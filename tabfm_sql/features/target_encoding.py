"""Target encoding: what a column of many categories, or of free text, says about the label.

A code among thousands means nothing to the network, so it reads an estimate of the label instead.
A context row's estimate is made from its split's training rows alone. Otherwise it would contain
the row's label, and the network would trust it far more than it deserves on new rows.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Protocol

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, Standardiser
from tabfm_sql.data.frame import Column
from tabfm_sql.data.splits import Split
from tabfm_sql.features.readers import CategoryReader, counts_of, map_distinct
from tabfm_sql.features.text.spelling import plain
from tabfm_sql.features.text.tfidf import TfIdf
from tabfm_sql.runtime.cancellation import check_cancelled

ENCODING_FOLDS = 10
SMOOTHING = 2.0  # rows' worth of the overall mean in each category's estimate
ROWS_PER_COVARIATE = 10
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


def net_of_covariates(entities: Column, targets: Floats, numbers: Floats) -> Floats:
    """The targets, less what a line in ``numbers`` explains of their differences within an entity.

    A patient's few visits then show the patient's own level, whatever doses they happened to have.
    """
    _, entity = np.unique(CategoryReader(entities, min_rows=1)(entities), return_inverse=True)
    sizes = np.bincount(entity)
    if not 0 < numbers.shape[1] <= (len(entity) - len(sizes)) / ROWS_PER_COVARIATE:
        return targets
    z = Standardiser(numbers)(numbers, limit=4).astype(np.float64)
    within = np.column_stack([c - (np.bincount(entity, c) / sizes)[entity] for c in z.T])
    penalty = ROWS_PER_COVARIATE * np.eye(z.shape[1])
    return targets - z @ np.linalg.solve(within.T @ within + penalty, within.T @ targets)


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

    Leaving a few rows out has a closed form in the inverse for all rows, which spares a solve.
    """
    from scipy.linalg import inv, solve  # slow to import

    rows, width = grams.shape
    is_dual = rows < width  # the same regression, with one unknown for each row
    products = (grams @ grams.T if is_dual else grams.T @ grams).toarray()
    products[np.diag_indices(len(products))] += RIDGE_PENALTY
    inverse = inv(products, check_finite=False, assume_a="pos")
    solution = inverse @ (targets if is_dual else grams.T @ targets)
    estimates, fit = np.zeros_like(targets), partial(solve, check_finite=False, assume_a="pos")
    for train, test in splits:
        check_cancelled()
        out = np.setdiff1d(np.arange(rows), train)
        if is_dual:
            missed = fit(inverse[np.ix_(out, out)], solution[out])
        elif len(out) < width:
            left = grams[out]
            kept = np.eye(len(out)) - left @ (left @ inverse).T
            missed = fit(kept, targets[out] - left @ solution)
        else:
            own, others = grams[train], grams[out]
            if len(train) < len(out):
                of_train = (own.T @ own).toarray() + RIDGE_PENALTY * np.eye(width)
            else:
                of_train = products - (others.T @ others).toarray()
            estimates[test] = grams[test] @ fit(of_train, own.T @ targets[train])
            continue
        estimates[test] = targets[test] - missed[np.searchsorted(out, test)]
    return grams.T @ solution if is_dual else solution, estimates
