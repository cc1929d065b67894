"""Turns smooth random values into the columns that real tables have."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats
from tabfm_sql.pretraining.functions import log_uniform, pick, standardise


class Columns(NamedTuple):
    shown: Floats  # [rows, columns]: what the table holds. NaN, or -1 in a category, is missing
    effects: Floats  # [rows, columns]: what each cell means, for a label that depends on it
    is_category: np.ndarray  # [columns]


def observe(rng: Generator, values: Floats, mostly_plain: bool = False) -> Columns:
    """Each table has its own mix of categories, flags, counts, skew and missing cells."""
    width: int = values.shape[1]
    share = pick(rng, {0.0: 0.3, rng.random() * 0.6: 0.4, rng.random(): 0.23, 1.0: 0.07})
    mix = rng.dirichlet([1.3, 1, 0.5, 0.4, 0.4, 0.3, 0.2, 0.15])
    if mostly_plain:
        share, mix = share * 0.15, 0.15 * mix + [0.6, 0.25, 0, 0, 0, 0, 0, 0]
    is_category = rng.random(width) < share
    kinds = dict(zip(NUMBERS, mix, strict=True))
    levels = int(rng.integers(2, 7)) if rng.random() < 0.2 else None  # as in a survey
    shown, effects = np.empty((2, width, len(values)))
    for j, z in enumerate(np.ascontiguousarray(standardise(values).clip(-6, 6).T)):
        shown[j], effects[j] = (
            category(rng, z, levels) if is_category[j] else pick(rng, kinds)(rng, z)
        )
    columns = Columns(shown.T, effects.T, is_category)
    for change, chance in ((_derive, 0.3), (_spread_into_flags, 0.08), (_spoil, 0.1)):
        if rng.random() < chance:
            change(rng, columns)
    if rng.random() < 0.25:
        _leave_gaps(rng, columns)
    return columns


def _derive(rng: Generator, columns: Columns) -> None:
    """Some numbers become sums, differences, products or ratios of others."""
    numbers = np.flatnonzero(~columns.is_category)
    for _ in range(rng.integers(len(numbers) // 3 + 1)):
        made, *sources = rng.permutation(numbers)[:3]
        a, b = standardise(columns.shown[:, sources]).T
        a, b = (z - z.min() + log_uniform(rng, 0.2, 3) for z in (a, b))
        value = (a + b, a - b, a * b, a / b, a ** log_uniform(rng, 0.3, 3))[rng.integers(5)]
        columns.shown[:, made], columns.effects[:, made] = value, standardise(value).clip(-4, 4)


def _spread_into_flags(rng: Generator, columns: Columns) -> None:
    """One column becomes a flag for each of its levels, in place of other columns."""
    places = rng.permutation(np.flatnonzero(~columns.is_category))[: rng.integers(2, 13)]
    if len(places) > 1:
        level = cut(columns.effects[:, places[0]], rng.dirichlet(np.full(len(places), 2.0)))
        columns.shown[:, places] = columns.effects[:, places] = np.eye(len(places))[level]


def _spoil(rng: Generator, columns: Columns) -> None:
    """A few numbers are mistyped."""
    rows, width = columns.shown.shape
    for j in np.flatnonzero(~columns.is_category & (rng.random(width) < 0.4)):
        wrong = rng.integers(rows, size=1 + rng.binomial(rows, 0.004))
        size = columns.shown[:, j].std() * log_uniform(rng, 3, 40)
        columns.shown[wrong, j] += rng.normal(size=len(wrong)) * size


def _leave_gaps(rng: Generator, columns: Columns) -> None:
    """At random, in the same rows of several columns, or in a way that says something."""
    rows, width = columns.shown.shape
    together = rng.random(rows)
    for j in np.flatnonzero(rng.random(width) < rng.uniform(0.1, 0.7)):
        draws = together if rng.random() < 0.3 else rng.random(rows)
        missing = draws < log_uniform(rng, 0.01, 0.6)
        if rng.random() < 0.4:
            effects = columns.effects[:, j]
            effects[missing] = effects.mean() + rng.normal() * effects.std()
        columns.shown[missing, j] = -1 if columns.is_category[j] else np.nan


def category(rng: Generator, z: Floats, levels: int | None) -> tuple[Floats, Floats]:
    most = pick(rng, {2.5: 0.28, 8: 0.47, 64: 0.25})
    count = levels or (2 if most < 3 else round(log_uniform(rng, 2.5, most)))
    level = cut(z, rng.dirichlet(np.full(count, log_uniform(rng, 0.5, 6))))
    effect = rng.normal(size=count)
    if rng.random() < 0.5:
        effect.sort()
    codes = np.arange(count) if rng.random() < 0.15 else rng.permutation(count)
    return codes[level].astype(float), effect[level]


def cut(z: Floats, shares: Floats) -> np.ndarray:
    """Each value's level, when the levels take these shares of the rows from the lowest up."""
    edges = np.sort(z)[(np.cumsum(shares[:-1]) * (len(z) - 1)).astype(int)]
    return np.searchsorted(edges, z)


def plain(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    if rng.random() < 0.25:
        z = np.round(z * log_uniform(rng, 2, 12))
    return z, z


def skewed(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    shown = np.exp(z * rng.uniform(0.2, 1.6)) * (1 if rng.random() < 0.85 else -1)
    return shown, z if rng.random() < 0.7 else standardise(shown).clip(-5, 5)


def rating(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    """A few values: evenly spaced, or doubling, like sizes."""
    level = cut(z, rng.dirichlet(np.full(rng.integers(3, 13), 2.0))).astype(float)
    return level if rng.random() < 0.75 else rng.uniform(1.2, 2) ** level, level


def flag(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    on = (z > rng.normal(0.5, 0.9)).astype(float)
    return on, on


def count(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    shown = np.floor(np.exp(z * rng.uniform(0.4, 1.6) + rng.normal(0.1, 1.2)))
    return shown, np.log1p(shown)


def mostly_zero(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    excess = np.maximum(z - rng.normal(0.2, 0.8), 0)
    shown = (excess + (excess > 0) * rng.random() ** 3) ** rng.uniform(0.7, 2.5)
    return shown, np.sqrt(excess)


def bounded(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    shown = np.tanh((z + rng.normal() * 0.6) * rng.uniform(0.5, 1.3))
    return shown, shown if rng.random() < 0.5 else z


def heavy_tailed(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    return np.sinh(z * rng.uniform(0.7, 1.6)), z


NUMBERS = (plain, skewed, rating, flag, count, mostly_zero, bounded, heavy_tailed)
