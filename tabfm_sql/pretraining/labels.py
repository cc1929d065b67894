"""Turns a row's causes into classes or amounts, with noise."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats
from tabfm_sql.pretraining import columns as cols
from tabfm_sql.pretraining.functions import linear, log_uniform, pick, random_function, standardise

# Each row's label is drawn this often. Context rows show the first draw. Queries are scored
# against all of them, which has the same expected loss as one draw and a quieter gradient.
DRAWS = 8


def class_count(rng: Generator, context: int) -> int:
    return 2 if rng.random() < 0.48 else min(round(log_uniform(rng, 2.5, 10.49)), context // 5)


def class_shares(rng: Generator, classes: int) -> Floats:
    if classes == 2 and rng.random() < 0.4:
        rare = log_uniform(rng, 0.02, 0.3)
        return rng.permutation([rare, 1 - rare])
    return 0.95 * rng.dirichlet(np.full(classes, log_uniform(rng, 1, 12))) + 0.05 / classes


def label_from(rng: Generator, causes: Floats, group: np.ndarray, classes: int) -> np.ndarray:
    """[rows, DRAWS] labels: a random function of ``causes``, with fresh noise in each draw.

    Rows of one ``group`` may share an effect that no column holds.
    """
    rows = len(causes)
    is_clean = rng.random() < (0.48 if classes else 0.58)
    noise = log_uniform(rng, 0.03, 0.5) if is_clean else log_uniform(rng, 0.4, 2.6)
    by_scores = classes > 2 and rng.random() < 0.65
    signal = random_function(rng, causes, classes if by_scores else 1).clip(-6, 6)
    if group.any() and rng.random() < 0.6:
        effects = rng.normal(size=(group.max() + 1, signal.shape[1]))
        signal += effects[group] * log_uniform(rng, 0.1, 1)
    if by_scores:
        scores = (signal + rng.normal(size=classes) * 0.4) / (0.8 * noise)
        below = np.exp(scores - scores.max(1, keepdims=True)).cumsum(1).T
        return np.asarray((rng.random((DRAWS, rows)) * below[-1] > below[:, None]).sum(0).T)
    errors = rng.normal(size=(rows, DRAWS)) * noise
    if rng.random() < 0.5:  # heavy tails
        errors *= np.exp(rng.normal(size=errors.shape) * rng.uniform(0.1, 0.6) - 0.2)
    if rng.random() < 0.3:
        errors *= np.exp(standardise(linear(rng, standardise(causes), 1)).clip(-3, 3) * 0.35)
    target = standardise((signal + errors).ravel()).clip(-5, 5)
    if classes:
        labels = classes_or_amounts(rng, target.reshape(rows, DRAWS), classes)
        return mislabelled(rng, labels) if rng.random() < 0.1 else labels
    return pick(rng, AMOUNTS)(rng, target * 0.8)[0].reshape(rows, DRAWS)


def classes_or_amounts(rng: Generator, amounts: Floats, classes: int) -> np.ndarray:
    """Classes are ranges of the amounts."""
    if not classes:
        return amounts
    return cols.cut(amounts.ravel(), class_shares(rng, classes)).reshape(amounts.shape)


def mislabelled(rng: Generator, labels: np.ndarray) -> np.ndarray:
    """Some labels are those of other rows."""
    is_wrong = rng.random(labels.shape) < log_uniform(rng, 0.005, 0.25)
    return np.where(is_wrong, rng.choice(labels[:, 0], labels.shape), labels)


def _price(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    """Effects multiply. At times there is a ceiling."""
    amount = np.exp(z * rng.uniform(0.15, 1.3))
    if rng.random() < 0.3:
        ceiling = np.quantile(amount, rng.uniform(0.85, 0.995))
        amount = ceiling * np.tanh(amount / ceiling)
    return amount, z


def _arrivals(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    return rng.poisson(np.exp(z * rng.uniform(0.4, 1.3) + rng.normal(1, 1.2))).astype(float), z


def _claims(rng: Generator, z: Floats) -> tuple[Floats, Floats]:
    """Mostly zero. Whether there is an amount at all is one draw, and its size is another."""
    occurs = rng.logistic(size=len(z)) < z * log_uniform(rng, 0.5, 4) + rng.uniform(-4.5, 0.5)
    size = z * rng.uniform(0, 0.7) + rng.normal(size=len(z)) * rng.uniform(0.2, 1.2)
    return np.where(occurs, np.exp(size), 0), z


AMOUNTS = {
    cols.plain: 0.4,
    _price: 0.3,
    _claims: 0.06,
    _arrivals: 0.06,
    cols.bounded: 0.07,
    cols.mostly_zero: 0.05,
    cols.rating: 0.04,
    cols.count: 0.02,
    cols.flag: 0.01,
}
