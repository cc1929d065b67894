"""Columns that trees would need many splits to make: ratios, products and distances from a mean."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Floats, Standardiser
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.models.matrices import Native

NUMBERS, GROUPINGS = 5, 3  # of the most important columns
MIN_VALUES, MAX_GROUPS = 6, 64
TAIL = 0.005  # is cut off each end, since a ratio's would take most of the random thresholds


class Interactions(Native):
    """The columns, three mixes of each pair of numbers, and each number less a group's mean."""

    def __init__(self, context: Inputs, importance: Floats) -> None:
        flat = context.flat()
        x, order = flat.x, np.argsort(-importance, kind="stable").tolist()
        values = np.array([len(np.unique(column)) for column in x.T])
        self._numbers = [
            at for at in order if values[at] >= MIN_VALUES and not flat.is_category[at]
        ]
        del self._numbers[NUMBERS:]
        self._units = Standardiser(x).spread[self._numbers]
        self._means = []
        for at in [at for at in order if 2 < values[at] <= MAX_GROUPS][:GROUPINGS]:
            keys, group = np.unique(x[:, at], return_inverse=True)
            others = [number for number in self._numbers if number != at]
            filled = np.where(np.isnan(x[:, others]), np.nanmedian(x[:, others], 0), x[:, others])
            sums = np.eye(len(keys))[group].T @ filled
            self._means.append((at, keys, others, sums / np.bincount(group)[:, None]))
        known = (column[~np.isnan(column)] for column in self._made(x).T)
        ends = [np.quantile(each, [TAIL, 1 - TAIL]) if len(each) else [0, 0] for each in known]
        self._ends = np.array(ends, float).reshape(-1, 2).T
        super().__init__(self._widened(context))

    def __call__(self, inputs: Inputs) -> NDArray[np.float32]:
        return super().__call__(self._widened(inputs))

    def _widened(self, inputs: Inputs) -> Inputs:
        flat = inputs.flat()
        made = self._made(flat.x).clip(*self._ends)
        return Inputs(np.hstack([flat.x, made]), np.pad(flat.is_category, (0, made.shape[1])))

    def _made(self, x: Floats) -> Floats:
        """A ratio to zero is NaN. A value between the groups' keys counts as the next key."""
        with np.errstate(all="ignore"):
            scaled = (x[:, self._numbers] / self._units).T
            made = [mix for a, b in combinations(scaled, 2) for mix in (a / b, a * b, a - b)]
            for at, keys, others, means in self._means:
                group = np.searchsorted(keys, x[:, at]).clip(max=len(keys) - 1)
                made.extend((x[:, others] - means[group]).T)
        stacked = np.reshape(made, (len(made), len(x))).T
        return np.where(np.abs(stacked) < 1e150, stacked, np.nan)
