"""The non-negative weights under which a sum of predictions best matches held-out labels."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.data.target import Target

# Errors of a regression have heavier tails than a Gaussian's, so a row counts for this much of one.
ROW_WORTH = 0.5


def fit_weights(
    predictions: Floats, truth: Target, prior: Floats, prior_precision: Floats
) -> Floats:
    """``predictions`` is [models, rows, outputs]: logits, or means in the unit of ``truth``.

    The weights have a Gaussian prior with the mean ``prior``.
    """
    from scipy.optimize import minimize  # slow to import

    wanted = truth.matrix() if truth.is_classification else truth.values[:, None]

    def loss(weights: Floats) -> tuple[float, Floats]:
        total = np.tensordot(weights, predictions, 1)
        if truth.is_classification:
            probs = softmax(total)
            value, miss = -np.log((probs * wanted).sum(1) + 1e-300).sum(), probs - wanted
        else:  # the noise's variance is unknown, and is taken at its likeliest
            variance = np.mean(np.square(total - wanted)) + 1e-12
            value = ROW_WORTH * len(total) * np.log(variance) / 2
            miss = ROW_WORTH * (total - wanted) / variance
        pull = prior_precision @ (weights - prior)
        return value + pull @ (weights - prior) / 2, np.tensordot(predictions, miss, 2) + pull

    bounds = [(0, None)] * len(prior)
    best = minimize(loss, prior, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-10)
    return np.asarray(best.x)
