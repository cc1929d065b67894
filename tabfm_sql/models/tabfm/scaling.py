"""Column scaling, fitted on the context, with the constants that TabFM's weights expect."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.models.tabfm.yeo_johnson import best_powers, yeo_johnson


class Scaler:
    """Z-scores clipped at 100, optionally Yeo-Johnson, then a soft clip beyond 4 deviations.

    A missing value becomes the context's mean.
    """

    def __init__(self, context: Floats, power: bool) -> None:
        self._mean = np.nanmean(context, axis=0)
        deviation = np.sqrt(np.nansum((context - self._mean) ** 2, axis=0) / len(context))
        # Google adds 1e-6 to every deviation, which would flatten a column of tiny values.
        self._scale = deviation + np.where((deviation > 1e-4) | (deviation == 0), 1e-6, 0)
        z = self._standardise(context)
        self._powers = best_powers(z) if power else None
        if self._powers is not None:
            z = yeo_johnson(z, self._powers)
            self._power_mean = z.mean(0)
            self._power_scale = np.where(deviation > 0, np.maximum(z.std(0), 1e-150), 1)
            z = (z - self._power_mean) / self._power_scale
        low, high = _fences(z, np.ones(z.shape, bool))
        self._low, self._high = _fences(z, (z >= low) & (z <= high))

    def __call__(self, x: Floats) -> NDArray[np.float32]:
        z = self._standardise(x)
        if self._powers is not None:
            with np.errstate(over="ignore"):  # a steep power, on a value far outside the context
                z = yeo_johnson(z, self._powers)
                z -= self._power_mean
                z /= self._power_scale
        beyond = np.divmod(np.flatnonzero((z < self._low) | (z > self._high)), z.shape[1])
        far, low, high = z[beyond].clip(-1e300, 1e300), self._low[beyond[1]], self._high[beyond[1]]
        far = np.maximum(low - np.log1p(np.abs(far)), far)
        z[beyond] = np.minimum(high + np.log1p(np.abs(far)), far)
        return z.astype(np.float32)

    def _standardise(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            z = x - self._mean
            z /= self._scale
        z[np.isnan(x)] = 0
        return z.clip(-100, 100, out=z)


def _fences(z: Floats, counted: Flags) -> tuple[Floats, Floats]:
    mean = z.mean(0, where=counted)
    reach = 4 * np.maximum(z.std(0, ddof=1, where=counted), 1e-6)
    return mean - reach, mean + reach
