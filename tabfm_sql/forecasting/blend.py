"""How much each candidate's forecast counts for each series, judged by a backtest."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, softmax
from tabfm_sql.forecasting.arrays import TINY

SAMPLED_ERRORS = 20_000
LEAST_PULL, PULL_OF_FEW = 0.05, 3.0  # towards the prior; the second fades as errors add up
FAR_WORSE = 1.5  # times the best candidate's error on a series


def blend_weights(errors: Floats, owners: Ints, count: int, prior: Floats) -> Floats:
    """[series, candidates], from ``errors`` [cuts, horizon, candidates] of the series ``owners``.

    All series share one set of weights, which stay near the ``prior`` unless many errors speak
    against it. But a candidate that was far worse than another on a series counts less there.
    """
    is_known = ~np.isnan(errors[..., 0])
    totals = np.zeros((count, len(prior)))
    for total, own in zip(totals.T, np.moveaxis(errors, -1, 0), strict=True):
        total[:] = np.bincount(owners, np.abs(own).sum(1, where=is_known), count)
    steps = np.bincount(owners, is_known.sum(1), count)
    typical = totals @ prior / np.maximum(steps, 1) + TINY
    cut, step = (at[:: len(at) // SAMPLED_ERRORS + 1] for at in np.nonzero(is_known))
    shared = _stack(errors[cut, step] / typical[owners[cut], None], prior, np.sqrt(steps).sum())
    times_worse = (totals + TINY) / (totals.min(1, keepdims=True) + TINY)
    margin = FAR_WORSE + 2 / np.sqrt(np.maximum(steps, 1))[:, None]
    return softmax(np.log(shared) - 4 * np.log(times_worse / margin).clip(0))


def _stack(errors: Floats, prior: Floats, evidence: float) -> Floats:
    """Minimises the log of the mean absolute error, plus the divergence from the prior."""
    if not len(errors):
        return prior
    pull, logits = LEAST_PULL + PULL_OF_FEW / evidence, np.zeros(len(prior))
    for step in range(60):
        blended = errors @ softmax(np.log(prior) + logits)
        slope = np.sign(blended) @ errors / (np.abs(blended).sum() + TINY)
        slope = (slope - slope.min()).clip(max=3) + pull * logits
        logits -= slope * 2 / (1 + step / 20) / (1 + 2 * pull)
    return softmax(np.log(prior) + logits)
