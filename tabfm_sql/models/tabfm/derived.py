"""The preset's further columns: products of two numbers, and the table's singular directions."""

from __future__ import annotations

import itertools
import math
import random

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.target import Target
from tabfm_sql.models.tabfm.members import Member, draw_members, pair_members, sample_columns

LARGEST = 1e100  # a query's values are cut off here, so that their products stay finite


class DerivedFeatures:
    """A pool of columns, and members of which every second one reads a few of them.

    A member reads ``reads`` of the table's own columns, the ``shared`` ones among them. The draws
    are those of Google's package.
    """

    def __init__(
        self,
        x: Floats,
        is_category: Flags,
        target: Target,
        count: int,
        seed: int,
        reads: int,
        shared: list[int],
    ) -> None:
        rng, width = random.Random(seed), x.shape[1]
        each = math.isqrt(reads)  # of either kind, for one member
        wanted = each * (count // 2)
        self._numbers = np.flatnonzero(~is_category)
        self._codes = {int(at): np.unique(x[:, at]) for at in np.flatnonzero(is_category)}
        self._mean = np.nanmean(x[:, self._numbers], axis=0)
        numbers = self._filled(x)
        self._spread = np.where(numbers.std(0) > 0, numbers.std(0), 1)
        size = np.abs(numbers).max(0)
        self._unit = np.where((size > 1e50) | (size < 1e-50), size, 1).clip(1e-150)
        self._pairs = _draw_pairs(len(self._numbers), wanted, rng)
        self._directions = _directions(self._spelled_out(x), wanted, seed)

        products = range(width, width + len(self._pairs))
        directions = range(products.stop, products.stop + self._directions.shape[1])
        self.members: list[Member]
        if not (products or directions):
            self.members = draw_members(count, reads, target, seed)
            if reads < width:
                self.members = sample_columns(self.members, width, shared, seed)
            return
        others = sorted(set(range(width)) - set(shared))
        orders = []
        for place in range(count):
            columns = shared + rng.sample(others, reads - len(shared))
            for pool in (products, directions) if place % 2 else ():
                columns += rng.sample(pool, min(each, len(pool)))
            orders.append(rng.sample(columns, len(columns)))
        self.members = pair_members(count, orders, target, rng)

    def __call__(self, x: Floats) -> Floats:
        """``x`` with the pool as further columns."""
        with np.errstate(over="ignore"):
            factors = (self._filled(x) / self._unit).clip(-LARGEST, LARGEST)
        products = factors[:, self._pairs[:, 0]] * factors[:, self._pairs[:, 1]]
        return np.hstack([x, products, self._spelled_out(x) @ self._directions])

    def _filled(self, x: Floats) -> Floats:
        numbers = x[:, self._numbers]
        return np.where(np.isnan(numbers), self._mean, numbers)

    def _spelled_out(self, x: Floats) -> Floats:
        """A column for each value of each category, then the numbers as z-scores."""
        with np.errstate(over="ignore"):
            z = ((self._filled(x) - self._mean) / self._spread).clip(-LARGEST, LARGEST)
        return np.hstack([*(x[:, [at]] == codes for at, codes in self._codes.items()), z])


def _draw_pairs(columns: int, most: int, rng: random.Random) -> np.ndarray:
    """[pairs, 2]: all pairs of columns, or ``most`` of them."""
    total = math.comb(columns, 2)
    if total <= most:
        return np.array(list(itertools.combinations(range(columns), 2)), int).reshape(-1, 2)
    # Pairs are numbered by their later column, of which column j brings j.
    drawn = np.array(rng.sample(range(total), most), int)
    starts = np.cumsum(np.arange(columns))
    later = np.searchsorted(starts, drawn, side="right")
    return np.column_stack([drawn - starts[later - 1], later])


def _directions(table: Floats, most: int, seed: int) -> Floats:
    """[columns, directions] of the largest singular values."""
    from sklearn.decomposition import TruncatedSVD  # slow to import

    count = min(most, min(table.shape) - 1)
    if count == 0:
        return np.empty((table.shape[1], 0))
    directions = TruncatedSVD(count, random_state=seed % 2**32).fit(table).components_.T
    # Each category's columns sum to one, so with several the table is flat in some directions.
    # Those hold only rounding errors, which scaling would blow up into a feature.
    return np.asarray(directions * ((table @ directions).std(0) > 1e-9))
