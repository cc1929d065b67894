"""The range of each numeric column in a context, and how the label moves with it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, Standardiser
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import Target

MAX_ROWS, MAX_COLUMNS = 5000, 100  # of the linear fit
MAX_LEVELS = 12  # of one category, each of which gets a column there


@dataclass(frozen=True)
class Ranges:
    low: Floats
    high: Floats

    @classmethod
    def fit(cls, inputs: Inputs) -> Ranges:
        low, high = np.fmin.reduce(inputs.x), np.fmax.reduce(inputs.x)
        has_range = ~inputs.is_category & ~np.isnan(low)
        return cls(np.where(has_range, low, -np.inf), np.where(has_range, high, np.inf))

    def clip(self, inputs: Inputs) -> Inputs:
        return replace(inputs, x=inputs.x.clip(self.low, self.high))

    def excess(self, inputs: Inputs) -> Floats:
        """[rows, columns]: how far above the range, or below it if negative. A gap is inside."""
        return np.nan_to_num(inputs.x - inputs.x.clip(self.low, self.high))


@dataclass(frozen=True)
class LinearFit:
    """A ridge regression of the standardised label, on a sample of the rows."""

    rows: Ints
    slopes: Floats  # for each column of ``x``, in its own unit; 0 for a category
    spreads: Floats  # each column's standard deviation
    residuals: Floats  # of ``rows``

    @classmethod
    def fit(cls, inputs: Inputs, target: Target) -> LinearFit:
        rows = subsample(np.arange(len(target)), MAX_ROWS, 0)
        flat, y = inputs.take(rows).flat(), target.scaled()[rows]
        y, standardise = y - y.mean(), Standardiser(flat.x)
        z = standardise(flat.x).astype(np.float64)
        most = min(MAX_COLUMNS, max(1, len(rows) // 4))
        used = np.argsort(-np.abs(y @ z), kind="stable")[:most]
        numbers = used[~flat.is_category[used]]
        levels = []
        for codes in flat.x[:, used[flat.is_category[used]]].T:
            values, counts = np.unique(codes, return_counts=True)
            levels.append(codes[:, None] == values[np.argsort(-counts, kind="stable")[:MAX_LEVELS]])
        design = np.hstack([z[:, numbers], *levels])
        design -= design.mean(0)
        penalty = np.where(np.arange(design.shape[1]) < len(numbers), 1e-3 * len(rows), 1)
        weights = np.linalg.solve(design.T @ design + np.diag(penalty), design.T @ y)
        slopes = np.zeros(flat.x.shape[1])
        slopes[numbers] = weights[: len(numbers)] / standardise.spread[numbers]
        width = inputs.x.shape[1]
        return cls(rows, slopes[:width], standardise.spread[:width], y - design @ weights)
