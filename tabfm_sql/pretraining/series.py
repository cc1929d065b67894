"""Tables whose rows are the steps of one or several series, with trends and seasons."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from tabfm_sql.data.arrays import Floats
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining.functions import log_uniform, pick, random_function, standardise
from tabfm_sql.pretraining.labels import DRAWS, classes_or_amounts
from tabfm_sql.pretraining.worlds import Shape, World, correlated

PERIODS = {(4,): 0.1, (7,): 0.2, (12,): 0.25, (52,): 0.08, (7, 365): 0.2, (24, 168): 0.17}


def series(rng: Generator, shape: Shape) -> World:
    """The columns are the time, its calendar's parts, earlier values, and other causes."""
    count = 1 if rng.random() < 0.45 else round(log_uniform(rng, 2, max(shape.context / 8, 3)))
    lags = int(min(shape.width, 24) * rng.uniform(0.3, 1)) if rng.random() < 0.5 else 0
    ahead = 1 if rng.random() < 0.5 else int(rng.integers(1, 13))  # steps from the latest lag
    start = lags + ahead
    which, step = _rows(rng, shape, count, start)
    time, periods = np.arange(step.max() + 1.0), pick(rng, PERIODS)

    mean = _paths(rng, count, time, periods)
    others = cols.observe(rng, correlated(rng, shape.rows, shape.width))
    if rng.random() < 0.35:
        mean[which, step] += random_function(rng, others.effects, 1)[:, 0] * rng.random()
    values = mean[..., None] + rng.normal(size=(*mean.shape, DRAWS)) * log_uniform(rng, 0.02, 1.5)
    if rng.random() < 0.5:  # effects multiply
        values = np.exp((values - values.mean()) / values.std() * log_uniform(rng, 0.1, 0.9))
        if rng.random() < 0.35:
            values = rng.poisson(values * log_uniform(rng, 0.2, 30)).astype(float)
    labels = values[which, step]
    earlier = values[which[:, None], step[:, None] - ahead - np.arange(lags), 0]
    if lags > 2 and rng.random() < 0.5:  # as a forecaster does, so that all series look alike
        level = earlier.mean(1, keepdims=True)
        labels, earlier = labels - level, earlier - level

    made = [(column, False) for column in earlier.T] + [(time[step], False)]
    if 1 < count <= 64:
        made.append((which.astype(float), True))
    made += _calendar(rng, time[step], periods)
    for j, (column, is_category) in enumerate(made[: shape.width]):
        others.shown[:, j], others.is_category[j] = column, is_category
    return others, lambda classes: classes_or_amounts(rng, labels, classes)


def _rows(rng: Generator, shape: Shape, count: int, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's series and step. Most often the queries come after the context."""
    if rng.random() < 0.25:
        places = rng.permutation(shape.rows)
    else:
        horizon = max(round(shape.context * log_uniform(rng, 0.03, 0.4)), count)
        later = shape.context + rng.integers(horizon, size=shape.rows - shape.context)
        places = np.r_[rng.permutation(shape.context), later]
    return places % count, start + places // count


def _paths(rng: Generator, count: int, time: Floats, periods: tuple[int, ...]) -> Floats:
    """[series, steps]. The series share each pattern in part."""
    own = log_uniform(rng, 0.1, 2)

    def sizes(chance: float) -> Floats:
        size = log_uniform(rng, 0.15, 2) * (rng.random() < chance)
        return np.asarray(size * (rng.choice([-1, 1]) + rng.normal(size=(count, 1)) * own))

    progress = time / time[-1]
    trend = progress if rng.random() < 0.55 else np.expm1(progress * rng.normal(0, 1.5))
    paths = standardise(trend) * sizes(0.7) + rng.normal(size=(count, 1)) * own
    paths += np.maximum(progress - rng.random(), 0) * sizes(0.25) * 3
    paths += (progress > rng.random()) * sizes(0.15)
    for period in periods:
        waves = np.arange(1, min(period // 2, 8) + 1)
        angles = np.outer(time, waves) * 2 * np.pi / period + rng.uniform(0, 6.3, len(waves))
        profile = np.sin(angles) @ (rng.normal(size=len(waves)) * waves ** -rng.uniform(0, 2))
        paths += standardise(profile) * sizes(0.75)
    # A level that wanders, or a cycle that loses its phase.
    memory = 1 - log_uniform(rng, 0.002, 0.5)
    turn = np.cos(rng.uniform(0.1, 1.5))
    feedback = [1, -memory] if rng.random() < 0.75 else [1, -2 * memory * turn, memory**2]
    wander = lfilter([1], feedback, rng.normal(size=paths.shape))
    return np.asarray(paths + wander / wander.std() * sizes(0.6))


def _calendar(rng: Generator, time: Floats, periods: tuple[int, ...]) -> list[tuple[Floats, bool]]:
    """Columns, each with whether it is a category."""
    made, as_waves = [], rng.random() < 0.5
    time = time + rng.integers(periods[-1])
    for period in periods:
        if as_waves:
            angle = time * 2 * np.pi / period
            made += [(np.sin(angle), False), (np.cos(angle), False)]
        else:
            phase = time % period // {365: 30.5, 168: 24}.get(period, 1)  # a month, or a weekday
            made.append((phase, rng.random() < 0.3))
    return [*made, (time // periods[-1], False), (time % 30, False)]
