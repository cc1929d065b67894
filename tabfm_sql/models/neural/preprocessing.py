"""Inputs as the networks read them: robust z-scores, and categories numbered by frequency."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Floats, Standardiser
from tabfm_sql.data.inputs import Inputs

MAX_LEVELS = 64  # of a category; rarer ones are read as unknown
MAX_Z = 10


@dataclass(frozen=True, eq=False)
class Preprocessing:
    centre: Floats  # [numbers]
    spread: Floats  # [numbers]
    levels: Floats  # [categories, levels]: each category's codes, padded with NaN

    @classmethod
    def fit(cls, context: Inputs) -> Preprocessing:
        numbers, codes = _numbers_and_codes(context)
        # From quantiles, so that an outlier does not flatten the other values.
        low, centre, high = np.nanquantile(numbers, [0.05, 0.5, 0.95], axis=0).reshape(3, -1)
        spread = np.where(high > low, (high - low) / 3.3, Standardiser(numbers).spread)
        found = [np.unique(column, return_counts=True) for column in codes.T]
        common = [values[np.argsort(-n, kind="stable")[:MAX_LEVELS]] for values, n in found]
        levels = np.full((len(common), max(map(len, common), default=0)), np.nan)
        for row, values in zip(levels, common, strict=True):
            row[: len(values)] = values
        return cls(centre, spread, levels)

    def __call__(self, inputs: Inputs) -> NDArray[np.float32]:
        """The numbers, NaN where missing; then each category's place in ``levels``, or -1."""
        numbers, codes = _numbers_and_codes(inputs)
        with np.errstate(over="ignore"):
            z = 3 * np.arcsinh((numbers - self.centre) / self.spread / 3)
        places = np.full(codes.shape, -1, np.float32)
        for place, level in enumerate(self.levels.T):
            places[codes == level] = place
        return np.hstack([z.clip(-MAX_Z, MAX_Z).astype(np.float32), places])


def _numbers_and_codes(inputs: Inputs) -> tuple[Floats, Floats]:
    flat = inputs.flat()
    return flat.x[:, ~flat.is_category], flat.x[:, flat.is_category]
