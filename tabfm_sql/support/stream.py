"""Thins a pool of any size, in one pass, to a sample that does not depend on the rows' order.

Each distinct row has a number u in [0, 1) from its hash and the seed. With m copies in the pool and
a final rate p, ceil(m * p - u) of them are kept. While rows still stream past, m is only known from
above and p only falls, so `admit` lets through a few times more rows than `settle` then keeps.
Only hashes come here; DuckDB holds on to the admitted rows.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.arrays import Flags, Floats, Ints
from tabfm_sql.limits import MAX_CLASSES

Hashes = NDArray[np.uint64]

KEPT_WHOLE = 50_000  # a partition of up to this many rows is not thinned
_SLOT_BITS = 23


class Marks(NamedTuple):
    """What the thinning knows of each row."""

    row: Hashes  # of its contents, without the partition's columns
    partition: Hashes
    label: Hashes
    recency: Floats  # the logarithm of its weight


class Thinning:
    def __init__(self, wanted: int, seed: int, by_recency: bool) -> None:
        self._enough = 1.25 * wanted + 100
        self._size = max(KEPT_WHOLE, self._enough)
        self._salt = _scramble(np.array([seed], np.uint64))
        self._by_recency = by_recency
        self._partitions, self._classes = _Tally(), _Tally()
        self._identities: list[Hashes] = []
        self._copies: NDArray[np.uint32] | None = None  # by slot, so never fewer than there are
        self._admitted = np.zeros(0, np.uint64)  # by slot; inverted, as a row of zeros hashes to 0
        self._lock = threading.Lock()

    def admit(self, marks: Marks) -> Flags:
        identity = _combine(marks.row, marks.partition)
        with self._lock:
            self._identities.append(identity)
            self._count(marks)
            chance, pool_rows = self._chances(marks)
            whole = pool_rows <= self._size
            if self._copies is None:
                if whole.all():
                    return whole
                self._copies = np.zeros(1 << _SLOT_BITS, np.uint32)
                self._admitted = np.zeros(1 << _SLOT_BITS, np.uint64)
                for earlier in self._identities[:-1]:
                    np.add.at(self._copies, _slots(earlier), np.uint32(1))
            slots = _slots(identity)
            np.add.at(self._copies, slots, np.uint32(1))
            passed = np.flatnonzero(self._uniform(marks.row) < self._copies[slots] * chance)
            passed = passed[self._admitted[slots[passed]] != ~identity[passed]]
            self._admitted[slots[passed]] = ~identity[passed]
            whole[passed] = True
            return whole

    def settle(self, admitted: Marks) -> tuple[Ints, Floats]:
        """Once every row has streamed past: which to keep, and the chance that each had.

        A row's position is repeated for each copy that is kept.
        """
        chance, pool_rows = self._chances(admitted)
        kept = (pool_rows <= self._size).astype(np.int64)
        if not kept.all():
            every = np.concatenate(self._identities)
            every.sort()
            identity, first = np.unique(
                _combine(admitted.row, admitted.partition), return_index=True
            )
            copies = np.searchsorted(every, identity, "right") - np.searchsorted(every, identity)
            drawn = np.ceil(copies * chance[first] - self._uniform(admitted.row[first]))
            kept[first] = np.where(kept[first], 1, drawn)
        self._identities, self._copies, self._admitted = [], None, np.zeros(0, np.uint64)
        rows = np.repeat(np.arange(len(kept)), kept)
        return rows, chance[rows]

    def _count(self, marks: Marks) -> None:
        at, _ = self._partitions.add(marks.partition)
        if self._by_recency:
            np.logaddexp.at(self._partitions.log_weight, at, marks.recency)
        # Past the limit on classes, a label is an amount or will be refused.
        counted = np.flatnonzero(self._partitions.classes[at] <= MAX_CLASSES)
        _, new = self._classes.add(_combine(marks.label, marks.partition)[counted])
        np.add.at(self._partitions.classes, at[counted[new]], 1)

    def _chances(self, marks: Marks) -> tuple[Floats, Ints]:
        at = self._partitions.find(marks.partition)
        pool_rows = self._partitions.rows[at]
        chance = self._size / pool_rows
        if self._by_recency:
            chance += self._enough * np.exp(marks.recency - self._partitions.log_weight[at])
        classes = self._partitions.classes[at]
        of_class = self._classes.rows[self._classes.find(_combine(marks.label, marks.partition))]
        floor = (self._enough / (4 * classes) + 16) * (classes <= MAX_CLASSES)
        chance = np.maximum(chance, floor / of_class)
        return np.minimum(chance, 1), pool_rows

    def _uniform(self, row: Hashes) -> Floats:
        return (_scramble(row ^ self._salt) >> np.uint64(11)) / 2.0**53


class _Tally:
    """Totals for each distinct hash, in arrays sorted by it."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)
        self.rows, self.classes = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.log_weight = np.zeros(0)

    def find(self, keys: Hashes) -> Ints:
        return np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)

    def add(self, keys: Hashes) -> tuple[Ints, Ints]:
        """Each key's position, and where in ``keys`` each that was not known first occurs."""
        at = self.find(keys)
        new = np.flatnonzero(self._keys[at] != keys) if len(self._keys) else np.arange(len(keys))
        if len(new):
            fresh, first = np.unique(keys[new], return_index=True)
            new, places = new[first], np.searchsorted(self._keys, fresh)
            self._keys = np.insert(self._keys, places, fresh)
            self.rows, self.classes = (np.insert(a, places, 0) for a in (self.rows, self.classes))
            self.log_weight = np.insert(self.log_weight, places, -np.inf)
            at = self.find(keys)
        np.add.at(self.rows, at, 1)
        return at, new


def _scramble(x: Hashes) -> Hashes:
    """SplitMix64's output function."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _combine(a: Hashes, b: Hashes) -> Hashes:
    return a + b * np.uint64(0x9E3779B97F4A7C15)


def _slots(identity: Hashes) -> Ints:
    return ((identity * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
