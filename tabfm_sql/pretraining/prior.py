"""Synthetic tables to train on. No real data is involved.

A table is made in one of three ways: columns cause the label; columns and label are all nodes of a
random causal graph; or the label causes the columns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tabfm_sql.arrays import Floats
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining.functions import (
    importances,
    linear,
    log_uniform,
    random_function,
    standardise,
)

# Each row's label is drawn this often. Context rows show the first draw. Queries are scored
# against all of them, which has the same expected loss as one draw and a quieter gradient.
DRAWS = 12


class Table(NamedTuple):
    x: np.ndarray  # [rows, columns], scaled as for a prediction
    labels: np.ndarray  # [rows, DRAWS]: class codes, or targets scaled by the context's
    is_category: np.ndarray  # [columns]


def sample_table(rng: Generator, context: int, queries: int, width: int, classify: bool) -> Table:
    """The first ``context`` rows hold at least two different labels, and every class."""
    while True:
        classes = _class_count(rng, context) if classify else 0
        make = (_columns_cause_label, _causal_graph, _label_causes_columns)[
            rng.choice(3, p=[0.55, 0.27, 0.18] if classify else [0.65, 0.3, 0.05])
        ]
        columns, labels = make(rng, context + queries, width, classes)
        shown = labels[:context, 0]
        if np.ptp(shown) == 0:
            continue
        if classify:
            present = np.unique(shown)
            codes = np.full(classes, -1)  # a class that the context lacks cannot be asked for
            codes[present] = rng.permutation(len(present))
            labels = codes[labels]
        else:
            labels = ((labels - shown.mean()) / shown.std()).clip(-30, 30).astype(np.float32)
        x = Scaler(columns.shown[:context], power=False)(columns.shown)
        return Table(x, labels, columns.is_category)


def _class_count(rng: Generator, context: int) -> int:
    return 2 if rng.random() < 0.5 else min(round(log_uniform(rng, 2.5, 10.49)), context // 5)


def _columns_cause_label(
    rng: Generator, rows: int, width: int, classes: int
) -> tuple[cols.Columns, np.ndarray]:
    columns = cols.observe(rng, _correlated(rng, rows, width))
    return columns, _label_from(rng, columns.effects, classes)


def _causal_graph(
    rng: Generator, rows: int, width: int, classes: int
) -> tuple[cols.Columns, np.ndarray]:
    """Each layer is a noisy function of those before it. Some nodes stay hidden."""
    nodes = _correlated(rng, rows, round(log_uniform(rng, 2, width + 2)))
    layers = int(rng.integers(2, 6))
    for _ in range(layers):
        layer = random_function(rng, nodes, -(-width // layers) + 1)
        nodes = np.hstack([nodes, layer + rng.normal(size=layer.shape) * log_uniform(rng, 0.05, 1)])
    order = rng.permutation(nodes.shape[1])
    causes = order[width : width + rng.integers(1, 4)]
    if rng.random() < 0.5:
        causes = np.concatenate([causes, order[: rng.integers(1, 4)]])
    return cols.observe(rng, nodes[:, order[:width]]), _label_from(rng, nodes[:, causes], classes)


def _label_causes_columns(
    rng: Generator, rows: int, width: int, classes: int
) -> tuple[cols.Columns, np.ndarray]:
    label: np.ndarray
    if classes:
        label = rng.choice(classes, rows, p=_class_shares(rng, classes))
        modes = round(log_uniform(rng, 0.6, 5))
        cluster = label * modes + rng.integers(modes, size=rows)
        signal = rng.normal(size=(classes * modes, width))[cluster]
    else:
        label = rng.normal(size=rows)
        signal = random_function(rng, label[:, None], width)
    strength = importances(rng, width) * log_uniform(rng, 0.7, 7)
    values = signal * strength + _correlated(rng, rows, width)
    return cols.observe(rng, values), np.repeat(label[:, None], DRAWS, axis=1)


def _correlated(rng: Generator, rows: int, width: int) -> Floats:
    """Standardised values that share a few factors and, at times, fall into clusters."""
    values = rng.normal(size=(rows, width))
    if rng.random() < 0.3:
        values = rng.uniform(-1.73, 1.73, (rows, width))
    if rng.random() < 0.75:
        count = round(log_uniform(rng, 1, width / 2 + 1))
        factors = rng.normal(size=(rows, count)) * (importances(rng, count) + 0.1)
        loadings = rng.normal(size=(count, width)) ** rng.choice([1, 3])
        reach = log_uniform(rng, 0.2, 3) * np.exp(rng.normal(size=width) * 0.6)
        values += standardise(factors @ loadings) * reach
    if rng.random() < 0.25:
        count = round(log_uniform(rng, 2, 30))
        centres = rng.normal(size=(count, width)) * log_uniform(rng, 0.5, 4)
        values = standardise(values) + centres[rng.integers(count, size=rows)]
    return standardise(values)


def _label_from(rng: Generator, causes: Floats, classes: int) -> np.ndarray:
    """[rows, DRAWS] labels: a random function of ``causes``, with fresh noise in each draw."""
    rows = len(causes)
    noise = log_uniform(rng, 0.03, 0.4) if rng.random() < 0.45 else rng.uniform(0.3, 1.7)
    if classes > 2 and rng.random() < 0.65:
        scores = random_function(rng, causes, classes) + rng.normal(size=classes) * 0.4
        return (scores[:, None] + rng.gumbel(size=(rows, DRAWS, classes)) * noise * 0.8).argmax(2)
    signal = random_function(rng, causes, 1).clip(-6, 6)
    errors = rng.standard_t(rng.choice([4, 8, 100]), size=(rows, DRAWS)) * noise
    if rng.random() < 0.3:
        errors *= np.exp(standardise(linear(rng, standardise(causes), 1)).clip(-3, 3) * 0.35)
    target = standardise((signal + errors).ravel()).clip(-6, 6)
    if classes:
        return cols.cut(target, _class_shares(rng, classes)).reshape(rows, DRAWS)
    shape = cols.NUMBERS[rng.choice(len(cols.NUMBERS), p=[0.57, 0.25, 0.05, 0.01, 0.06, 0.06])]
    return shape(rng, target * 0.8)[0].reshape(rows, DRAWS)


def _class_shares(rng: Generator, classes: int) -> Floats:
    return 0.95 * rng.dirichlet(np.full(classes, log_uniform(rng, 1, 8))) + 0.05 / classes
