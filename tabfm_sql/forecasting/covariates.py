"""The effects of covariates that are known ahead, such as price and promotion.

They are linear, in the values or in their logarithms. They are taken out of the history, which is
then forecast as any other, and put back into the forecast.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.forecasting.arrays import TINY, filled, mean, moving_average
from tabfm_sql.series.panel import Panel, Series

MOST_TERMS = 64  # a category has one for each value; any beyond are left to the lag model


class Effects:
    """Each series has its own, which are drawn towards those of all the panel's series."""

    def __init__(self, panel: Panel) -> None:
        known = np.concatenate([each.covariates[: len(each)] for each in panel.series[:1000]])
        self._categories = [
            np.unique(column[column >= 0]) if is_category else None
            for column, is_category in zip(known.T, panel.is_category, strict=True)
        ]
        terms = self._terms(known)
        deviations = np.sqrt(filled(mean((terms - filled(mean(terms, 0))) ** 2, 0)))
        self._deviations = np.where(deviations > 0, deviations, 1)
        fits = [self._fit(panel, in_logs) for in_logs in (False, True)]
        self._in_logs = bool(not panel.is_signed.any() and np.median(fits[1][1] - fits[0][1]) < 0)
        numbers = (each.number for each in panel.series)
        self._slopes = dict(zip(numbers, fits[self._in_logs][0], strict=True))
        self._usual_slopes = fits[self._in_logs][0].mean(0)  # for a series that starts later

    def removed(self, panel: Panel) -> Panel:
        """As if the covariates had always had their mean values."""
        return panel.of(
            replace(each, values=self._shifted(each, each.values, -self._effect(each, 0)))
            for each in panel.series
        )

    def restored(self, panel: Panel, forecasts: Floats) -> Floats:
        """``forecasts`` are [series, horizon, candidates]."""
        horizon = forecasts.shape[1]
        return np.array(
            [
                self._shifted(each, own, self._effect(each, horizon)[-horizon:, None])
                for each, own in zip(panel.series, forecasts, strict=True)
            ]
        )

    def _shifted(self, series: Series, values: Floats, effect: Floats) -> Floats:
        if not self._in_logs:
            return values + effect
        offset = _offset(series.values[None])[0]
        return np.asarray((values + offset) * np.exp(effect.clip(-6, 6)) - offset)

    def _effect(self, series: Series, horizon: int) -> Floats:
        terms = self._terms(series.covariates[: len(series) + horizon])
        away = filled(terms - mean(terms[: len(series)], 0)) / self._deviations
        effect = away.clip(-1e3, 1e3) @ self._slopes.get(series.number, self._usual_slopes)
        return np.pad(effect, (0, len(series) + horizon - len(effect)))

    def _terms(self, covariates: Floats) -> Floats:
        """The last axis has the numbers, and a flag for each value of each category."""
        parts = [
            column[..., None]
            if codes is None
            else (column[..., None] == codes) + 0 * column[..., None]
            for column, codes in zip(np.moveaxis(covariates, -1, 0), self._categories, strict=True)
        ]
        return np.concatenate(sorted(parts, key=lambda part: part.shape[-1]), -1)[..., :MOST_TERMS]

    def _fit(self, panel: Panel, in_logs: bool) -> tuple[Floats, Floats]:
        """Each series' slopes, and its error in the values' own unit."""
        count, size = len(panel), len(self._deviations)
        # Of the terms and then the values, once the trend and the season are out of them all.
        products, rows = np.zeros((count, size + 1, size + 1)), np.zeros(count)
        stretch = np.zeros(count)
        for at, block in panel.blocks():
            y = block.matrix()
            if in_logs:
                y = np.log(y.clip(0) + _offset(y))
                stretch[at] = mean(y)
            terms = np.moveaxis(self._terms(block.covariates(0)) / self._deviations, -1, 0)
            both = [*(filled(x, filled(mean(x))[:, None]) + 0 * y for x in terms), y]
            rest = np.stack([_irregular(each, block) for each in both], 1)
            products[at], rows[at] = rest @ rest.transpose(0, 2, 1), (~np.isnan(y)).sum(1)
        xx, xy, yy = products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]

        def solve(noise: Floats, centre: Floats, variance: Floats) -> Floats:
            prior = noise[:, None] / variance
            wanted = (xy + prior * centre)[..., None]
            return np.asarray(np.linalg.solve(xx + prior[..., None] * np.eye(size), wanted)[..., 0])

        def noise_of(slopes: Floats) -> Floats:
            left = yy - 2 * (slopes * xy).sum(1) + np.einsum("ni,nij,nj->n", slopes, xx, slopes)
            return np.asarray(
                2 * (left.clip(0) + 0.1 * yy / rows) / np.maximum(rows - size, 1) + TINY
            )

        # Empirical Bayes: the slopes scatter about a common one, by as much as the data show.
        slopes, centre, variance = np.zeros((count, size)), np.zeros(size), np.ones(size)
        for _ in range(8):
            noise = noise_of(slopes)
            slopes = solve(noise, centre, variance)
            doubt = 1 / (np.einsum("nii->ni", xx) / noise[:, None] + 1 / variance)
            centre = slopes.sum(0) / (count + 1)
            variance = (((slopes - centre) ** 2 + doubt).sum(0) + centre**2) / count + TINY
        return slopes, np.log(noise_of(slopes)) / 2 + stretch


def _offset(values: Floats) -> Floats:
    """[series, 1]: what is added before taking logarithms, so that zeros have one."""
    usual = mean(np.abs(values))
    return np.where(np.fmin.reduce(values, 1) > 0.1 * usual, 0, usual / 2 + TINY)[:, None]


def _irregular(values: Floats, panel: Panel) -> Floats:
    """What is left without the trend and the shortest season; 0 where a value is unknown."""
    season, width = panel.season, values.shape[1]
    if width < 3 * season:
        season = 1
    rest = values - moving_average(values, season * -(-12 // season))
    cycles = np.pad(rest, ((0, 0), (-width % season, 0)), constant_values=np.nan)
    cycles = cycles.reshape(len(values), -1, season)
    return filled((cycles - mean(cycles)[:, None]).reshape(len(values), -1)[:, -width:])
