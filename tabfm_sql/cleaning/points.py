"""Judges each point of a series against its forecast from the points before."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from tabfm_sql.cleaning.surprise import MIN_FLAGGED_SCORE, forecast_surprise
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.lags import LagModel
from tabfm_sql.forecasting.simple import SMOOTHED_STEPS, SimpleForecasts, simple_forecasts
from tabfm_sql.forecasting.trees import TREES
from tabfm_sql.models.adapters.chronos import SeriesModel
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.series.panel import Panel

WARM_UP, WARM_UP_SEASONS = 10, 2  # the points that a series needs before one is judged
# A forecast reads a window of steps. Past this many in all, each forecast covers several points.
WINDOW_CELLS, LONGEST_STRIDE = 3_000_000, 32
CUTS_AT_ONCE = 20_000
FIRST_TRAINING = 64  # steps. A model is trained on those, then on twice as many, and so on.
MIN_SCALE, LARGEST = 1e-3, 1e12  # as multiples of a series' level


class PointJudge:
    """Its arrays have the panel's series one after another, from their ``starts``."""

    def __init__(self, model: Model, panel: Panel, step: float, options: Options) -> None:
        """The values are rounded to ``step``."""
        self._model, self._options = TREES if model.has_candidates else model, options
        self.starts = np.cumsum(panel.lengths) - panel.lengths
        # The forecasters take values of about 1.
        units = np.array([_typical_size(each.values) for each in panel.series])
        self._panel = panel.of(
            replace(each, values=(each.values / unit).clip(-LARGEST, LARGEST))
            for each, unit in zip(panel.series, units, strict=True)
        )
        self._units = np.repeat(units, panel.lengths)
        self._least = np.maximum(step / 2 / self._units, 1e-9)
        longest = round(3 * max(panel.seasons, default=0))
        self._window = options.max_context or max(SMOOTHED_STEPS, longest)
        cells = int(panel.lengths @ np.minimum(panel.lengths // 2, self._window))
        self._stride = min(cells // WINDOW_CELLS + 1, LONGEST_STRIDE)
        self._lags = cache(self._train)

    def judge(self) -> tuple[Floats, Floats]:
        """Each point's surprise and its forecast, which are NaN where it cannot be judged."""
        panel = self._panel
        values = np.concatenate([each.values for each in panel.series])
        expected, scale = np.full((2, len(values)), np.nan)

        def surprises(history: Panel, owners: Ints, lengths: Ints, counts: Ints) -> Floats:
            for first in range(0, len(owners), CUTS_AT_ONCE):
                some = slice(first, first + CUTS_AT_ONCE)
                is_used = np.arange(self._stride) < counts[some, None]
                at = (self.starts[owners] + lengths)[some, None] + np.arange(self._stride)
                found = self._forecast(history.take(owners[some]).heads(lengths[some]))
                expected[at[is_used]], scale[at[is_used]] = found[:, is_used]
            least = np.maximum(self._least, MIN_SCALE * np.abs(expected))
            return forecast_surprise(values - expected, np.hypot(scale, least))

        owners, lengths, counts = self._cuts()
        is_odd = surprises(panel, owners, lengths, counts) > MIN_FLAGGED_SCORE
        # A spike would bend the forecasts after it, so those are made again without it. Of several
        # odd points in a row only the first goes, since they may be a new level.
        is_spike = is_odd & ~np.roll(is_odd, 1)
        parts = np.split(np.where(is_spike, np.nan, values), self.starts[1:])
        calm = panel.of(
            replace(each, values=own) for each, own in zip(panel.series, parts, strict=True)
        )
        spikes, ends = np.r_[0, np.cumsum(is_spike)], self.starts[owners] + lengths
        again = spikes[ends] > spikes[ends - np.minimum(lengths, self._window)]
        return surprises(calm, owners[again], lengths[again], counts[again]), expected * self._units

    def _cuts(self) -> tuple[Ints, Ints, Ints]:
        """Of each forecast: its series, the steps before it, and how many points it covers."""
        cuts, needed = [], max(WARM_UP, WARM_UP_SEASONS * self._panel.season)
        for number, each in enumerate(self._panel.series):
            first = int(np.searchsorted(np.cumsum(~np.isnan(each.values)), needed)) + 1
            # The latest point always has a forecast of its own.
            lengths = np.arange(first, len(each))
            lengths = np.union1d(lengths[:: self._stride], lengths[-1:])
            cuts.append(
                [np.full(len(lengths), number), lengths, np.diff(lengths, append=len(each))]
            )
        owners, lengths, counts = np.hstack(cuts)
        return owners, lengths, counts

    def _forecast(self, cuts: Panel) -> Floats:
        """[2, cuts, stride]: the forecasts, and the absolute errors to expect."""
        found = np.empty((2, len(cuts), self._stride))
        trained_on = 2 ** np.log2(cuts.lengths).astype(int)
        cuts = cuts.of(each.tail(self._window) for each in cuts.series)
        for steps in np.unique(trained_on):
            own = np.flatnonzero(trained_on == steps)
            for rows, block in cuts.take(own).blocks(self._stride):
                check_cancelled()
                simple = simple_forecasts(block, self._stride)
                floor = [-np.inf if np.nanmin(each.values) < 0 else 0 for each in block.series]
                mean = self._lags(int(steps))(block, simple).clip(np.array(floor)[:, None])
                # A season that has come round only a few times is fitted too well.
                doubt = 1 + 2 * block.season / block.lengths[:, None]
                found[:, own[rows]] = mean, doubt * simple.spread * simple.seasonal.clip(0.25)
        return found

    def _train(self, steps: int) -> Callable[[Panel, SimpleForecasts], Floats]:
        """A forecaster that has seen only that many steps of each series."""
        model, panel = self._model, self._panel
        if isinstance(model, SeriesModel):
            return lambda block, _: model.forecast(block, self._stride, np.array([0.5]))[0]
        if steps < FIRST_TRAINING:
            return lambda _, simple: simple.baseline
        past = panel.of(each.head(steps).tail(self._window) for each in panel.series)
        return LagModel(model, past, self._stride, self._options, effort=1.0).forecast


def _typical_size(values: Floats) -> float:
    sizes = np.abs(values)
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 1.0
