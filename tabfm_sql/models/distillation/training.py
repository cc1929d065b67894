"""Trains a small ReLU network with AdamW, in NumPy, so that distilling trees needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.metrics import CLIP
from tabfm_sql.data.target import Target
from tabfm_sql.models.distillation.basis import Basis, Singles
from tabfm_sql.models.distillation.student import Student
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.fork import ProcessLock

BATCH_ROWS = 256
LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 1e-2, 0.02, 0.05
MOMENTUM, SQUARES = 0.9, 0.99
# A teacher's odds are also matched at this temperature, at which the unlikely classes count too
# (Hinton et al., 2015).
TEMPERATURE = 6
ROWS_AT_ONCE = 2048

_one_at_a_time = ProcessLock()


def fit_network(
    target: Target,
    basis: Basis,
    rows: Inputs,
    answers: Floats,
    sizes: Sequence[int],
    steps: int,
    rng: np.random.Generator,
    is_taught: bool = True,
) -> Student:
    """``answers`` are a teacher's predictions if ``is_taught``, and else the rows' labels."""
    features = basis(basis.standardise(rows.flat().x))
    matrix = basis.for_training(features)
    parts = np.array_split(features.T, -(-len(answers) // ROWS_AT_ONCE))
    x = np.vstack([part @ matrix for part in parts], dtype=np.float32)
    y = (answers if target.is_classification else target.scaler.transform(answers)).astype(x.dtype)
    # On products this small, more threads would mostly spin. The limit holds for the whole process.
    with _one_at_a_time, threadpool_limits(1, "blas"):
        first, *others = _descend(np.ascontiguousarray(x), y, sizes, steps, rng, is_taught)
    *hidden, last = (layer.T for layer in (matrix @ first, *others))
    layers: list[Singles] = [
        *(np.vstack([each, np.eye(1, each.shape[1], each.shape[1] - 1)]) for each in hidden),
        last,
    ]
    layers = [np.ascontiguousarray(layer, np.float32) for layer in layers]
    bounds = np.nan_to_num(target.bounds).tolist()
    return Student(target.task, basis, layers, target.scaler, tuple(bounds))


def _descend(
    x: Singles,
    y: Singles,
    sizes: Sequence[int],
    steps: int,
    rng: np.random.Generator,
    is_taught: bool,
) -> list[Singles]:
    """Each layer's [inputs + 1, outputs] weights, with its bias last, as 1 is last in ``x``.

    ``y`` holds probabilities, or one standardised number. ``sizes`` are of the hidden layers.
    """
    is_classification = y.shape[1] > 1
    softened = softmax(np.log(y.clip(CLIP)) / TEMPERATURE) if is_classification else y
    shapes = [
        (inputs + 1, outputs) for inputs, outputs in pairwise([x.shape[1] - 1, *sizes, y.shape[1]])
    ]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    flat, gradient, mean, square = np.zeros((4, ends[-1]), np.float32)
    layers, gradients = (
        [part.reshape(shape) for part, shape in zip(np.split(each, ends), shapes, strict=False)]
        for each in (flat, gradient)
    )
    for layer in layers[:-1]:
        layer[:-1] = rng.normal(0, len(layer) ** -0.5, layer[:-1].shape)
    layers[-1][-1] = np.log(y.mean(0) + 1e-6) if is_classification else y.mean(0)
    hidden = [np.ones((BATCH_ROWS, size + 1), np.float32) for size in sizes]

    for step in range(steps):
        check_cancelled()
        rows = rng.integers(len(x), size=BATCH_ROWS)
        inputs = [x[rows], *hidden]
        for layer, before, after in zip(layers, inputs, hidden, strict=False):
            np.maximum(before @ layer, 0, out=after[:, :-1])
        out = hidden[-1] @ layers[-1]
        # The slope of the squared error, or of the cross entropy.
        miss = (softmax(out) if is_classification else out) - y[rows]
        if is_classification and is_taught:
            miss += TEMPERATURE * (softmax(out / TEMPERATURE) - softened[rows])
        for at in reversed(range(len(layers))):
            np.matmul(inputs[at].T, miss, out=gradients[at])
            if at:
                miss = (miss @ layers[at][:-1].T) * (inputs[at][:, :-1] > 0)
        # The constant keeps a dead unit's numbers from becoming denormal, which is slow.
        gradient += 1e-12
        mean += (1 - MOMENTUM) * (gradient - mean)
        square += (1 - SQUARES) * (gradient * gradient - square)
        done = (step + 1) / steps
        rate = LEARNING_RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        flat *= 1 - rate * WEIGHT_DECAY
        flat -= rate * mean / (np.sqrt(square) + 1e-6)
    return layers
