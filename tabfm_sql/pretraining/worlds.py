"""The ways in which a table of independent rows comes about: its columns, and labels for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining.functions import (
    importances,
    linear,
    log_uniform,
    pick,
    random_function,
    standardise,
)
from tabfm_sql.pretraining.labels import DRAWS, class_shares, classes_or_amounts, label_from

# Columns, and what draws a label for them given the number of classes, or 0 for an amount.
World = tuple[cols.Columns, Callable[[int], np.ndarray]]


class Shape(NamedTuple):
    context: int  # the first rows
    rows: int
    width: int
    classes: int  # 0 for an amount


def columns_cause_label(rng: Generator, shape: Shape) -> World:
    values, group = _grouped(rng, correlated(rng, shape.rows, shape.width))
    columns = cols.observe(rng, values)
    return columns, lambda classes: label_from(rng, columns.effects, group, classes)


def causal_graph(rng: Generator, shape: Shape) -> World:
    """Each layer is a noisy function of those before it. Some nodes stay hidden."""
    rows, width = shape.rows, shape.width
    nodes, group = _grouped(rng, correlated(rng, rows, round(log_uniform(rng, 2, width + 2))))
    layers = int(rng.integers(1, 5))
    for _ in range(layers):
        layer = random_function(rng, nodes, -(-width // layers) + 1)
        nodes = np.hstack([nodes, layer + rng.normal(size=layer.shape) * log_uniform(rng, 0.03, 1)])
    order = rng.permutation(nodes.shape[1])
    columns = cols.observe(rng, nodes[:, order[:width]], mostly_plain=rng.random() < 0.35)

    def draw(classes: int) -> np.ndarray:
        causes = nodes[:, rng.permutation(order[width:])[: rng.integers(1, 5)]]
        if rng.random() < 0.75:
            seen = rng.permutation(width)[: round(log_uniform(rng, 1, 12))]
            causes = np.hstack([causes, columns.effects[:, seen]])
        return label_from(rng, causes, group, classes)

    return columns, draw


def label_causes_columns(rng: Generator, shape: Shape) -> World:
    """Directly, or through a few hidden traits of which the columns are measurements."""
    rows, width, classes = shape.rows, shape.width, shape.classes
    traits = round(log_uniform(rng, 2, 14)) if rng.random() < 0.5 else width
    spread = correlated(rng, rows, traits)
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


def mixed_sources(rng: Generator, shape: Shape) -> World:
    """Columns are near copies of each other, and the label may hang on their small differences."""
    count = round(log_uniform(rng, 1.5, min(shape.width, 24) + 1))
    sources, group = _grouped(rng, correlated(rng, shape.rows, count))
    loudness = np.arange(1.0, count + 1) ** -rng.uniform(0.3, 1.8)
    values = standardise(linear(rng, sources * loudness, shape.width))
    if rng.random() < 0.5:
        values += random_function(rng, sources, shape.width) * log_uniform(rng, 0.03, 0.5)
    values += rng.normal(size=values.shape) * log_uniform(rng, 0.005, 0.25)
    columns = cols.observe(rng, values, mostly_plain=True)
    return columns, lambda classes: label_from(rng, sources, group, classes)


def formula(rng: Generator, shape: Shape) -> World:
    """The label is a sum of products of positive amounts, as revenue is of prices and units."""
    rows, width = shape.rows, shape.width
    size = rng.normal(size=(rows, 1)) * log_uniform(rng, 0.2, 5) * (rng.random(width) < 0.6)
    logs = standardise(correlated(rng, rows, width) + size * rng.uniform(0.4, 1, width))
    columns = cols.observe(rng, logs)
    places = rng.permutation(width)[: max(round(width * rng.uniform(0.3, 1)), 1)]
    amounts = np.exp(logs[:, places].clip(-5, 5) * rng.uniform(0.1, 1.2, len(places)))
    is_count = rng.random(len(places)) < 0.25
    amounts[:, is_count] = np.ceil(amounts[:, is_count] * log_uniform(rng, 1, 20))
    columns.shown[:, places], columns.effects[:, places] = amounts, logs[:, places]
    columns.is_category[places] = False

    def term() -> Floats:
        factors = rng.integers(len(places), size=pick(rng, {1: 0.55, 2: 0.3, 3: 0.15}))
        powers = rng.choice([1, -1, 0.5, 2], len(factors), p=[0.72, 0.12, 0.1, 0.06])
        log = np.log(amounts[:, factors]) @ powers
        product = np.exp((log - log.mean()) / max(log.std() / 1.3, 1))
        return np.asarray(product / product.mean())

    def draw(classes: int) -> np.ndarray:
        total = term()
        for _ in range(round(log_uniform(rng, 0.6, 6)) - 1):
            total += term() * log_uniform(rng, 0.05, 1) * (1 if rng.random() < 0.75 else -1)
        if rng.random() < 0.75:
            effect = random_function(rng, columns.effects, 1)[:, 0].clip(-4, 4)
            total *= np.exp(effect * log_uniform(rng, 0.03, 0.6))
        errors = rng.normal(size=(rows, DRAWS)) * log_uniform(rng, 0.02, 0.8)
        return classes_or_amounts(rng, total[:, None] * np.exp(errors), classes)

    return columns, draw


def latent_classes(rng: Generator, shape: Shape) -> World:
    """Each kind of row has its own odds for some columns' levels, and the kind is the label."""
    rows, width, labels = shape.rows, shape.width, shape.classes or 10
    modes = round(log_uniform(rng, 0.6, 6))
    label = rng.choice(labels, rows, p=class_shares(rng, labels))
    kind = label * modes + rng.integers(modes, size=rows)
    most, is_ragged = round(log_uniform(rng, 2, 10)), rng.random() < 0.6
    telling, sharpness = importances(rng, width), log_uniform(rng, 0.7, 4)
    stands_out = rng.uniform(0.3, 1.3)  # the chance that a kind differs from the rest in a column
    shown = np.empty((rows, width))
    for j, strength in enumerate(telling / telling.max() * sharpness):
        levels = rng.integers(2, most + 1) if is_ragged else most
        own = rng.normal(size=(labels * modes, levels)) * strength
        own *= rng.random((len(own), 1)) < stands_out
        odds = np.exp(own + rng.normal(size=levels) * rng.random()).cumsum(1)[kind]
        shown[:, j] = (rng.random((rows, 1)) * odds[:, -1:] > odds).sum(1)
    is_category = np.less(rng.random(width), pick(rng, {1.0: 0.65, rng.random(): 0.35}))
    drawn: np.ndarray = np.repeat(label[:, None], DRAWS, axis=1)
    if not shape.classes:
        drawn = rng.normal(size=labels)[drawn] + rng.normal(size=drawn.shape) * rng.random()
    return cols.Columns(shown, shown, is_category), lambda classes: drawn


def correlated(rng: Generator, rows: int, width: int) -> Floats:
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
