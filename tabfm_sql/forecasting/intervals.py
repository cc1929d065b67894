"""Quantiles of a forecast's error, from its errors in a backtest."""

from __future__ import annotations

from itertools import product

import numpy as np
from scipy.special import stdtrit

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.arrays import TINY

GROWTHS = (0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3)  # powers of the steps ahead
SEASONAL_POWERS = (0, 0.5, 1)
LEAST_GROWTH = 0.02
SAMPLED_CUTS = 1000
USUAL_RATIO = 1.2  # of errors to the spread that smoothing expects, before any is seen


class ErrorModel:
    """Errors are measured in each series' own spread, so that all series can pool theirs."""

    def __init__(self, errors: Floats, spread: Floats, seasonal: Floats, owners: Ints) -> None:
        """Each is [cuts, horizon], of the series ``owners``. An error is actual less forecast."""
        errors = np.where(spread > 100 * TINY, errors, np.nan)  # an exact fit has no scale
        is_known = ~np.isnan(errors)
        # The errors of one series are far from independent.
        self._evidence = float((np.bincount(owners, is_known.sum(1)) ** 0.6).sum())
        sample = slice(None, None, len(errors) // SAMPLED_CUTS + 1)

        def cost(shape: tuple[float, float]) -> float:
            """Laplace's negative log likelihood, with a price on leaving the plain shape."""
            scale = _scale(spread[sample], seasonal[sample], *shape)[is_known[sample]]
            sizes = (np.abs(errors[sample][is_known[sample]]) / scale).clip(max=10)
            price = (30 * shape[0] ** 2 + 2 * shape[1]) / self._evidence + 0.003 * shape[1]
            return float(np.log(scale).mean() + np.log(sizes.mean() + TINY) + price)

        shapes = list(product(GROWTHS, SEASONAL_POWERS))
        self._shape = min(shapes, key=cost) if is_known[sample].any() else shapes[0]
        self._ratios = (errors / _scale(spread, seasonal, *self._shape))[is_known]

    def quantiles(self, spread: Floats, seasonal: Floats, levels: Floats) -> Floats:
        """[series, horizon, levels], to add to the forecasts. Few errors lean on Student's t."""
        ratios, evidence = self._ratios, self._evidence
        size = float(np.abs(ratios).clip(max=10).mean()) if len(ratios) else 0.0
        size = (evidence * size + 2 * USUAL_RATIO) / (evidence + 2)
        found = size * np.sqrt(np.pi / 2) * stdtrit(3 + evidence / 2, levels)
        if len(ratios):
            seen, mirrored = (
                np.quantile(ratios, levels),
                np.quantile(np.r_[ratios, -ratios], levels),
            )
            seen += (mirrored - seen) / 2  # half of a skew is only the luck of those steps
            beyond = evidence * np.minimum(levels, 1 - levels)  # errors past each quantile
            found = np.sort(found + (seen - found) * beyond / (beyond + 4))
        return _scale(spread, seasonal, *self._shape)[..., None] * found


def _scale(spread: Floats, seasonal: Floats, growth: float, power: float) -> Floats:
    ahead = np.arange(1, spread.shape[1] + 1)
    rising = np.maximum.accumulate(spread * ahead ** (growth - LEAST_GROWTH), axis=1)
    return np.asarray(rising * ahead**LEAST_GROWTH * seasonal.clip(0.1) ** power + TINY**2)
