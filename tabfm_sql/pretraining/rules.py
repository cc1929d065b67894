"""Tables whose label follows an exact rule, such as a tariff, a checklist or a lookup table."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining.functions import log_uniform, pick, standardise
from tabfm_sql.pretraining.labels import DRAWS, classes_or_amounts, mislabelled
from tabfm_sql.pretraining.worlds import Shape, World, correlated


def exact_rule(rng: Generator, shape: Shape) -> World:
    if rng.random() < 0.45:
        columns = _designed(rng, shape)
    else:
        columns = cols.observe(rng, correlated(rng, shape.rows, shape.width))

    def draw(classes: int) -> np.ndarray:
        read = rng.permutation(shape.width)[: round(log_uniform(rng, 2, 11))]
        rule = pick(rng, {_hierarchy: 0.5, _decision_list: 0.42, _parity: 0.08})
        outcome = rule(rng, columns.effects[:, read])
        if rule is _hierarchy:
            labels = classes_or_amounts(rng, np.repeat(outcome[:, None], DRAWS, axis=1), classes)
        else:
            each = rng.integers(1, classes, 16) if classes else rng.normal(size=16)
            each[0] = 0
            labels = np.repeat(each[outcome.astype(int), None], DRAWS, axis=1)
        if classes:
            return mislabelled(rng, labels) if rng.random() < 0.45 else labels
        return labels + rng.normal(size=labels.shape) * labels.std() * log_uniform(rng, 0.005, 0.4)

    return columns, draw


def _designed(rng: Generator, shape: Shape) -> cols.Columns:
    """As in an experiment: every column has a few levels, and all combinations are as likely."""
    counts = rng.integers(2, rng.integers(3, 8), shape.width)
    levels = rng.integers(counts, size=(shape.rows, shape.width))
    share = pick(rng, {1.0: 0.55, 0.0: 0.2, rng.random(): 0.25})
    is_category = np.less(rng.random(shape.width), share)
    shown = levels.astype(float)
    for j in np.flatnonzero(is_category):
        shown[:, j] = rng.permutation(counts[j])[levels[:, j]]
    return cols.Columns(shown, levels.astype(float), is_category)


def _graded(rng: Generator, z: Floats) -> Ints:
    """Levels from 0 up. Values that are few already each keep a level of their own."""
    values, level = np.unique(z, return_inverse=True)
    if len(values) <= rng.integers(3, 8):
        return level
    return cols.cut(z, rng.dirichlet(np.full(rng.integers(2, 6), 3.0)))


def _hierarchy(rng: Generator, z: Floats) -> Floats:
    """Two or three grades at a time make a new one, until one score is left."""
    nodes = list(z.T)
    while len(nodes) > 1:
        count = rng.integers(2, 4)
        grades, nodes = [_graded(rng, node) for node in nodes[:count]], nodes[count:]
        if rng.random() < 0.2:
            score = rng.random([grade.max() + 1 for grade in grades])[tuple(grades)]
        else:
            worths = [np.sort(rng.random(grade.max() + 1))[grade] for grade in grades]
            combine = pick(rng, {np.add: 0.4, np.multiply: 0.3, np.minimum: 0.2, np.maximum: 0.1})
            score = combine.reduce(worths)
        nodes.append(score)
    return np.asarray(nodes[0])


def _decision_list(rng: Generator, z: Floats) -> Floats:
    """The number of the last rule that holds, or 0. A condition may compare or add two columns."""
    z, outcome = standardise(z), np.zeros(len(z))
    rules = round(log_uniform(rng, 1, 10))
    for number in range(1, rules + 1):
        length = pick(rng, {1: 0.3, 2: 0.45, 3: 0.25})
        share = (log_uniform(rng, 0.1, 0.8) / rules**0.8) ** (1 / length)
        holds = np.ones(len(z), bool)
        for _ in range(length):
            terms = rng.integers(z.shape[1], size=1 if rng.random() < 0.8 else 2)
            side = z[:, terms] @ rng.choice([-1, 1], len(terms))
            holds &= side >= np.quantile(side, 1 - share, method="higher")
        outcome[holds] = number
    return outcome


def _parity(rng: Generator, z: Floats) -> Floats:
    """No column says anything by itself."""
    read = z.T[: pick(rng, {2: 0.8, 3: 0.2})]
    return np.asarray(sum(_graded(rng, column) for column in read) % 2, float)
