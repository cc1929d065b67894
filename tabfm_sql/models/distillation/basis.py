"""The student's features: piecewise-linear ramps of each number, and flags for gaps and categories.

Ramps between a column's quantiles (Gorishniy et al., 2022) let one layer bend each number freely,
level off beyond its range, and cost a clip each, where a rank would cost a binary search.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Floats, Standardiser
from tabfm_sql.data.inputs import Inputs

Singles = NDArray[np.float32]

RAMPS, MAX_RAMPS_OF_ONE = 96, 8  # of all numbers together, and of one
MIN_RAMP = 1e-4  # as a share of its distance from the median, so that fp32 resolves it


class Basis:
    """Its features are raw. `centre` and `scale` standardise them, and end up in the first layer."""

    def __init__(self, context: Inputs) -> None:
        context = context.flat()
        x, is_category = context.x, context.is_category
        varying = context.varying()
        numbers = varying[~is_category[varying]]
        self._median, self._unit = np.zeros((2, x.shape[1], 1))
        self._median[numbers, 0] = np.nanmedian(x[:, numbers], axis=0)
        self._unit[:, 0] = np.where(is_category, 1, 1 / Standardiser(x).spread)
        self._gaps = np.flatnonzero(np.isnan(x).any(0))

        most = int(np.clip(RAMPS // max(len(numbers), 1), 2, MAX_RAMPS_OF_ONE))
        knots = [_knots((x[:, at] - self._median[at]) * self._unit[at], most) for at in numbers]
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

    def standardisation(self) -> tuple[Floats, Floats]:
        """A centre and a scale for each feature, which take a ramp to [-1, 1]."""
        centre, scale, ramps = np.zeros(self.width), np.ones(self.width), len(self._low)
        centre[:ramps] = (self._low + self._high)[:, 0] / 2
        scale[:ramps] = 2 / (self._high - self._low)[:, 0]
        return centre, scale

    def __call__(self, inputs: Inputs) -> Singles:
        """[features, rows]. The last is 1, which carries the first layer's bias."""
        with np.errstate(over="ignore"):
            z = ((inputs.flat().x.T - self._median) * self._unit).astype(np.float32, order="C")
        out = np.empty((self.width, z.shape[1]), np.float32)
        ramps, taken = len(self._low), len(self._owners)
        is_missing = np.isnan(z)
        out[taken:-1], out[-1] = is_missing[self._gaps], 1
        if is_missing.any():
            z[is_missing] = 0
        z.take(self._owners, 0, out[:taken], "clip")
        np.maximum(out[:ramps], self._low, out=out[:ramps])  # twice as fast as `clip`
        np.minimum(out[:ramps], self._high, out=out[:ramps])
        np.equal(out[ramps:taken], self._levels, out[ramps:taken])
        return out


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
