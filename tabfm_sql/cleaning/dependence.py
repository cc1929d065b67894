"""What one column says about another, from tables of counts."""

from __future__ import annotations

import math

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints

NEARLY_ALL = 0.99
MIN_EXPLAINED = 0.5  # the share of a column's gaps that another must account for
# The log of a likelihood ratio. Less is asked where most cells would be made up.
MIN_EVIDENCE, MIN_EVIDENCE_IF_MOSTLY_GAPS = 9, 4


def quantile_bins(values: Floats, count: int) -> Ints:
    """Up to ``count`` bins of about equal size, and -1 for NaN. Equal values share a bin."""
    is_filled = ~np.isnan(values)
    _, place, sizes = np.unique(values[is_filled], return_inverse=True, return_counts=True)
    bins = np.full(len(values), -1)
    middle = (np.cumsum(sizes) - sizes / 2) / max(len(place), 1)
    bins[is_filled] = place if len(sizes) <= count else (middle * count).astype(int)[place]
    return bins


def dependence(target: Ints, others: Ints) -> Floats:
    """For each column of ``others``, its chi-squared with the target, in standard deviations.

    All are bins. A row with a -1 is not counted.
    """
    size, columns = max(target.max(), others.max()) + 2, others.shape[1]
    cells = (np.arange(columns) * size + others + 1) * size + target[:, None] + 1
    counts = np.bincount(cells.ravel(), minlength=columns * size**2).reshape(-1, size, size)
    counts = counts[:, 1:, 1:]
    down, across = counts.sum(1, keepdims=True), counts.sum(2, keepdims=True)
    expected = down * across / np.maximum(counts.sum((1, 2), keepdims=True), 1)
    statistic = (np.square(counts - expected) / np.maximum(expected, 0.5)).sum((1, 2))
    free = np.maximum(((down > 0).sum((1, 2)) - 1) * ((across > 0).sum((1, 2)) - 1), 1)
    return np.asarray((statistic - free) / np.sqrt(2 * free))


def determines_gaps(bins: Ints, is_gap: Flags) -> bool:
    """Whether most gaps lie in bins that have nothing else, which is too much for chance.

    So it is with `cancelled_at`, which is NULL wherever `status` is 'open'.
    """
    bins, is_gap = bins[bins >= 0], is_gap[bins >= 0]
    sizes, gaps = np.bincount(bins), np.bincount(bins, is_gap)
    is_empty = (sizes > 0) & (gaps >= NEARLY_ALL * sizes)
    if not is_empty.any() or gaps[is_empty].sum() < MIN_EXPLAINED * gaps.sum():
        return False
    inside = is_empty[bins]
    evidence = _entropy(is_gap) - _entropy(is_gap[inside]) - _entropy(is_gap[~inside])
    choices = math.comb(int(np.count_nonzero(sizes)), int(is_empty.sum()))
    needed = MIN_EVIDENCE_IF_MOSTLY_GAPS if is_gap.mean() > 0.5 else MIN_EVIDENCE
    return evidence - math.log(choices) > needed


def _entropy(flags: Flags) -> float:
    """Of all of them together."""
    counts = np.bincount(flags)
    return float(-sum(count * math.log(count / len(flags)) for count in counts if count))
