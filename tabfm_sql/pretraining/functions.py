"""Random functions from [rows, inputs] to [rows, outputs], from which the prior builds tables.

Inputs are standardised and then multiplied by their importance, whose squares sum to one.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from tabfm_sql.arrays import Floats, Ints

ACTIVATIONS = (np.tanh, np.abs, np.sin, lambda z: np.maximum(z, 0), lambda z: np.exp(-z * z))


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def standardise(x: Floats) -> Floats:
    return (x - x.mean(0)) / (x.std(0) + 1e-9)


def importances(rng: Generator, count: int) -> Floats:
    """A power law in random order, often with a tail that does not matter at all."""
    weights = np.arange(1.0, count + 1) ** -rng.uniform(0, 1.6)
    if rng.random() < 0.4:
        weights[round(log_uniform(rng, 1, count + 0.4)) :] = 0
    return rng.permutation(weights) / np.linalg.norm(weights)


def random_function(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Standardised outputs of a function of a random family, often mixed with a second."""
    weights = importances(rng, x.shape[1])
    x = standardise(x[:, weights > 0]) * weights[weights > 0]
    first, second = rng.choice(len(FAMILIES), 2, p=list(FAMILIES.values()))
    families = list(FAMILIES)
    out = standardise(families[first](rng, x, outputs))
    if rng.random() < 0.5:
        out += rng.uniform(0.2, 1) * standardise(families[second](rng, x, outputs))
    return standardise(out)


def linear(rng: Generator, x: Floats, outputs: int) -> Floats:
    return x @ rng.normal(size=(x.shape[1], outputs))


def perceptron(rng: Generator, x: Floats, outputs: int) -> Floats:
    for _ in range(rng.integers(1, 3)):
        width = round(log_uniform(rng, 3, 24))
        z = standardise(linear(rng, x, width)) * log_uniform(rng, 0.5, 2) + rng.normal(size=width)
        x = ACTIVATIONS[rng.integers(len(ACTIVATIONS))](z)
    return linear(rng, x, outputs)


def additive(rng: Generator, x: Floats, outputs: int) -> Floats:
    """A sum of one curve for each input: a slope, a bend and a wave."""
    count = x.shape[1]
    weights = x.std(0)
    z = standardise(x)
    bend = np.abs(z - rng.normal(size=count) * 0.8)
    wave = np.sin(z * rng.uniform(0.5, 3, count) + rng.uniform(0, 6.3, count))
    return linear(rng, np.hstack([x, bend * weights, wave * weights * rng.random()]), outputs)


def trees(rng: Generator, x: Floats, outputs: int) -> Floats:
    rows = np.arange(len(x))
    out = np.zeros((len(x), outputs))
    depth = int(rng.integers(1, 6))
    for tree in range(round(log_uniform(rng, 1, 12))):
        split_on = _pick_inputs(rng, x, 2**depth)
        split_at = x[rng.integers(len(x), size=2**depth), split_on]
        node = np.ones(len(x), int)
        for level in range(depth):
            node = 2 * node + (x[rows, split_on[node]] > split_at[node])
            out += rng.normal(size=(2 ** (level + 2), outputs))[node] / (1 + tree) ** 0.5
    return out


def products(rng: Generator, x: Floats, outputs: int) -> Floats:
    terms = int(rng.integers(1, 7))
    z = standardise(x).clip(-3, 3)
    left, right = (z[:, _pick_inputs(rng, x, terms)] + rng.normal(size=terms) for _ in range(2))
    return linear(rng, left * right, outputs)


def waves(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Random Fourier features: a draw from a Gaussian process."""
    angles = linear(rng, x, 32) * log_uniform(rng, 0.5, 3) + rng.uniform(0, 6.3, 32)
    return linear(rng, np.cos(angles), outputs)


def prototypes(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Each row takes after the nearest of a few chosen rows."""
    centres = x[rng.integers(len(x), size=round(log_uniform(rng, 3, 40)))]
    closeness = (2 * x @ centres.T - (centres**2).sum(1)) * log_uniform(rng, 1, 20)
    shares = np.exp(closeness - closeness.max(1, keepdims=True))
    return linear(rng, shares / shares.sum(1, keepdims=True), outputs)


def _pick_inputs(rng: Generator, x: Floats, count: int) -> Ints:
    weights = x.var(0) + 1e-9
    return rng.choice(x.shape[1], count, p=weights / weights.sum())


FAMILIES = {
    linear: 0.22,
    additive: 0.22,
    trees: 0.2,
    perceptron: 0.13,
    products: 0.09,
    waves: 0.07,
    prototypes: 0.07,
}
