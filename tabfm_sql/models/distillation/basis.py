"""The student's features: piecewise-linear ramps of each number, and flags for gaps and categories.

Ramps between a column's quantiles (Gorishniy et al., 2022) let one layer bend each number freely,
level off beyond its range, and cost a clip each, where a rank would cost a binary search.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Floats, Ints, Standardiser
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.trends import Ranges

Singles = NDArray[np.float32]

# In training, a ramp is this small beside the number itself, so a column bends only if it must.
RAMP_SCALE = 0.12
MAX_STRETCH = 2  # deviations that one ramp adds to its number there, however long a tail it covers
MAX_RAMPS = 16  # of one column
WEAK = 0.08  # a column under this share of the highest importance is left straight
MIN_RAMP = 1e-4  # as a share of its distance from the median, so that fp32 resolves it


class Basis:
    def __init__(self, context: Inputs, ramps: Ints) -> None:
        """``ramps`` is the most that each column gets."""
        context = context.flat()
        x, is_category = context.x, context.is_category
        varying = context.varying()
        numbers = varying[~is_category[varying]]
        self._median, self._unit = np.zeros((2, x.shape[1], 1))
        self._median[numbers, 0] = np.nanmedian(x[:, numbers], axis=0)
        self._unit[:, 0] = np.where(is_category, 1, 1 / Standardiser(x).spread)
        self._gaps = np.flatnonzero(np.isnan(x).any(0))

        knots = [
            _knots((x[:, at] - self._median[at]) * self._unit[at], ramps[at]) for at in numbers
        ]
        categories = varying[is_category[varying]]
        levels = [np.unique(x[:, at]) for at in categories]
        levels = [each[1:] if len(each) == 2 else each for each in levels]
        counts = [*(len(each) - 1 for each in knots), *map(len, levels)]
        self._owners = np.repeat(np.r_[numbers, categories], np.array(counts, int))
        self._low, self._high, self._levels = (
            np.concatenate([[], *parts]).astype(np.float32)[:, None]
            for parts in ((each[:-1] for each in knots), (each[1:] for each in knots), levels)
        )
        self.width = len(self._owners) + len(self._gaps) + 1

    def standardise(self, x: Floats) -> Singles:
        """[columns, rows]: each number's distance from its median, in deviations."""
        with np.errstate(over="ignore"):
            z = np.subtract(x.T, self._median, order="C")
            singles = np.multiply(z, self._unit, out=z).astype(np.float32)
        return singles.clip(-1e30, 1e30, singles)

    def __call__(self, z: Singles) -> Singles:
        """[features, rows], of which the last is 1. Each gap in ``z`` is filled with 0."""
        out = np.empty((self.width, z.shape[1]), np.float32)
        ramps, taken = len(self._low), len(self._owners)
        is_missing = np.isnan(z)
        out[taken:-1], out[-1] = is_missing[self._gaps], 1
        if np.count_nonzero(is_missing):
            z[is_missing] = 0
        z.take(self._owners, 0, out[:taken], "clip")
        np.maximum(out[:ramps], self._low, out=out[:ramps])  # twice as fast as `clip`
        np.minimum(out[:ramps], self._high, out=out[:ramps])
        np.equal(out[ramps:taken], self._levels, out[ramps:taken])
        return out

    def trends(self, ranges: Ranges, slopes: Floats) -> tuple[Singles, Singles]:
        """The ranges' ends and the [2, columns] slopes beyond them, in standardised units."""
        width = slopes.shape[1]
        ends = np.pad([ranges.low, ranges.high], [(0, 0), (0, len(self._unit) - width)])
        per_unit = slopes[:, :, None] / self._unit[:width]
        return self.standardise(ends).T[:, :width, None].copy(), per_unit.astype(np.float32)

    def for_training(self, features: Singles) -> Any:
        """A sparse matrix from the features to centred ones that are easier to learn, with 1 last.

        These also have each number as the sum of its ramps. The matrix ends up in the first layer.
        """
        from scipy import sparse  # slow to import

        spans, owners = (self._high - self._low)[:, 0].astype(float), self._owners[: len(self._low)]
        number = np.unique(owners, return_inverse=True)[1]
        numbers = sparse.coo_array(
            (np.minimum(1, MAX_STRETCH / spans), (np.arange(len(spans)), number)),
            (self.width, number.max(initial=-1) + 1),
        )
        scales = np.r_[2 * RAMP_SCALE / spans, np.ones(self.width - len(spans))]
        matrix = sparse.hstack([numbers, sparse.diags_array(scales)]).tolil()
        matrix[-1, :-1] = -(features.mean(1, np.float64) @ matrix)[:-1]
        return matrix.tocsr()


def share_ramps(context: Inputs, total: int, importance: Floats) -> Ints:
    """Each column's ramps: one or more, and the rest of the ``total`` in line with importance."""
    context = context.flat()
    some = np.sort(context.x[:: -(-len(context.x) // 2000)], axis=0)
    steps = (np.diff(some, axis=0) > 0).sum(0) * ~context.is_category
    further = np.arange(2, MAX_RAMPS + 1)[:, None]
    claims = np.where(further <= steps, (importance + 1e-9) / further, 0)
    claims[:, importance < WEAK * importance.max()] = 0
    claims[claims < claims.max() / 50] = 0
    spare = max(total - np.count_nonzero(steps), np.count_nonzero(steps > 1) // 2)
    granted = np.argsort(-claims, axis=None, kind="stable")[: min(spare, np.count_nonzero(claims))]
    return 1 + np.bincount(granted % len(steps), minlength=len(steps))


def _knots(z: Floats, ramps: int) -> Floats:
    """Halfway between quantiles of the rows and of the distinct values, so that ties waste none."""
    z = z[~np.isnan(z)]
    values, counts = np.unique(z, return_counts=True)
    if len(values) > ramps + 1:
        place = np.cumsum(counts) / len(z) + np.arange(len(values)) / len(values)
        at = np.searchsorted(place, np.linspace(place[0], place[-1], ramps + 1)[1:-1])
        values = values[np.unique(np.r_[0, at, len(values) - 1])]
    is_apart = np.diff(values) > np.maximum(MIN_RAMP * np.abs(values[1:]), 1e-30)
    return values[np.r_[True, is_apart]]
