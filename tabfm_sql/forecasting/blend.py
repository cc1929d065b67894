"""How much each candidate's forecast counts for each series, judged by a backtest."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, softmax
from tabfm_sql.forecasting.arrays import TINY, filled

SAMPLED_ERRORS = 20_000
B = dict(l0=0.03, l1=1.0, margin=1.5, power=3)


def blend_weights(errors: Floats, owners: Ints, count: int, prior: Floats) -> Floats:
    """[series, candidates], from ``errors`` [cuts, horizon, candidates] of the series ``owners``.

    All series share one set of weights, which stay near the ``prior`` unless many errors speak
    against it. But a candidate that was far worse than another on a series counts less there.
    """
    is_known = ~np.isnan(errors[..., 0])
    totals = np.zeros((count, len(prior)))
    np.add.at(totals, owners, filled(np.abs(errors)).sum(1))
    steps = np.bincount(owners, is_known.sum(1), count)
    typical = totals @ prior / np.maximum(steps, 1) + TINY
    scaled = (errors / typical[owners, None, None])[is_known]
    shared = _stack(scaled[:: len(scaled) // SAMPLED_ERRORS + 1], prior, np.sqrt(steps).sum())
    times_worse = (totals + TINY) / (totals.min(1, keepdims=True) + TINY)
    margin = B["margin"] + 2 / np.sqrt(np.maximum(steps, 1))[:, None]
    return softmax(np.log(shared) - B["power"] * np.log(times_worse / margin).clip(0))


def _stack(errors: Floats, prior: Floats, evidence: float) -> Floats:
    """Minimises the log of the mean absolute error, plus the divergence from the prior."""
    if not len(errors):
        return prior
    pull, logits = B["l0"] + B["l1"] / evidence, np.zeros(len(prior))
    for step in range(60):
        blended = errors @ softmax(np.log(prior) + logits)
        slope = np.sign(blended) @ errors / (np.abs(blended).sum() + TINY)
        slope = (slope - slope.min()).clip(max=3) + pull * logits
        logits -= slope * 2 / (1 + step / 20) / (1 + 2 * pull)
    return softmax(np.log(prior) + logits)
