"""Target encoding: what a column of many categories, or of free text, says about the label.

A code among thousands means nothing to the network, so it reads an estimate of the label instead.
A context row's estimate is made from its split's training rows alone. Otherwise it would contain
the row's label, and the network would trust it far more than it deserves on new rows.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, Standardiser
from tabfm_sql.data.frame import Column
from tabfm_sql.data.splits import Split
from tabfm_sql.features.readers import CategoryReader

ENCODING_FOLDS = 10
SMOOTHING = 2.0  # rows' worth of the overall mean in each category's estimate
ROWS_PER_COVARIATE = 10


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
