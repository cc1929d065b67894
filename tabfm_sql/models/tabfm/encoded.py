"""A context as the network holds it on this machine's device. Arrays go in, and arrays come out."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.kernels import even_slices
from tabfm_sql.models.tabfm.loading import Placement, resident

UNCHECKED_BYTES = 4 * 10**6  # a context this small is encoded without asking how much is free
# Members and query rows are batched until one tensor of their cells has this many numbers.
BATCH_NUMBERS = {"cpu": 1 << 23, "cuda": 1 << 27}

# DuckDB scores several batches at once, but one pass of the network already uses every core.
_one_pass_at_a_time = threading.Lock()


@contextmanager
def _network_pass() -> Iterator[None]:
    with _one_pass_at_a_time, torch.inference_mode():
        yield


class Examples(NamedTuple):
    """The context as each member sees it."""

    x: np.ndarray  # [members, rows, columns] float32, scaled
    y: np.ndarray  # [members, rows] int64 class codes, or float32 standardised amounts
    is_category: np.ndarray  # [members, columns]


class Encoded:
    def __init__(self, checkpoint: Checkpoint, precision: str, examples: Examples) -> None:
        placement, config = Placement.choose(checkpoint, precision), checkpoint.config
        members, rows, width = examples.x.shape
        self._device = placement.device
        per_row = (width + config.row_num_cls) * config.embed_dim
        self._batch_rows = BATCH_NUMBERS[self._device.type] // per_row
        self._groups = list(even_slices(members, self._batch_rows // rows))
        kept = members * config.memory_numbers(rows, width) * placement.dtype.itemsize
        working = 4 * 5 * max(rows, min(self._batch_rows, 2048 * members)) * per_row
        what = f"A context of {rows:,} rows and {width:,} columns with {members} members"
        self._network = resident(placement, kept + working if kept > UNCHECKED_BYTES else 0, what)
        self._memories = []
        for group in self._groups:
            with _network_pass():
                parts = (torch.from_numpy(part[group]).to(self._device) for part in examples)
                self._memories.append(self._network.encode(*parts))

    @property
    def nbytes(self) -> int:
        return sum(memory.nbytes for memory in self._memories)

    def score(self, x: np.ndarray) -> np.ndarray:
        """[members, rows, columns] to [members, rows, outputs] logits or standardised amounts."""
        config = self._network.config
        out = np.empty((*x.shape[:2], config.max_classes if config.is_classifier else 1), "f4")
        for group, memory in zip(self._groups, self._memories, strict=True):
            for rows in even_slices(x.shape[1], self._batch_rows // len(x[group])):
                with _network_pass():
                    views = torch.from_numpy(x[group, rows]).to(self._device)
                    out[group, rows] = self._network.score(views, memory).cpu().numpy()
        return out
