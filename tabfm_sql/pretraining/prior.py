"""Synthetic tables to train on. No real data is involved.

A table is made in one of three ways: columns cause the label; columns and label are all nodes of a
random causal graph; or the label causes the columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining.functions import (
    importances,
    linear,
    log_uniform,
    pick,
    random_function,
    standardise,
)
from tabfm_sql.pretraining.labels import DRAWS, class_count, class_shares, label_from

LABELS_PER_TABLE = 2  # columns cost more to make than a label does
POWER_FIT_ROWS = 256  # Yeo-Johnson on a long context would cost more than all the rest

# Columns, and what draws a label for them given the number of classes, or 0 for an amount.
World = tuple[cols.Columns, Callable[[int], np.ndarray]]


class Table(NamedTuple):
    x: np.ndarray  # [rows, columns], scaled as for a prediction
    labels: np.ndarray  # [rows, DRAWS]: class codes, or targets scaled by the context's
    is_category: np.ndarray  # [columns]


def sample_tables(
    rng: Generator, context: int, queries: int, width: int, classify: bool
) -> Iterator[Table]:
    """Without end. The first ``context`` rows hold two different labels, and every class."""
    ways = {_columns_cause_label: 0.58, _causal_graph: 0.26, _label_causes_columns: 0.3}
    if not classify:
        ways[_label_causes_columns] = 0.08
    while True:
        make = pick(rng, ways)
        classes = class_count(rng, context) if classify else 0
        columns, draw_label = make(rng, context + queries, width, classes)
        x = _as_the_network_sees(rng, columns, context)
        for _ in range(1 if make is _label_causes_columns else LABELS_PER_TABLE):
            labels = draw_label(classes)
            shown = labels[:context, 0]
            if np.ptp(shown) == 0:
                continue
            if classify:
                present = np.unique(shown)
                codes = np.full(classes, -1)  # a class that the context lacks cannot be asked for
                codes[present] = rng.permutation(len(present))
                labels, classes = codes[labels], class_count(rng, context)
            else:
                labels = ((labels - shown.mean()) / shown.std()).clip(-30, 30).astype(np.float32)
            order = rng.permutation(width)
            yield Table(x[:, order], labels, columns.is_category[order])


def _as_the_network_sees(rng: Generator, columns: cols.Columns, context: int) -> np.ndarray:
    """Rare categories are unknown, and half of all members see Yeo-Johnson's columns."""
    x = columns.shown
    for j in np.flatnonzero(columns.is_category):
        codes = x[:, j].astype(int) + 1
        is_kept = np.bincount(codes[:context], minlength=codes.max() + 1) > 1
        is_kept[0] = False
        x[:, j] = np.where(is_kept, is_kept.cumsum() - 1, -1)[codes]
    x[0] = np.nan_to_num(x[0])  # no column is wholly missing
    power = rng.random() < 0.45
    return Scaler(x[: min(context, POWER_FIT_ROWS) if power else context], power)(x)


def _columns_cause_label(rng: Generator, rows: int, width: int, classes: int) -> World:
    values, group = _grouped(rng, _correlated(rng, rows, width))
    columns = cols.observe(rng, values)
    return columns, lambda classes: label_from(rng, columns.effects, group, classes)


def _causal_graph(rng: Generator, rows: int, width: int, classes: int) -> World:
    """Each layer is a noisy function of those before it. Some nodes stay hidden."""
    nodes, group = _grouped(rng, _correlated(rng, rows, round(log_uniform(rng, 2, width + 2))))
    layers = int(rng.integers(1, 5))
    for _ in range(layers):
        layer = random_function(rng, nodes, -(-width // layers) + 1)
        nodes = np.hstack([nodes, layer + rng.normal(size=layer.shape) * log_uniform(rng, 0.03, 1)])
    order = rng.permutation(nodes.shape[1])
    columns = cols.observe(rng, nodes[:, order[:width]], mostly_plain=rng.random() < 0.35)

    def draw(classes: int) -> np.ndarray:
        causes = nodes[:, rng.permutation(order[width:])[: rng.integers(1, 5)]]
        if rng.random() < 0.6:
            seen = rng.permutation(width)[: round(log_uniform(rng, 1, 12))]
            causes = np.hstack([causes, columns.effects[:, seen]])
        return label_from(rng, causes, group, classes)

    return columns, draw


def _label_causes_columns(rng: Generator, rows: int, width: int, classes: int) -> World:
    """Directly, or through a few hidden traits of which the columns are measurements."""
    traits = round(log_uniform(rng, 2, 14)) if rng.random() < 0.5 else width
    spread = _correlated(rng, rows, traits)
    label: np.ndarray
    if classes:
        label = rng.choice(classes, rows, p=class_shares(rng, classes))
        modes = round(log_uniform(rng, 0.6, 14))
        mode = rng.integers(modes, size=rows)
        centres = rng.normal(size=(classes, modes, traits)) * log_uniform(rng, 0.2, 2)
        centres += rng.normal(size=(classes, 1, traits))
        centres += rng.normal(size=(modes, traits)) * rng.random()
        signal = standardise(centres[label, mode])
        spread *= np.exp(rng.normal(size=(classes, traits)) * rng.random() * 0.6)[label]
    else:
        label = rng.normal(size=rows)
        signal = random_function(rng, label[:, None], traits)
        label = cols.skewed(rng, label * 0.6)[0] if rng.random() < 0.4 else label
    strength = importances(rng, traits) if rng.random() < 0.5 else traits**-0.5
    values = signal * strength * log_uniform(rng, 0.8, 12) + spread
    if traits != width:
        mixed = standardise(linear(rng, values, width))
        values = mixed + np.abs(mixed - rng.normal(size=width)) * rng.normal(size=width) * 0.4
        values += rng.normal(size=values.shape) * log_uniform(rng, 0.03, 0.7)
    columns = cols.observe(rng, values, mostly_plain=rng.random() < 0.5)
    return columns, lambda classes: np.repeat(label[:, None], DRAWS, axis=1)


def _correlated(rng: Generator, rows: int, width: int) -> Floats:
    """Standardised values that share a few factors and, at times, fall into clusters."""
    is_flat = rng.random() < 0.3
    values = rng.uniform(-1.73, 1.73, (rows, width)) if is_flat else rng.normal(size=(rows, width))
    if rng.random() < 0.78:
        count = round(log_uniform(rng, 1, width / 2 + 1))
        factors = rng.normal(size=(rows, count)) * (importances(rng, count) + 0.1)
        loadings = rng.normal(size=(count, width)) ** rng.choice([1, 3, 5])
        reach = log_uniform(rng, 0.2, 3) * np.exp(rng.normal(size=width) * rng.uniform(0.3, 1.3))
        values += standardise(factors @ loadings) * reach
    if rng.random() < 0.25:
        count = round(log_uniform(rng, 2, 30))
        centres = rng.normal(size=(count, width)) * log_uniform(rng, 0.5, 4)
        values = standardise(values) + centres[rng.integers(count, size=rows)]
    return standardise(values)


def _grouped(rng: Generator, values: Floats) -> tuple[Floats, Ints]:
    """At times rows describe the same few shops or patients, and so repeat some columns."""
    rows, width = values.shape
    if rng.random() > 0.25:
        return values, np.zeros(rows, np.int64)
    group = (rng.random(rows) ** rng.uniform(1, 2) * log_uniform(rng, 8, rows / 2)).astype(np.int64)
    repeated = rng.random(width) < rng.uniform(0.3, 1)
    drift = log_uniform(rng, 0.02, 0.4) if rng.random() < 0.35 else 0
    values[:, repeated] = values[group][:, repeated] + values[:, repeated] * drift
    return values, group
