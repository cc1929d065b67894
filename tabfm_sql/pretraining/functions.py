"""Random functions from [rows, inputs] to [rows, outputs], from which the prior builds tables.

Inputs are standardised and then multiplied by their importance, whose squares sum to one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from tabfm_sql.data.arrays import Floats, Ints

ACTIVATIONS = (np.tanh, np.abs, np.sin, lambda z: np.maximum(z, 0), lambda z: np.exp(-z * z))


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * math.exp(rng.random() * math.log(high / low))


def pick[T](rng: Generator, shares: Mapping[T, float]) -> T:
    left = rng.random() * sum(shares.values())
    for choice, share in shares.items():
        if (left := left - share) <= 0:
            return choice
    return choice


def standardise(x: Floats) -> Floats:
    x = x - np.ones(len(x)) @ x / len(x)  # several times as fast as `mean` and `std`
    return np.asarray(x / (np.sqrt(_mean_square(x)) + 1e-9))


def _mean_square(x: Floats) -> Floats:
    return np.asarray(np.einsum("i...,i...->...", x, x) / len(x))


def importances(rng: Generator, count: int) -> Floats:
    """A power law in random order, often with a tail that does not matter at all."""
    weights = np.arange(1.0, count + 1) ** -rng.uniform(0, 1.8)
    if rng.random() < 0.15:
        weights[0] *= 3
    if rng.random() < 0.4:
        weights[round(log_uniform(rng, 1.3, count + 1.4)) :] = 0
    return rng.permutation(weights) / np.linalg.norm(weights)


def random_function(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Standardised outputs of a function of a random family, often mixed with others."""
    weights = importances(rng, x.shape[1])
    x = standardise(x[:, weights > 0]) * weights[weights > 0]
    out = standardise(pick(rng, FAMILIES)(rng, x, outputs))
    for chance in (0.55, 0.2):
        if rng.random() < chance:
            out += log_uniform(rng, 0.12, 1) * standardise(pick(rng, FAMILIES)(rng, x, outputs))
    return standardise(out)


def linear(rng: Generator, x: Floats, outputs: int) -> Floats:
    return x @ rng.normal(size=(x.shape[1], outputs))


def perceptron(rng: Generator, x: Floats, outputs: int) -> Floats:
    for _ in range(rng.integers(1, 3)):
        width = round(log_uniform(rng, 3, 24))
        z = standardise(linear(rng, x, width)) * log_uniform(rng, 0.5, 2)
        z += rng.normal(size=width)
        activate = ACTIVATIONS[rng.integers(len(ACTIVATIONS))]
        x = np.asarray(activate(z.astype(np.float32)), float)
    return linear(rng, x, outputs)


def additive(rng: Generator, x: Floats, outputs: int) -> Floats:
    """A sum of one curve for each input: a slope, a bend, a wave and a step."""
    count, weights = x.shape[1], np.sqrt(_mean_square(x))
    z = standardise(x).astype(np.float32)
    places = np.asarray(rng.normal(size=(3, count)) * [[0.8], [3], [0.8]], np.float32)
    bend = np.abs(z - places[0])
    wave = np.sin(z * np.asarray(rng.uniform(0.5, 3, count), np.float32) + places[1])
    step = np.tanh((z - places[2]) * log_uniform(rng, 1, 30))
    curves = np.hstack([z, bend, wave, step])
    sizes = np.outer([1, *rng.random(3) ** [0.5, 2, 1]], weights).reshape(-1, 1)
    return curves @ (rng.normal(size=(4 * count, outputs)) * sizes)


def monotone(rng: Generator, x: Floats, outputs: int) -> Floats:
    """A sum of curves that only rise or only fall, each flattening or steepening as it goes."""
    bend = rng.normal(size=x.shape[1]) * 0.6
    curves = standardise(np.expm1(standardise(x).clip(-4, 4) * bend)) * np.sqrt(_mean_square(x))
    return linear(rng, curves, outputs)


def trees(rng: Generator, x: Floats, outputs: int) -> Floats:
    count, depth = round(log_uniform(rng, 1, 12)), int(rng.integers(1, 7))
    split_on = _pick_inputs(rng, x, count * 2**depth)
    split_at = x[rng.integers(len(x), size=len(split_on)), split_on]
    roots, rows = np.arange(count) * 2**depth, np.arange(len(x))[:, None] * x.shape[1]
    node, cells = np.ones((len(x), count), int), np.ascontiguousarray(x).ravel()
    leaves, fading = np.zeros((count, 1, outputs)), rng.uniform(0.7, 1.1)
    for level in range(depth):
        at = roots + node
        node = 2 * node + (cells[rows + split_on[at]] > split_at[at])
        leaves = leaves.repeat(2, 1) + rng.normal(size=(count, 2 << level, outputs)) * fading**level
    reached = leaves.reshape(-1, outputs)[roots + node - 2**depth]
    return np.asarray(np.arange(1.0, count + 1) ** -0.5 @ reached)


def rules(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Each rule holds where two or three inputs all lie on one side of their thresholds."""
    count, length = round(log_uniform(rng, 1, 30)), int(rng.integers(2, 4))
    on = _pick_inputs(rng, x, count * length)
    holds = (x[:, on] > x[rng.integers(len(x), size=len(on)), on]) ^ (rng.random(len(on)) < 0.5)
    return linear(rng, holds.reshape(len(x), length, count).all(1).astype(float), outputs)


def products(rng: Generator, x: Floats, outputs: int) -> Floats:
    terms = int(rng.integers(1, 9))
    left, right = (
        standardise(x[:, _pick_inputs(rng, x, terms)]).clip(-3, 3) + rng.normal(size=terms) * 1.3
        for _ in range(2)
    )
    return linear(rng, left * right, outputs)


def regimes(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Slopes that change with one input, or the least of several planes."""
    planes = linear(rng, x, 3 * outputs).reshape(len(x), 3, outputs)
    if rng.random() < 0.35:
        return np.asarray((planes + rng.normal(size=(3, 1)) * 0.5).min(1) * rng.choice([-1, 1]))
    by = standardise(x[:, _pick_inputs(rng, x, 1)]) + rng.normal() * 0.6
    gate = np.tanh(by * log_uniform(rng, 0.7, 20))
    return np.asarray(planes[:, 0] + gate * (planes[:, rng.integers(2)] + rng.normal(size=outputs)))


def waves(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Random Fourier features: a draw from a Gaussian process."""
    scales = log_uniform(rng, 0.4, 3) * np.exp(rng.normal(size=32) * rng.uniform(0, 0.7))
    angles = linear(rng, x, 32) * scales + rng.uniform(0, 6.3, 32)
    return linear(rng, np.cos(angles.astype(np.float32)).astype(float), outputs)


def prototypes(rng: Generator, x: Floats, outputs: int) -> Floats:
    """Each row takes after the nearest of a few chosen rows."""
    centres = x[rng.integers(len(x), size=round(log_uniform(rng, 3, 40)))]
    closeness = (2 * centres @ x.T - (centres**2).sum(1)[:, None]) * log_uniform(rng, 1, 20)
    shares = np.exp(closeness - closeness.max(0))
    return linear(rng, (shares / shares.sum(0)).T, outputs)


def _pick_inputs(rng: Generator, x: Floats, count: int) -> Ints:
    weights = np.cumsum(_mean_square(x) ** 0.8 + 1e-9)
    return np.searchsorted(weights, rng.random(count) * weights[-1])


FAMILIES = {
    linear: 0.15,
    monotone: 0.1,
    additive: 0.16,
    trees: 0.17,
    rules: 0.06,
    perceptron: 0.1,
    products: 0.07,
    regimes: 0.07,
    waves: 0.07,
    prototypes: 0.05,
}
