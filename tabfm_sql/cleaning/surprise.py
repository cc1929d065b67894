"""How much likelier a cell is as a fault than as what its model expects: a log likelihood ratio.

A fault is taken to be any value that the column might hold. So a cell that the other columns say
nothing about is no surprise, unless its value is rare in itself.
"""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints

# Residuals follow Student's t with 4 degrees of freedom: its density at 0, and the size that 90% of
# them stay within. The largest tenth may be faults, and does not set the scale.
FREEDOM, PEAK, SHARE, WITHIN = 4, 0.375, 0.9, 2.132
BINS, BIN_ROWS, PRIOR_ROWS = 10, 90, 30  # along the prediction, each with a scale of its own
# In standard deviations of the column:
MIN_SCALE, FAULT_SCALE, BANDWIDTH = 0.02, 1.5, 0.15
RARE, RAREST = 0.1, 0.001  # the densities between which a value counts as rarer and rarer
FAULT_ERRORS = 5  # the scale of a fault in a series, in its usual errors
EVEN_SHARE = 0.3  # of wrong categories, that are drawn without regard to how common they are
FAULTY_CELLS, MAX_FAULTY_SHARE = 2.5, 0.25  # expected in a row that has a fault
FLAGGED_SHARE = 0.01
MIN_FLAGGED_SCORE, MIN_CLEAR_SCORE = np.log(10), np.log(100)
CLEAR_GAP = 5  # beyond the 95th percentile of the scores, in its distance from the 75th


class ClassSurprise:
    def __init__(self, labels: Ints, classes: int) -> None:
        shares = np.bincount(labels, minlength=classes) / len(labels)
        self._as_fault = (1 - EVEN_SHARE) * shares + EVEN_SHARE / classes
        self._least = (shares + 1 / classes) / (2 * len(labels))  # so few rows rule nothing out

    def __call__(self, labels: Ints, probability: Floats) -> Floats:
        return np.log(self._as_fault[labels] / (probability + self._least[labels]))


class NumberSurprise:
    """It is fitted on held-out predictions, and knows which features each of their rows lacked."""

    def __init__(self, values: Floats, expected: Floats, lacks: Flags, step: float) -> None:
        """``values`` are clipped of extreme outliers, and are rounded to about ``step``."""
        self._unit = np.abs(values).max() or 1.0  # so that no square overflows
        values, expected = values / self._unit, expected / self._unit
        self._mean, self._spread = values.mean(), values.std() or 1.0
        z, step = (values - self._mean) / self._spread, step / self._unit / self._spread
        self._least = np.hypot(MIN_SCALE, step / np.sqrt(12))
        errors = np.abs(values - expected) / self._spread

        # A row that lacks its quantity has a less certain total.
        centred = lacks - lacks.mean(0)
        products = centred.T @ centred + np.eye(lacks.shape[1])
        self._widening = np.linalg.solve(products, centred.T @ np.log(errors + self._least)).clip(0)
        errors = errors / np.exp(lacks @ self._widening)

        order = np.argsort(expected, kind="stable")
        bins = np.array_split(order, np.clip(len(order) // BIN_ROWS, 1, BINS))
        own = np.array([np.quantile(errors[rows], SHARE) for rows in bins])
        trust = len(bins[0]) / (len(bins[0]) + PRIOR_ROWS)
        self._centres = np.array([np.median(expected[rows]) for rows in bins])
        self._scales = (trust * own + (1 - trust) * np.quantile(errors, SHARE)) / WITHIN

        width = max(BANDWIDTH, step / 2)
        self._grid = np.linspace(z.min() - 4 * width, z.max() + 4 * width, 512)
        counts = np.bincount(np.searchsorted(self._grid, z), minlength=len(self._grid))
        kernel = np.exp(-np.square((self._grid[:, None] - self._grid) / width) / 2)
        self._density = kernel @ counts / (len(z) * width * np.sqrt(2 * np.pi))

    def __call__(self, values: Floats, expected: Floats, lacks: Flags) -> Floats:
        with np.errstate(over="ignore"):
            z, miss = (
                (each / self._spread).clip(-1e100, 1e100)
                for each in (values / self._unit - self._mean, (values - expected) / self._unit)
            )
        scale = np.interp(expected / self._unit, self._centres, self._scales)
        scale = np.hypot(scale * np.exp(lacks @ self._widening), self._least)
        # The tails of t reach values that the column never has.
        rarity = np.log(np.interp(z, self._grid, self._density).clip(RAREST, RARE) / RARE) / 2
        return np.asarray(_log_cauchy(z, FAULT_SCALE) - _log_t(miss, scale) - rarity)


def forecast_surprise(miss: Floats, scale: Floats) -> Floats:
    """``scale`` is the absolute error to expect. A fault lies several times as far off."""
    z = (miss / scale).clip(-1e100, 1e100)
    return _log_cauchy(z, FAULT_ERRORS) - _log_t(z, 1.0)


def _log_t(miss: Floats, scale: Floats | float) -> Floats:
    return np.log(PEAK / scale) - (FREEDOM + 1) / 2 * np.log1p((miss / scale) ** 2 / FREEDOM)


def _log_cauchy(miss: Floats, scale: float) -> Floats:
    return -np.log(np.pi * scale * (1 + (miss / scale) ** 2))


def row_scores(surprises: Floats) -> Floats:
    """The log likelihood ratio of a row with some faulty cells. A cell that is NaN says nothing."""
    share = min(MAX_FAULTY_SHARE, FAULTY_CELLS / surprises.shape[1])
    each = np.logaddexp(np.log(1 - share), np.log(share) + np.nan_to_num(surprises))
    return np.asarray(each.sum(1))


def threshold(scores: Floats, table_rows: float) -> float:
    """The score past which a row is flagged, from the scores of some of that many rows.

    No more than 1% pass it, unless more stand clear of the rest.
    """
    error = np.sqrt(FLAGGED_SHARE * max(1 / len(scores) - 1 / table_rows, 0))
    allowed = int(max(FLAGGED_SHARE - 3 * error, 0) * len(scores))
    top = np.sort(scores)[-1 - allowed] + 1e-3  # a row that is scored again may round otherwise
    high, higher = np.quantile(scores, [0.75, 0.95], method="lower")
    clear = max(MIN_CLEAR_SCORE, higher + CLEAR_GAP * (higher - high))
    return float(max(MIN_FLAGGED_SCORE, min(top, clear)))
