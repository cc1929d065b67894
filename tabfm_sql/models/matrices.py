"""Inputs as the matrices that other libraries read. Every statistic comes from the context."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Floats, Standardiser
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.runtime import memory

KNOTS = 256  # of a column's distribution, between which ranks are interpolated
CELLS_AT_ONCE = 1 << 21


class Native:
    """For libraries that know categories and gaps: a column each, and NaN for unknown.

    They work in fp32, in which 1e9 plus noise is a constant, so numbers are centred and scaled.
    """

    def __init__(self, context: Inputs) -> None:
        context = context.flat()
        self.is_category = context.is_category
        self.categories: list[int] = np.flatnonzero(self.is_category).tolist()
        # Here and below, only a part at a time, since a pool may fill much of the memory.
        parts = [context.x[:, some] for some in _slices(context.x.shape[1], len(context.x))]
        centre = np.concatenate([[], *(np.nanmedian(part, axis=0) for part in parts)])
        spread = np.concatenate([[], *(Standardiser(part).spread for part in parts)])
        self._centre = np.where(self.is_category, 0, centre)
        self._spread = np.where(self.is_category, 1, spread)

    def __call__(self, inputs: Inputs) -> NDArray[np.float32]:
        given = inputs.flat().x
        x = np.empty_like(given, np.float32)
        for rows in _slices(*given.shape):
            with np.errstate(over="ignore"):
                z = (given[rows] - self._centre) / self._spread
            x[rows] = z.clip(-1e6, 1e6, out=z)
        x[(x < 0) & self.is_category] = np.nan
        return x


def _slices(count: int, cells_each: int) -> list[slice]:
    step = max(CELLS_AT_ONCE // max(cells_each, 1), 1)
    return [slice(first, first + step) for first in range(0, count, step)]


class Dense:
    """For any estimator: numbers near zero, flags for their gaps, and one-hot categories.

    With ``ranks``, each number also comes as its rank in the context, which lets a line bend.
    """

    def __init__(self, context: Inputs, ranks: bool = False) -> None:
        context = context.flat()
        self._is_category = context.is_category
        codes, numbers = context.x[:, self._is_category], context.x[:, ~self._is_category]
        self._standardise = Standardiser(numbers)
        self._has_gaps = np.isnan(numbers).any(0)
        levels = [np.unique(column) for column in codes.T]
        levels = [each[1:] if len(each) == 2 else each for each in levels]
        self._levels = np.concatenate([[], *levels])
        self._owners = np.repeat(np.arange(len(levels)), np.array([*map(len, levels)], int))
        self._ranks = [_mid_ranks(column) for column in numbers.T] if ranks else []
        self.numbers = numbers.shape[1]  # the first columns; with ranks, as many again follow
        self.width = self.numbers + len(self._ranks) + self._has_gaps.sum() + len(self._levels)

    def __call__(self, inputs: Inputs) -> Floats:
        x = inputs.flat().x
        memory.require(
            3 * 8 * len(x) * int(self.width),
            f"A matrix of {len(x):,} rows and {self.width:,} columns, with one for each category,",
            "Lower max_context, or use the model 'lightgbm'",
        )
        codes, numbers = x[:, self._is_category], x[:, ~self._is_category]
        z = 3 * np.arcsinh(self._standardise(numbers) / 3)  # a far value does not decide alone
        ranks = [np.interp(numbers[:, at], *known) for at, known in enumerate(self._ranks)]
        flags = np.isnan(numbers[:, self._has_gaps]), codes[:, self._owners] == self._levels
        return np.column_stack([z.astype(np.float64), *map(np.nan_to_num, ranks), *flags])


def _mid_ranks(column: Floats) -> tuple[Floats, Floats]:
    """Some of the values, and their ranks with a mean of 0 and a deviation near 1."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    ranks = ((np.cumsum(counts) - counts / 2) / counts.sum() - 0.5) * np.sqrt(12)
    at = np.linspace(0, len(values) - 1, min(KNOTS, len(values))).round().astype(int)
    return values[at], ranks[at]
