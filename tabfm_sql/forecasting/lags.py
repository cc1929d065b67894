"""One tabular model for all series, which learns from scaled lags how the simple forecasts err.

An example is a series cut at some earlier step, and one of the steps that followed.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.forecasting.arrays import filled, line, mean
from tabfm_sql.forecasting.calendar import calendar_terms
from tabfm_sql.forecasting.regression import fit_regression
from tabfm_sql.forecasting.simple import SimpleForecasts, simple_forecasts
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.series.panel import Panel

CUTS_PER_SERIES, CUTS_WITHOUT_SEASONS, FEWEST_CUTS, MOST_CUTS = 12, 6, 200, 8000
MOST_CELLS = 1_500_000  # of all the cut series together
STEPS_PER_CUT, FEWEST_EXAMPLES = 8, 20
LARGEST_ERROR = 8  # in a series' own scale; an outlier teaches no more than this


class LagModel:
    def __init__(
        self, model: Model, panel: Panel, horizon: int, options: Options, effort: float = 1.0
    ) -> None:
        examples = list(_examples(panel, horizon, effort, np.random.default_rng(options.seed)))
        self._regress = None
        if sum(len(y) for _, y in examples) >= FEWEST_EXAMPLES:
            x, y = map(np.concatenate, zip(*examples, strict=True))
            self._regress = fit_regression(model, x, y.clip(-LARGEST_ERROR, LARGEST_ERROR), options)

    def forecast(self, block: Panel, simple: SimpleForecasts) -> Floats:
        if self._regress is None:
            return simple.baseline
        x, scale = _features(block, simple)
        errors = self._regress(x.reshape(-1, x.shape[-1])).reshape(x.shape[:2])
        return np.asarray(simple.baseline + scale * errors.clip(-LARGEST_ERROR, LARGEST_ERROR))


def _examples(
    panel: Panel, horizon: int, effort: float, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    owners, lengths = _draw_cuts(panel, horizon, effort, rng)
    cuts = panel.take(owners).heads(lengths)
    for rows, block in cuts.blocks(horizon):
        check_cancelled()
        simple = simple_forecasts(block, horizon)
        x, scale = _features(block, simple)
        y = (panel.take(owners[rows]).following(lengths[rows], horizon) - simple.baseline) / scale
        is_kept = ~np.isnan(y) & (rng.random(y.shape) < STEPS_PER_CUT / horizon)
        yield x[is_kept], y[is_kept]


def _draw_cuts(
    panel: Panel, horizon: int, effort: float, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Series and the lengths to cut them to. Every series counts alike, and later cuts more."""
    lengths = panel.lengths
    choices = (lengths - np.maximum(lengths // 3, 4)).clip(0)
    per_series = CUTS_PER_SERIES if panel.seasons else CUTS_WITHOUT_SEASONS
    wanted = int(max(effort * min(per_series * len(panel), MOST_CUTS), FEWEST_CUTS))
    owners = rng.permutation(np.resize(rng.permutation(len(panel)), wanted))
    back = np.ceil(choices[owners] * (1 - rng.random(wanted)) ** 1.3).astype(np.int64)
    is_kept = (back > 0) & (np.cumsum(lengths[owners] + horizon) <= effort * MOST_CELLS)
    cuts = np.unique(np.stack([owners, lengths[owners] - back])[:, is_kept], axis=1)
    return cuts[0], cuts[1]


def _features(block: Panel, simple: SimpleForecasts) -> tuple[Floats, Floats]:
    """[series, horizon, features], and [series, 1] the scale that they and the error are in."""
    values, base = block.matrix(), simple.baseline
    width, ahead, span = values.shape[1], np.arange(base.shape[1]), max(block.season, 2)

    def before(lags: Ints) -> Floats:
        return np.where(lags < width, values[:, (width - 1 - lags).clip(0)], np.nan)

    def mean_before(first: int, count: int) -> Floats:
        return mean(before(np.arange(first, first + count)))[:, None]

    lag, recent = block.season, np.arange(max(5 * block.season, 24))
    changes = before(recent) - before(recent + lag)
    steps = before(recent) - before(recent + 1)
    level = filled(np.abs(mean_before(0, max(span, 4))), mean(np.abs(values))[:, None])
    scale = filled(filled(mean(np.abs(changes)), mean(np.abs(steps))))[:, None]
    scale = scale + 0.002 * level + 1e-6
    centre = mean_before(0, span)
    amounts = [
        *(np.moveaxis(simple.each, -1, 0) - base),
        base - centre,
        *changes[:, :4].T[..., None],
        *(mean_before(count * span, count * span) - centre for count in (1, 2, 4)),
        mean(values)[:, None] - centre,
        line(values)[1][:, None] * span,
        mean(np.abs(steps[:, : span + 2]))[:, None],
    ]
    for season in block.seasons:
        cycles = (np.ceil((ahead + 1) / season) + np.arange(6)[:, None]) * season
        same = before(np.rint(cycles).astype(int) - 1 - ahead)  # [series, cycles, horizon]
        near = min(span, round(season))
        since = mean_before(0, near) - mean_before(round(season), near)
        amounts += [same[:, 0] + since - base, mean(same[:, :3]) - base, mean(same) - base]
    columns = [
        *(each / scale for each in amounts),
        ahead + 1.0,
        np.log(level / scale + 1e-3),
        np.log(block.lengths)[:, None],
        mean((before(recent) == 0) + 0 * before(recent))[:, None],
        *calendar_terms(block, block.lengths[:, None] + ahead),
    ]
    for covariate in np.moveaxis(block.covariates(len(ahead)), -1, 0):
        usual = mean(covariate[:, max(width - len(recent), 0) : width])[:, None]
        columns += [covariate[:, width:], covariate[:, width:] - usual]
    return np.stack(np.broadcast_arrays(*columns), -1).clip(-1e100, 1e100), scale
