"""Synthetic tables to train on. No real data is involved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining import worlds
from tabfm_sql.pretraining.functions import log_uniform, pick, standardise
from tabfm_sql.pretraining.labels import class_count
from tabfm_sql.pretraining.rules import exact_rule
from tabfm_sql.pretraining.series import series

POWER_FIT_ROWS = 256  # Yeo-Johnson on a long context would cost more than all the rest
MAX_LABEL = 60  # in the context's standard deviations


class Kind(NamedTuple):
    for_classes: float  # its share of the tables
    for_amounts: float
    labels: int  # drawn for each set of columns, which cost more to make than a label does


KINDS = {
    worlds.columns_cause_label: Kind(0.38, 0.43, 2),
    worlds.causal_graph: Kind(0.18, 0.19, 2),
    worlds.label_causes_columns: Kind(0.17, 0.03, 1),
    worlds.mixed_sources: Kind(0.08, 0.09, 2),
    worlds.formula: Kind(0.03, 0.12, 2),
    worlds.latent_classes: Kind(0.04, 0.005, 1),
    exact_rule: Kind(0.1, 0.035, 2),
    series: Kind(0.02, 0.1, 1),
}
REPEATED, SHIFTED = 0.05, 0.04  # the shares of tables whose rows are arranged in those ways


class Table(NamedTuple):
    x: np.ndarray  # [rows, columns], scaled as for a prediction
    labels: np.ndarray  # [rows, DRAWS]: class codes, or targets scaled by the context's
    is_category: np.ndarray  # [columns]


def sample_tables(
    rng: Generator, context: int, queries: int, width: int, classify: bool
) -> Iterator[Table]:
    """Without end. The first ``context`` rows hold two different labels, and every class."""
    shares = {
        make: (kind.for_classes if classify else kind.for_amounts) / kind.labels
        for make, kind in KINDS.items()
    }
    while True:
        make = pick(rng, shares)
        classes = class_count(rng, context) if classify else 0
        shape = worlds.Shape(context, context + queries, width, classes)
        columns, draw_label = make(rng, shape)
        rows = np.arange(shape.rows) if make is series else _arranged(rng, columns, context)
        x = _as_the_network_sees(rng, columns.shown[rows], columns.is_category, context)
        for _ in range(KINDS[make].labels):
            labels = _labels_of(rng, draw_label(classes), rows, context)
            shown = labels[:context, 0]
            if np.ptp(shown) <= 1e-9 * np.abs(shown).max():
                continue
            if classify:
                present = np.unique(shown)
                codes = np.full(classes, -1)  # a class that the context lacks cannot be asked for
                codes[present] = rng.permutation(len(present))
                labels, classes = codes[labels], class_count(rng, context)
            else:
                labels = (labels - shown.mean()) / shown.std()
                labels = labels.clip(-MAX_LABEL, MAX_LABEL).astype(np.float32)
            order = rng.permutation(width)
            yield Table(x[:, order], labels, columns.is_category[order])


def _arranged(rng: Generator, columns: cols.Columns, context: int) -> Ints:
    """At times rows repeat, or the queries lie at one end of a column, beyond the context."""
    rows, width = columns.shown.shape
    chance, along = rng.random(), rng.integers(width)
    if chance < REPEATED:
        distinct = rows * log_uniform(rng, 0.08, 1)
        return (rng.random(rows) ** rng.uniform(1, 3) * distinct).astype(np.int64)
    if chance < REPEATED + SHIFTED and not columns.is_category[along]:
        place = standardise(columns.effects[:, along]) * rng.choice([-1, 1])
        place += rng.normal(size=rows) * log_uniform(rng, 0.01, 0.5)
        ends = np.argsort(place)[
            -max(round(min(rows - context, context * 0.4) * rng.random()), 1) :
        ]
        inner = np.setdiff1d(np.arange(rows), ends)
        return np.r_[inner[:context], ends, inner[context:]]
    return np.arange(rows)


def _labels_of(rng: Generator, draws: np.ndarray, rows: Ints, context: int) -> np.ndarray:
    """Rows that repeat are either copies, label and all, or have labels of their own."""
    labels = draws[rows]
    if np.bincount(rows).max() == 1:
        return labels
    if rng.random() < 0.5:
        is_known = np.isin(rows, rows[:context])
        labels[is_known] = labels[is_known, :1]
        return labels
    return rng.permuted(labels, axis=1)


def _as_the_network_sees(
    rng: Generator, x: Floats, is_category: np.ndarray, context: int
) -> np.ndarray:
    """Rare categories are unknown, and half of all members see Yeo-Johnson's columns."""
    for j in np.flatnonzero(is_category):
        codes = x[:, j].astype(int) + 1
        is_kept = np.bincount(codes[:context], minlength=codes.max() + 1) > 1
        is_kept[0] = False
        x[:, j] = np.where(is_kept, is_kept.cumsum() - 1, -1)[codes]
    x[0] = np.nan_to_num(x[0])  # no column is wholly missing
    power = rng.random() < 0.45
    return Scaler(x[: min(context, POWER_FIT_ROWS) if power else context], power)(x)
