"""Chooses how to look at a training set, for rows that are unlike it: new entities, or later times.

An entity's own columns let a model recognise it, and a date lets it learn each day's quirks. Both
help with rows like the context's, and can mislead with others. So each view is tried on rows that
lie as far from the rest as the query's do, and the best one or two answer.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tabfm_sql.data.arrays import Floats, rank_within
from tabfm_sql.data.inputs import TrainingSet, View
from tabfm_sql.data.metrics import row_errors
from tabfm_sql.models.base import Average, Fit, Predictor
from tabfm_sql.models.cross_validation import CrossValidation
from tabfm_sql.models.subset import SubsetPredictor
from tabfm_sql.runtime.progress import set_stage

DRAWS = 3  # of one row for each group, whose predictions are averaged
SCOUTED_ROWS = 30_000
MIN_ROWS = 20


def fit_best_views(fit: Fit, scout: Fit, seed: int, data: TrainingSet) -> Predictor:
    """``scout`` is a cheap stand-in for ``fit``, with which the views are compared."""
    views, data = data.views, replace(data, views=())
    if not views:
        return fit(data)
    if len(views) > 1 and len(data) >= MIN_ROWS:
        set_stage("trying the columns on held-out context rows")
        cv = CrossValidation(data, seed, every_period=True)
        held_out = [cv.predict(partial(_fit, scout, view, 1, seed), SCOUTED_ROWS) for view in views]
        chosen = [views[at] for at in _best(held_out, cv)]
    else:
        chosen = [views[0]]
    return Average([_fit(fit, view, DRAWS, seed, data) for view in chosen])


def _best(held_out: list[Floats], cv: CrossValidation) -> list[int]:
    """The first view, unless another or the mean of two beats it by over a standard error."""
    count = len(held_out)
    choices = [[a] for a in range(count)]
    if cv.data.splitter.time is None:  # a few periods cannot show that a worse view adds anything
        choices += [[a, b] for a in range(count) for b in range(a)]
    errors = [row_errors(np.mean([held_out[at] for at in each], 0), cv.truth) for each in choices]
    # The rows of a group or a period err together, so they count as one.
    _, group = cv.data.splitter.take(cv.rows).distinct_groups(len(cv.rows))
    if cv.data.splitter.time is not None:
        group = np.repeat(np.arange(len(cv.scored)), [len(test) for _, test in cv.scored])
    gains = np.array([np.bincount(group, errors[0] - each) for each in errors])
    return choices[
        int(np.argmax(gains.mean(1) - gains.std(1) / np.sqrt(max(gains.shape[1] - 1, 1))))
    ]


def _fit(fit: Fit, view: View, draws: int, seed: int, data: TrainingSet) -> Predictor:
    columns, everything = np.flatnonzero(view.columns), np.arange(len(data))
    samples = [everything]
    if view.one_row_per_group:
        _, group = data.splitter.distinct_groups(len(data))
        shuffled = np.random.default_rng(seed).permutation(len(data))
        turn, sizes = rank_within(group[shuffled]), np.bincount(group)[group[shuffled]]
        samples = [
            np.sort(shuffled[turn == draw % sizes]) for draw in range(min(draws, int(sizes.max())))
        ]
        if _are_copies(data, samples[0], group):
            del samples[1:]
    return Average([SubsetPredictor(fit, data, rows, columns=columns) for rows in samples])


def _are_copies(data: TrainingSet, one_of_each: np.ndarray, group: np.ndarray) -> bool:
    original = one_of_each[np.argsort(group[one_of_each])][group]
    x, labels = data.inputs.x, data.target.values
    return np.array_equal(x, x[original], equal_nan=True) and np.array_equal(
        labels, labels[original]
    )
