"""Linear models of a sparse matrix with thousands of columns, quick enough to fit in every fold."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.runtime.cancellation import check_cancelled

RIDGE_PENALTY = 1.0
RIDGE_OUTPUTS = 8  # each takes a solve of its own
TOTAL_RATE = 18.0  # the learning rate times the passes
MAX_BATCH, MIN_BATCHES = 128, 16
MAX_OVERLAP = 8  # a batch's rows times their mean product, past which its steps overshoot


class SparseLinear:
    """Estimates of the targets less their mean: ridge regression, or softmax for many classes."""

    def __init__(self, x: Any, targets: Floats, passes: int, dropout: float) -> None:
        """More ``passes`` over the rows take smaller steps, to a softmax of the same sharpness."""
        self._mean = targets.mean(0)
        self._is_softmax = targets.shape[1] > RIDGE_OUTPUTS
        if self._is_softmax:
            self._bias = np.log(self._mean.clip(0.5 / len(targets))).astype(np.float32)
            self._weights = _descend(x, targets.argmax(1), self._bias, passes, dropout)
        else:
            from sklearn.linear_model import Ridge  # slow to import

            line = Ridge(RIDGE_PENALTY, solver="sparse_cg", tol=1e-3).fit(x, targets - self._mean)
            self._weights, self._bias = np.atleast_2d(line.coef_).T.copy(), line.intercept_

    def __call__(self, x: Any) -> Floats:
        scores = (x @ self._weights + self._bias).astype(np.float64)
        return softmax(scores) - self._mean if self._is_softmax else scores


def _descend(
    x: Any, labels: np.ndarray, bias: np.ndarray, passes: int, dropout: float
) -> np.ndarray:
    """Stochastic gradient descent with dropout. A step touches only the terms of its batch."""
    from scipy.sparse import csr_array  # slow to import

    rng, rows = np.random.default_rng(0), len(labels)
    size = np.clip(MAX_OVERLAP / (np.square(x.mean(0)).sum() + 1e-9), 8, MAX_BATCH)
    count = min(max(int(rows / size), MIN_BATCHES), rows)
    batches = [(x[some], labels[some]) for some in np.array_split(rng.permutation(rows), count)]
    weights = np.zeros((x.shape[1], len(bias)), np.float32)
    order = np.concatenate([rng.permutation(count) for _ in range(passes)])
    rates = np.linspace(TOTAL_RATE / passes, 0, len(order), endpoint=False)
    for at, rate in zip(order, rates, strict=True):
        check_cancelled()
        batch, truth = batches[at]
        kept = np.flatnonzero(rng.random(batch.nnz, np.float32) > dropout)
        terms, places = np.unique(batch.indices[kept], return_inverse=True)
        parts = batch.data[kept] / (1 - dropout), places, np.searchsorted(kept, batch.indptr)
        narrow, own = csr_array(parts, (len(truth), len(terms))), weights[terms]
        miss = softmax(narrow @ own + bias)
        miss[np.arange(len(truth)), truth] -= 1
        weights[terms] = own - narrow.T @ (rate * miss).astype(np.float32)
    return weights
