"""The NumPy arrays that pass between the layers."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Standardiser:
    """Z-scores in fp32, as scikit-learn's trees want them. A missing value becomes the mean."""

    def __init__(self, x: Floats) -> None:
        present = np.maximum((~np.isnan(x)).sum(0), 1)
        self.mean = np.nansum(x, axis=0) / present
        spread = np.sqrt(np.nansum((x - self.mean) ** 2, axis=0) / present)
        self.spread = np.where(spread > 0, spread, 1)

    def __call__(self, x: Floats, limit: float = 1e6) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            z = np.nan_to_num((x - self.mean) / self.spread)
        return z.clip(-limit, limit).astype(np.float32)


def distinct_rows(x: Floats) -> tuple[Ints, Ints]:
    """Where each distinct row first occurs, and for each row its place among those."""
    x = np.ascontiguousarray(x)
    as_bytes = x.view(f"V{x.shape[1] * x.itemsize}")[:, 0]
    return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]


def hash_rows(columns: Iterable[Floats], rows: int) -> NDArray[np.uint64]:
    """A 64-bit hash of each row's values."""
    hashed = np.zeros(rows, np.uint64)
    for values in columns:
        bits = np.nan_to_num(values + 0.0, nan=np.inf).view(np.uint64)
        hashed = (hashed ^ bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        hashed ^= hashed >> np.uint64(29)
    return hashed


def softmax(logits: np.ndarray) -> Floats:
    grown = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(grown / grown.sum(-1, keepdims=True))


def rank_within(groups: Ints) -> Ints:
    """For each item, how many before it are in the same group."""
    order = np.argsort(groups, kind="stable")
    rank = np.empty(len(groups), np.int64)
    rank[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return rank
