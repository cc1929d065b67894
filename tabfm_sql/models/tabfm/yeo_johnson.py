"""The Yeo-Johnson transform, fitted to all columns at once.

It gives the powers of scikit-learn's PowerTransformer, which searches column by column and takes
longer to import and fit than tabfm-mini takes to predict a small table.
"""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats


def yeo_johnson(z: Floats, powers: Floats) -> Floats:
    exponent = _exponents(z, powers)
    moved = np.log1p(np.abs(z))
    moved *= exponent
    np.expm1(moved, out=moved)
    moved /= exponent
    return np.copysign(moved, z, out=moved)


def best_powers(z: Floats) -> Floats:
    """For each column of z-scores, the power under which it is most likely to be normal.

    The likelihood is concave, so this finds the zero of its slope, by secants within a bracket.
    """
    size = np.log1p(np.abs(z))
    pull = (np.sign(z) * size).mean(0)

    def slope(columns: np.ndarray, powers: Floats) -> Floats:
        exponent = _exponents(z[:, columns], powers)
        grown = np.expm1(exponent * size[:, columns])
        moved = np.sign(z[:, columns]) * grown / exponent
        rate = (size[:, columns] * (grown + 1) - grown / exponent) / exponent
        moved -= moved.mean(0)
        return np.asarray((moved * rate).mean(0) / (moved * moved).mean(0) - pull[columns])

    best = np.ones(z.shape[1])
    active = np.flatnonzero(np.ptp(z, axis=0) > 0)
    # SciPy's bounds, within which 20 times the largest value still has a finite square.
    high = 336.87 / np.log1p(20 * np.abs(z[:, active]).max(0))
    low, before, now = 2 - high, np.ones(len(active)), np.full(len(active), 0.5)
    slope_before = slope(active, before)
    for _ in range(100):
        slope_now = slope(active, now)
        low, high = np.where(slope_now < 0, now, low), np.where(slope_now < 0, high, now)
        with np.errstate(divide="ignore", invalid="ignore"):
            ahead = now - slope_now * (now - before) / (slope_now - slope_before)
        best[active] = ahead = np.where((low <= ahead) & (ahead <= high), ahead, (low + high) / 2)
        going = np.abs(ahead - now) > 1e-8
        if not going.any():
            break
        active, low, high, before, slope_before, now = (
            array[going] for array in (active, low, high, now, slope_now, ahead)
        )
    return best


def _exponents(z: Floats, powers: Floats) -> Floats:
    """Each cell's exponent, kept just off zero, where the formula's limit is a logarithm."""
    above, below = (np.where(np.abs(p) < 1e-6, 1e-6, p) for p in (powers, 2 - powers))
    is_above = z >= 0
    return np.asarray(is_above * above + ~is_above * below)  # `where` is slow on random signs
