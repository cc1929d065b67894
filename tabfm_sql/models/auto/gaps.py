"""Fills the gaps in a model's numeric inputs, for the models that cannot read a gap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Standardiser
from tabfm_sql.data.inputs import Inputs

EM_STEPS, EM_ROWS = 5, 2000
SHRINKAGE = 0.005  # added to each variance, as a share of it
LIMIT = 8  # standard deviations


class GaussianFill:
    """Each gap gets its conditional mean under a multivariate Gaussian, which is fitted by EM.

    The label takes no part, so that the context's rows are filled just as a query's are.
    """

    def __init__(self, context: Inputs) -> None:
        self._numbers = np.flatnonzero(~context.is_category)
        self._standardise = Standardiser(context.x[:, self._numbers])
        z, is_gap = self._read(context.x[:EM_ROWS])
        self._precision = np.eye(z.shape[1])
        for _ in range(EM_STEPS if is_gap.any() else 1):
            filled, uncertainty = self._conditional(z, is_gap)
            covariance = (filled.T @ filled + uncertainty) / len(z)
            ridge = np.diag(SHRINKAGE * np.diag(covariance) + 1e-6)
            self._precision = np.linalg.inv(covariance + ridge).astype(np.float64)

    def __call__(self, inputs: Inputs) -> Inputs:
        rows = np.flatnonzero(np.isnan(inputs.x).any(1))
        if not len(rows):
            return inputs
        x, (z, is_gap) = inputs.x.copy(), self._read(inputs.x[rows])
        means = self._conditional(z, is_gap)[0].clip(-LIMIT, LIMIT)
        means = means * self._standardise.spread + self._standardise.mean
        cells = np.ix_(rows, self._numbers)
        x[cells] = np.where(is_gap, means, x[cells])
        return replace(inputs, x=x)

    def _read(self, x: Floats) -> tuple[Floats, Flags]:
        numbers = x[:, self._numbers]
        return self._standardise(numbers, LIMIT).astype(np.float64), np.isnan(numbers)

    def _conditional(self, z: Floats, is_gap: Flags) -> tuple[Floats, Floats]:
        """``z``, whose gaps are 0, with their means; and the sum of their covariances."""
        z, pull, total = z.copy(), z @ self._precision, np.zeros_like(self._precision)
        counts = is_gap.sum(1)
        for count in np.unique(counts[counts > 0]):  # rows with as many gaps are solved at once
            rows = np.flatnonzero(counts == count)[:, None]
            gaps = np.nonzero(is_gap[rows[:, 0]])[1].reshape(-1, count)
            block = gaps[:, :, None], gaps[:, None, :]
            covariance = np.linalg.inv(self._precision[block])
            z[rows, gaps] = -np.einsum("rab,rb->ra", covariance, pull[rows, gaps])
            np.add.at(total, block, covariance)
        return z, total
