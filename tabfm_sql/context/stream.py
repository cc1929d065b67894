"""Samples a pool of any size in one pass, such that the order of its rows does not matter.

Each distinct row has a number u in [0, 1) from its hash and the seed. With m copies in the pool and
a final rate p, ceil(m * p - u) of them are kept. While rows still stream past, m is only known from
above and p only falls, so `admit` lets through a few times more rows than `finalize_sample`
then keeps. Only hashes come here; DuckDB holds on to the admitted rows.
"""

from __future__ import annotations

import threading
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.limits import MAX_CLASSES

Hashes = NDArray[np.uint64]

KEPT_WHOLE = 50_000  # a partition of up to this many rows is not sampled
COUNT_EVERY = 16  # batches
BLOCK_BATCHES = 2048
_SLOT_BITS = 23


class RowHashes(NamedTuple):
    """What the sampler knows of each row."""

    row: Hashes  # of its contents, without the partition's columns
    partition: Hashes
    label: Hashes
    recency: Floats  # the logarithm of its weight
    draw: Floats  # its number u, from `StreamSampler.draw`


class StreamSampler:
    def __init__(self, wanted: int, seed: int, columns: list[str], by_recency: bool) -> None:
        self._enough = 1.25 * wanted + 100
        self._size = max(KEPT_WHOLE, self._enough)
        self._salt = _scramble(np.array([seed], np.uint64))
        names = np.array([zlib.crc32(name.encode()) for name in columns], np.uint64)
        self._factors = _scramble(names ^ self._salt) | np.uint64(1)
        self._by_recency = by_recency
        self._rows = 0
        self._partitions, self._strata = _Tally(), _Tally()  # a stratum is a partition's class
        self._uncounted: list[RowHashes] = []
        self._identities: list[Hashes] = []
        self._copies: NDArray[np.uint32] | None = None  # by slot, so never fewer than there are
        self._admitted = np.zeros(0, np.uint64)  # by slot; inverted, as a row of zeros hashes to 0
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        """What it holds: a hash of every row so far, its tallies, and its tables of slots."""
        tallied = len(self._partitions.keys) + len(self._strata.keys)
        return 8 * self._rows + 100 * tallied + 12 * len(self._admitted)

    def admit(self, hashes: RowHashes) -> Flags:
        identity = _combine(hashes.row, hashes.partition)
        slots = _slots(identity)
        with self._lock:
            self._identities.append(identity)
            self._uncounted.append(hashes)
            self._rows += len(identity)
            if self._rows <= self._size:
                return np.ones(len(identity), bool)
            # Counts that lag behind only raise the chances, and so let no wanted row slip.
            if self._copies is None or len(self._uncounted) >= COUNT_EVERY:
                self._count()
            if self._copies is None:
                if self._partitions.rows.max() <= self._size:
                    return np.ones(len(identity), bool)
                self._copies = np.zeros(1 << _SLOT_BITS, np.uint32)
                self._admitted = np.zeros(1 << _SLOT_BITS, np.uint64)
                for earlier in self._identities[:-1]:
                    np.add.at(self._copies, _slots(earlier), np.uint32(1))
            np.add.at(self._copies, slots, np.uint32(1))
            chance = self._chances(hashes)
            keep = chance >= 1
            passed = np.flatnonzero(hashes.draw < self._copies.take(slots) * chance)
            passed = passed[self._admitted[slots[passed]] != ~identity[passed]]
            self._admitted[slots[passed]] = ~identity[passed]
            keep[passed] = True
            return keep

    def finalize_sample(self, admitted: RowHashes) -> tuple[Ints, Floats]:
        """Once every row has streamed past: which to keep, and the chance that each had.

        A row's position is repeated for each copy that is kept.
        """
        chance = np.ones(len(admitted.row))
        if self._rows > self._size:
            if self._uncounted:
                self._count()
            chance = np.minimum(self._chances(admitted), 1)
        kept = (chance == 1).astype(np.int64)
        if not kept.all():
            identity, first = np.unique(
                _combine(admitted.row, admitted.partition), return_index=True
            )
            copies = np.zeros(len(identity), np.int64)
            while self._identities:  # a block at a time, so that they are never held twice
                block = np.concatenate(self._identities[-BLOCK_BATCHES:])
                block.sort()
                del self._identities[-BLOCK_BATCHES:]
                copies += np.searchsorted(block, identity, "right")
                copies -= np.searchsorted(block, identity)
            drawn = np.ceil(copies * chance[first] - admitted.draw[first])
            kept[first] = np.where(kept[first], 1, drawn)
        self._identities, self._uncounted = [], []
        self._copies, self._admitted = None, np.zeros(0, np.uint64)
        rows = np.repeat(np.arange(len(kept)), kept)
        return rows, chance[rows]

    def _count(self) -> None:
        hashes = RowHashes(*map(np.concatenate, zip(*self._uncounted, strict=True)))
        self._uncounted = []
        partitions, strata = self._partitions, self._strata
        at, _ = partitions.add(hashes.partition)
        if self._by_recency:
            np.logaddexp.at(partitions.log_weight, at, hashes.recency)
        # Past the limit on classes, a label is regressed or will be refused.
        counted = np.flatnonzero(partitions.classes[at] <= MAX_CLASSES)
        of_stratum, new = strata.add(_combine(hashes.label, hashes.partition)[counted])
        np.add.at(partitions.classes, at[counted[new]], 1)
        strata.partition[of_stratum[new]] = hashes.partition[counted[new]]

        owner = partitions.find(strata.partition)
        classes = partitions.classes[owner]
        floor = (self._enough / (4 * classes) + 16) * (classes <= MAX_CLASSES)
        self._of_strata = np.maximum(self._size / partitions.rows[owner], floor / strata.rows)

    def _chances(self, hashes: RowHashes) -> Floats:
        """Each row's probability of being kept, by its class and recency. It may exceed one."""
        stratum = _combine(hashes.label, hashes.partition)
        at = self._strata.find(stratum)
        chance, is_known = self._of_strata.take(at), self._strata.keys.take(at) == stratum
        if is_known.all() and not self._by_recency:
            return chance
        partitions = self._partitions
        at = partitions.find(hashes.partition)
        is_counted = partitions.keys[at] == hashes.partition
        has_no_floor = is_counted & (partitions.classes[at] > MAX_CLASSES)
        chance = np.where(
            is_known, chance, np.where(has_no_floor, self._size / partitions.rows[at], 1)
        )
        if self._by_recency:
            chance += self._enough * np.exp(
                np.minimum(hashes.recency - partitions.log_weight[at], 0)
            )
        return chance

    def draw(self, cells: Hashes) -> Floats:
        """Each row's u, from its cells' hashes. The columns count by name, in any order."""
        mixed = np.einsum("rc,c->r", cells, self._factors) + self._salt
        return (mixed >> np.uint64(11)).view(np.int64) * 2.0**-53


class _Tally:
    """Totals for each distinct hash, in arrays sorted by it."""

    def __init__(self) -> None:
        self.keys = np.zeros(0, np.uint64)
        self.rows, self.classes = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.log_weight, self.partition = np.zeros(0), np.zeros(0, np.uint64)

    def find(self, keys: Hashes) -> Ints:
        """Each key's position, or for an unknown one some other's."""
        if len(self.keys) > 4:
            return np.searchsorted(self.keys[:-1], keys)
        at = np.zeros(len(keys), np.int64)  # comparing with each is quicker than a search
        for key in self.keys[:-1]:
            at += keys > key
        return at

    def add(self, keys: Hashes) -> tuple[Ints, Ints]:
        """Each key's position, and where in ``keys`` each that was not known first occurs."""
        at = self.find(keys)
        new = np.flatnonzero(self.keys.take(at) != keys) if len(self.keys) else np.arange(len(keys))
        if len(new):
            fresh, first = np.unique(keys[new], return_index=True)
            new, places = new[first], np.searchsorted(self.keys, fresh)
            self.keys = np.insert(self.keys, places, fresh)
            self.rows, self.classes = (np.insert(a, places, 0) for a in (self.rows, self.classes))
            self.partition = np.insert(self.partition, places, 0)
            self.log_weight = np.insert(self.log_weight, places, -np.inf)
            at = self.find(keys)
        self.rows += np.bincount(at, minlength=len(self.keys)) if len(self.keys) > 1 else len(at)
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
