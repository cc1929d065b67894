"""What our own models do beyond the range of the context, and at the ends of the label's scale.

Left alone, a network or a kernel falls back towards the mean there, so that a rising trend turns.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import REGRESSION, Prediction
from tabfm_sql.data.trends import LinearFit, Ranges
from tabfm_sql.models.base import CandidateScore, Predictor

MIN_TREND_ROWS, TRIED_COLUMNS = 20, 8
HELD_OUT_SHARE = 0.2  # of the rows: those at one end of a column, on which a trend is tried
# Up to this many deviations past a column's range, a model's own curve is followed. It is asked for
# that where a line would move the label by this many of its own deviations.
MARGIN, WORTH_ASKING = 2.0, 0.05
# At the end of a long tail, as of incomes, a value past the range is an outlier and no next step.
LONG_TAIL = 0.7  # skewness
SKEWED = 3  # the skewness from which a total is corrected
STRAY = 10  # times as far from the median as any other label
TOTAL_ROWS = 2048  # that are predicted for that


class Guarded(Predictor):
    """Levels off where a column leaves its range, stays on the scale, and keeps totals right."""

    def __init__(self, predictor: Predictor, data: TrainingSet, extends_trends: bool) -> None:
        self.predictor, self._ranges = predictor, Ranges.fit(data.inputs)
        target, self._task = data.target, data.target.task
        if target.is_classification:
            return
        self._bounds, self._likely_bounds = target.bounds, target.likely_bounds
        self._factor, self._shift = 1.0, 0.0
        if abs(target.skewness) > SKEWED and not _has_a_stray(target.values):
            self._correct_total(data)
        self._trends = _Trends(data) if extends_trends and len(data) >= MIN_TREND_ROWS else None

    def predict(self, inputs: Inputs) -> Prediction:
        if self._task != REGRESSION:
            return self.predictor.predict(self._ranges.clip(inputs))
        values = self._mean(self._ranges.clip(inputs)).clip(*self._likely_bounds)
        if self._trends:
            values += self._trends(inputs, self._ranges, values, self._mean)
        return Prediction(REGRESSION, values.clip(*self._bounds)[:, None])

    def _mean(self, inputs: Inputs) -> Floats:
        found = self.predictor.predict(inputs).values[:, 0]
        return found.clip(*self._bounds) * self._factor + self._shift

    def scores(self) -> list[CandidateScore]:
        return self.predictor.scores()

    def _correct_total(self, data: TrainingSet) -> None:
        """A few large labels make most of a skewed total, and models discount them as noise."""
        target, rows = data.target, subsample(np.arange(len(data)), TOTAL_ROWS, 0)
        weight = np.ones(len(rows))
        if len(rows) < len(data):  # the largest labels all count, and a sample of the others
            largest = np.argsort(-np.abs(target.scaled()), kind="stable")[: TOTAL_ROWS // 2]
            others = subsample(np.setdiff1d(np.arange(len(data)), largest), TOTAL_ROWS, 0)
            rows = np.r_[largest, others]
            weight = np.r_[
                np.ones(len(largest)),
                np.full(len(others), (len(data) - len(largest)) / len(others)),
            ]
        found = self.predictor.predict(data.inputs.take(rows)).values[:, 0].clip(*self._bounds)
        mean, wanted = found @ (weight / weight.sum()), target.scaler.centre
        has_one_sign = self._bounds[0] >= 0 or self._bounds[1] <= 0
        if has_one_sign and mean:
            self._factor = float(np.clip(wanted / mean, 1 / 4, 4))
        self._shift = wanted - self._factor * mean


def _has_a_stray(labels: Floats) -> bool:
    """Whether one label dwarfs all the others, as a typing error does. It is no total to match."""
    second, largest = np.sort(np.abs(labels / 2 - np.median(labels / 2)))[-2:]
    return bool(largest / STRAY > second)


class _Trends:
    """How far a prediction moves on beyond the range: by a lasting trend, or the model's curve."""

    def __init__(self, data: TrainingSet) -> None:
        line = LinearFit.fit(data.inputs, data.target)
        self._line, self._margins = line.slopes, MARGIN * line.spreads
        self._lasting = _lasting_slopes(data, line)
        self._unit = data.target.scaler.spread

    def __call__(
        self, inputs: Inputs, ranges: Ranges, at_edge: Floats, mean: Callable[[Inputs], Floats]
    ) -> Floats:
        excess = ranges.excess(inputs).clip(-1e100, 1e100)
        trend = excess.clip(max=0) @ self._lasting[0] + excess.clip(min=0) @ self._lasting[1]
        along_line = excess @ self._line
        if len(rows := np.flatnonzero(np.abs(along_line) > WORTH_ASKING)):
            near = Ranges(ranges.low - self._margins, ranges.high + self._margins)
            way = np.sign(along_line[rows])
            curve = (mean(near.clip(inputs.take(rows))) - at_edge[rows]) / self._unit
            # Whichever goes further the way that the label has been going. Neither may turn back.
            trend[rows] = way * np.maximum(way * trend[rows], way * curve).clip(0)
        with np.errstate(over="ignore"):
            return np.asarray(trend * self._unit).clip(-1e300, 1e300)


def _lasting_slopes(data: TrainingSet, line: LinearFit) -> Floats:
    """[2, columns]: the scaled label's slope below and above each range, where a trend lasts."""
    slopes = np.zeros((2, len(line.slopes)))
    strongest = np.argsort(-np.abs(line.slopes * line.spreads), kind="stable")[:TRIED_COLUMNS]
    for column in strongest[line.slopes[strongest] != 0]:
        x, spread = data.inputs.x[line.rows, column], line.spreads[column]
        filled = ~np.isnan(x)
        z = (x[filled] - x[filled].mean()) / spread
        # What is left of the label once the other columns have had their say.
        own = line.residuals[filled] + line.slopes[column] * spread * z
        # Among columns that say the same, one may get a slope only to offset another's.
        if np.mean(z * data.target.scaled()[line.rows][filled]) * line.slopes[column] > 0:
            slopes[:, column] = -_slope_at_top(-z, own) / spread, _slope_at_top(z, own) / spread
    return slopes


def _slope_at_top(x: Floats, y: Floats) -> float:
    """The slope to carry on with, or 0 unless that beats levelling off for the highest rows."""
    if np.mean(x**3) > LONG_TAIL:
        return 0.0
    is_held = x > np.quantile(x, 1 - HELD_OUT_SHARE)
    is_near = ~is_held & (x >= np.quantile(x, 0.4))
    if is_held.sum() < 4 or len(np.unique(x[is_near])) < 3:
        return 0.0
    slope, intercept = np.polyfit(x[is_near], y[is_near], 1)
    level = intercept + slope * x[is_near].max()
    gain = np.square(y[is_held] - level) - np.square(y[is_held] - intercept - slope * x[is_held])
    if gain.mean() <= 2 * gain.std() / np.sqrt(len(gain)):
        return 0.0
    # A trend that fades, or that has only just begun, goes on at its gentlest.
    parts = (is_held | is_near, np.ones(len(x), bool))
    found = np.array([np.polyfit(x[rows], y[rows], 1)[0] for rows in parts])
    return float(found[np.abs(found).argmin()]) if (found * slope > 0).all() else 0.0
