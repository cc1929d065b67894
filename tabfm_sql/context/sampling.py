"""A seeded sample of a pool, with a floor of rows for each class."""

from __future__ import annotations

import numpy as np

from tabfm_sql.context.pool import Pool
from tabfm_sql.data.arrays import Floats, Ints, rank_within
from tabfm_sql.errors import LimitError
from tabfm_sql.features.inference import deciding_row

DECILES = 10


def sample_rows(pool: Pool, size: int, seed: int, stratified: bool) -> tuple[Ints, Floats]:
    """``size`` row numbers, and how many rows of the pool each stands for.

    Every class gets a row. With ``stratified``, a quarter of the sample is shared equally among the
    classes; a numeric target is drawn evenly from its deciles. The weights undo that, but not the
    preference for recent rows.
    """
    if len(pool) <= size:
        return np.arange(len(pool)), pool.weight
    target, half_life = pool.target, pool.options.half_life
    if target.outputs > size:
        raise LimitError(
            f"The label has {target.outputs:,} classes, which {size:,} context rows cannot show. "
            "Raise max_context."
        )
    strata, floor = np.zeros(len(pool), np.int64), 0
    if target.is_classification:
        strata, floor = target.values, max(1, size // (4 * target.outputs) if stratified else 1)
    elif stratified and not half_life:
        strata[np.argsort(target.values, kind="stable")] = (
            np.arange(len(pool)) * DECILES // len(pool)
        )
        floor = size // (DECILES + 1)

    # The smallest exponential draws, each divided by its row's weight, are a weighted sample.
    log_weight = np.log(pool.weight)
    if half_life:
        log_weight += (pool.time - pool.time.max()) * np.log(2) / half_life
    turn = np.log(np.random.default_rng(seed).exponential(size=len(pool))) - log_weight
    order = np.argsort(turn, kind="stable")
    is_forced = rank_within(strata[order]) < floor
    decides = np.isin(order, [row for row in map(deciding_row, pool.features) if row is not None])
    chosen = np.sort(order[np.lexsort((~decides, ~is_forced))[:size]])

    scale = pool.weight.sum() / size
    if not target.is_classification:
        return chosen, np.full(size, scale)
    chance = -np.expm1(-np.exp((turn[order[size]] + log_weight).clip(-30, 30)))
    expected = np.bincount(strata, chance * size / chance.sum())
    drawn = np.bincount(strata[chosen])
    weight = np.where(stratified | (drawn <= floor), expected / drawn, 1)[strata[chosen]]
    return chosen, scale * weight / weight.mean()
