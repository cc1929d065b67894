"""Turns smooth random values into the columns that real tables have."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tabfm_sql.arrays import Floats
from tabfm_sql.pretraining.functions import log_uniform, standardise


class Columns(NamedTuple):
    shown: Floats  # [rows, columns]: what the table holds
    effects: Floats  # [rows, columns]: what each cell means, for a label that depends on it
    is_category: np.ndarray  # [columns]


def observe(rng: Generator, values: Floats) -> Columns:
    """Each table has its own mix of categories, flags, counts, skew and missing cells."""
    category_share = rng.choice([0, rng.random() * 0.6, rng.random(), 1], p=[0.3, 0.4, 0.25, 0.05])
    is_category = rng.random(values.shape[1]) < category_share
    shares = rng.dirichlet([1.5, 1, 0.5, 0.4, 0.4, 0.3])
    kinds = rng.choice(len(NUMBERS), len(is_category), p=shares)
    gaps = rng.random() < 0.25
    shown, effects = np.empty_like(values), np.empty_like(values)
    for j, z in enumerate(standardise(values).clip(-6, 6).T):
        shown[:, j], effects[:, j] = (category if is_category[j] else NUMBERS[kinds[j]])(rng, z)
        if gaps and rng.random() < 0.4:
            missing = rng.random(len(z)) < log_uniform(rng, 0.01, 0.5)
            shown[missing, j] = -1 if is_category[j] else shown[~missing, j].mean()
    return Columns(shown, effects, is_category)


def category(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    count = (
        2 if rng.random() < 0.3 else round(log_uniform(rng, 2.5, 8 if rng.random() < 0.7 else 40))
    )
    level = cut(z, rng.dirichlet(np.full(count, log_uniform(rng, 0.6, 6))))
    effect = rng.normal(size=count)
    if rng.random() < 0.4:
        effect.sort()
    return rng.permutation(count)[level].astype(float), effect[level]


def cut(z: Floats, shares: Floats) -> np.ndarray:
    """Each value's level, when the levels take these shares of the rows from the lowest up."""
    edges = np.sort(z)[(np.cumsum(shares[:-1]) * (len(z) - 1)).astype(int)]
    return np.searchsorted(edges, z)


def plain(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    return z, z


def skewed(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    shown = np.exp(z * rng.uniform(0.2, 1.4)) * (1 if rng.random() < 0.85 else -1)
    return shown, z if rng.random() < 0.7 else standardise(shown).clip(-5, 5)


def rating(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    level = cut(z, rng.dirichlet(np.full(rng.integers(3, 13), 3.0))).astype(float)
    return level, level


def flag(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    on = (z > rng.normal(0.4, 0.9)).astype(float)
    return on, on


def count(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    shown = np.floor(np.exp(z * rng.uniform(0.4, 1.3) + rng.normal(0.3, 1)))
    return shown, np.log1p(shown)


def mostly_zero(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    excess = np.maximum(z - rng.normal(0.2, 0.7), 0)
    return excess ** rng.uniform(0.7, 2), np.sqrt(excess)


NUMBERS = (plain, skewed, rating, flag, count, mostly_zero)
