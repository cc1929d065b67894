"""Intervals and quantiles of a numeric label, sized on the errors of held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Standardiser
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction
from tabfm_sql.data.trends import LinearFit, Ranges
from tabfm_sql.fitted.held_out import HeldOut, conformal_quantile, effective_rows, weighted_quantile
from tabfm_sql.options import Options

MIN_ROWS_TO_VARY_WIDTH = 40
# Beyond a column's range, an interval grows by this share of itself for each deviation of the
# column, and by this share of a trend that the prediction follows.
GROWTH, TREND_DOUBT = 0.25, 0.25
TREND_ROOM = 1.15  # for a trend that the prediction does not follow, whose slope is an estimate


class _ExpectedError:
    """The size of a row's error as a random forest expects it, in deviations of the label."""

    def __init__(self, described: Floats, errors: Floats, held: HeldOut) -> None:
        # It is bounded away from zero, so that no row is promised an exact hit by chance.
        self._minimum, self._forest = 0.2 * errors.mean() + 1e-12, None
        self.held_out = np.full(len(errors), self._minimum)
        if len(errors) < MIN_ROWS_TO_VARY_WIDTH or not errors.any():
            return
        self._standardise = Standardiser(described)
        z = self._standardise(described)
        forest = _forest(60, oob_score=True).fit(z, errors)
        expected = forest.oob_prediction_
        if held.cluster is not None:
            # Out of bag is not far enough: the forest would recognise a row's group or period.
            expected, flat = np.empty(len(errors)), np.empty(len(errors))
            for fold in np.unique(held.fold):
                test = held.fold == fold
                train = ~test if (~test).any() else test
                expected[test] = _forest(20).fit(z[train], errors[train]).predict(z[test])
                flat[test] = errors[train].mean()
            if np.square(expected - errors).sum() >= 0.98 * np.square(flat - errors).sum():
                return
        self._forest = forest
        self.held_out += expected

    def __call__(self, described: Floats) -> Floats:
        if self._forest is None:
            return np.full(len(described), self._minimum)
        return np.asarray(self._forest.predict(self._standardise(described)) + self._minimum)


def _forest(trees: int, oob_score: bool = False) -> Any:
    from sklearn.ensemble import RandomForestRegressor  # slow to import

    return RandomForestRegressor(
        trees, min_samples_leaf=12, max_features=0.4, oob_score=oob_score, random_state=0
    )


class _BeyondRange:
    """How much less sure a prediction is where its row lies outside the context's range."""

    def __init__(
        self, data: TrainingSet, held: HeldOut, plain_width: int, clocks: tuple[Flags, Flags] | None
    ) -> None:
        line, self._ranges = LinearFit.fit(data.inputs, data.target), Ranges.fit(data.inputs)
        self._slopes, self._per_spread = np.abs(line.slopes), 1 / line.spreads
        # The other columns describe a target encoding, and are no measurements.
        self._slopes[plain_width:] = self._per_spread[plain_width:] = 0
        self._tested = np.zeros(len(line.slopes))
        if clocks is not None:
            # The held-out rows were later too, by up to the length of a period.
            is_clock, grows = clocks
            span = np.where(grows, self._ranges.high - self._ranges.low, 0)
            self._tested = span / (held.fold.max() + 2)
            self._slopes = np.where(is_clock & ~grows, 0, self._slopes)
            self._per_spread = np.where(is_clock, 0, self._per_spread)

    def __call__(
        self, inputs: Inputs, moved: Callable[[np.ndarray, Inputs], Floats]
    ) -> tuple[Floats, Floats]:
        """A factor for each row's width, and what to add to it, in deviations of the label.

        ``moved(rows, other)`` is how far those rows' predictions lie from those of other inputs.
        """
        excess = np.abs(self._ranges.excess(inputs)).clip(max=1e100)
        # What the held-out errors allow for counts nothing, and all of it counts soon after that.
        excess = np.minimum(excess, 3 * (excess - 0.9 * self._tested)).clip(0)
        factor = 1 + GROWTH * (excess * self._per_spread).max(1, initial=0).clip(max=1e6)
        trend = (excess @ self._slopes).clip(max=1e6)
        if len(rows := np.flatnonzero(trend)):
            followed = np.minimum(moved(rows, self._ranges.clip(inputs.take(rows))), trend[rows])
            trend[rows] -= (1 - TREND_DOUBT) * followed
        return factor, trend


class Uncertainty:
    """The interval is the prediction, give or take a multiple of the row's expected error."""

    def __init__(
        self,
        held: HeldOut,
        data: TrainingSet,
        plain_width: int,
        clocks: tuple[Flags, Flags] | None,
        options: Options,
    ) -> None:
        self._unit, self._plain_width = held.truth.scaler.spread, plain_width
        self._bounds, self._likely_bounds = data.target.bounds, data.target.likely_bounds
        residuals = (held.truth.values - held.values[:, 0]) / self._unit
        described = self._describe(data.inputs.take(held.rows), held.values)
        self._expected = _ExpectedError(described, np.abs(residuals), held)
        self._beyond = _BeyondRange(data, held, plain_width, clocks)
        expected = self._expected.held_out
        worth = effective_rows(residuals / expected, held.cluster)
        self._multiple = None
        if coverage := options.coverage:
            multiple = conformal_quantile(np.abs(residuals) / expected, held.weight, coverage)
            self._multiple = multiple * _small_sample_factor(coverage, worth, len(residuals))
        self.levels = options.quantiles or ()
        self._centre = float(np.mean(held.values[:, 0] / self._unit))
        self._follows_level = held.cluster is None
        if self.levels:
            design = self._design(held.values, expected)
            self._lines = np.array([_fit_quantile(design, residuals, held, q) for q in self.levels])
            if held.cluster is not None:  # a few groups or periods say little of a lasting bias
                shares = (abs(2 * level - 1) for level in self.levels)
                factors = [_small_sample_factor(s, worth, len(residuals)) for s in shares]
                self._lines *= np.array(factors)[:, None]

    def add_to(
        self, prediction: Prediction, inputs: Inputs, predict: Callable[[Inputs], Prediction]
    ) -> Prediction:
        values = prediction.values

        def moved(rows: np.ndarray, other: Inputs) -> Floats:
            return np.abs(values[rows, 0] - predict(other).values[:, 0]) / self._unit

        factor, trend = self._beyond(inputs, moved)
        expected = self._expected(self._describe(inputs, values)) * factor
        # A row well outside the range may carry a trend past an end that the labels only came near.
        low, high = np.where(
            (factor > 1 + GROWTH / 4)[:, None], self._bounds, self._likely_bounds
        ).T

        def around(offsets: Floats) -> Floats:
            with np.errstate(over="ignore"):
                return np.clip(
                    np.nan_to_num(values + offsets * self._unit), low[:, None], high[:, None]
                )

        if self._multiple is not None:
            reach = np.hypot(self._multiple * expected, TREND_ROOM * trend)
            ends = around(np.outer(reach, [-1, 1]))
            # Another library's prediction may leave the scale, and still belongs in its interval.
            interval = np.c_[np.minimum(ends[:, :1], values), np.maximum(ends[:, 1:], values)]
            prediction = replace(prediction, interval=interval)
        if self.levels:
            offsets = self._design(values, expected) @ self._lines.T
            offsets += np.outer(trend, np.clip(2.5 * np.array(self.levels) - 1.25, -1, 1))
            prediction = replace(prediction, quantiles=around(np.sort(offsets, axis=1)))
        return prediction

    def _describe(self, inputs: Inputs, values: Floats) -> Floats:
        return np.hstack([values / self._unit, inputs.x[:, : self._plain_width]])

    def _design(self, values: Floats, expected: Floats) -> Floats:
        """A quantile's distance from the prediction is a line in these."""
        level = (values[:, 0] / self._unit - self._centre) * self._follows_level
        return np.column_stack([np.ones(len(values)), expected, level])


def _small_sample_factor(coverage: float, worth: float, rows: int) -> float:
    """Student's widening for errors that are ``worth`` fewer independent rows than they are."""
    from scipy.stats import t  # slow to import

    level = (1 + max(coverage, 0.01)) / 2
    few, all_rows = (t.ppf(level, max(n - 1, 2)) * np.sqrt(1 + 1 / n) for n in (worth, rows))
    return float(few / all_rows)


def _fit_quantile(design: Floats, residuals: Floats, held: HeldOut, level: float) -> Floats:
    """The line with the least pinball loss. With few rows it leans on the expected error alone."""
    from sklearn.linear_model import QuantileRegressor  # slow to import

    plain = np.array([0, weighted_quantile(residuals / design[:, 1], held.weight, level), 0])
    if len(residuals) * min(level, 1 - level) < 10 or not residuals.any():
        return plain
    sizes = np.sqrt(np.square(design).mean(0)) + 1e-12
    penalty = 0.1 * np.sqrt(level * (1 - level) / len(residuals))
    line = QuantileRegressor(quantile=level, alpha=penalty, fit_intercept=False)
    line.fit(design / sizes, residuals - design @ plain, held.weight / held.weight.mean())
    return np.asarray(plain + line.coef_ / sizes)
