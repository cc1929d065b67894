"""A context as the network holds it on this machine's device. Arrays go in, and arrays come out."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from tabfm_sql import memory
from tabfm_sql.errors import LimitError
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.kernels import even_slices, smaller_tiles
from tabfm_sql.models.tabfm.loading import Placement, free_bytes, resident
from tabfm_sql.models.tabfm.network import Memory, TabFM
from tabfm_sql.models.tabfm.precision import has_fast_bf16
from tabfm_sql.models.tabfm.recording import Recording

T = TypeVar("T")

UNCHECKED_BYTES = 4 * 10**6  # a context this small is encoded without asking how much is free
# Members and query rows are batched until one tensor of their cells has this many numbers.
BATCH_NUMBERS = {"cpu": 1 << 23, "cuda": 1 << 28}
FEW_ROWS = 16  # up to here, launching a GPU's kernels takes longer than running them
GPU_ROWS = 128  # a GPU's batches are padded to a multiple of this, so that their shapes repeat
HOST = torch.device("cpu")

# DuckDB scores several batches at once, but one pass of the network already uses every core.
_one_pass_at_a_time = threading.Lock()
# Of the context that was last asked about a few rows: None at first, then its recorded pass.
_recorded: WeakKeyDictionary[_Pass, Recording[Tensor] | None] = WeakKeyDictionary()


class Examples(NamedTuple):
    """The context as each member sees it."""

    x: np.ndarray  # [members, rows, columns] float32, scaled
    y: np.ndarray  # [members, rows] int64 class codes, or float32 standardised amounts
    is_category: np.ndarray  # [members, columns]


class Encoded:
    def __init__(self, checkpoint: Checkpoint, precision: str, examples: Examples) -> None:
        placement = Placement.choose(checkpoint, precision)
        self._pass = _Pass(placement, examples)
        self._wider: Callable[[], _Pass] | None = None
        if placement.dtype == torch.float16:  # whose range some checkpoint might exceed
            wider = Placement.choose(
                checkpoint, "bf16" if has_fast_bf16(placement.device) else "fp32"
            )
            self._wider = partial(_Pass, wider, examples)
        self._widening = threading.Lock()
        self.nbytes = sum(held.nbytes for held in self._pass.memories)

    def score(self, x: np.ndarray) -> np.ndarray:
        """[members, rows, columns] to [members, rows, outputs] logits or standardised amounts."""
        asked = self._pass
        out = asked.score(x)
        if self._wider is None or np.isfinite(out).all():
            return out
        with self._widening:
            if self._pass is asked and asked.dtype == torch.float16:
                self._pass = self._wider()
        return self._pass.score(x)


class _Pass:
    """The members' memories in one precision. Those that a GPU has no room for wait in RAM."""

    def __init__(self, placement: Placement, examples: Examples) -> None:
        config, device = placement.checkpoint.config, placement.device
        members, rows, width = examples.x.shape
        self.dtype, self._device, self._divisor = placement.dtype, device, 1
        self._what = f"A context of {rows:,} rows and {width:,} columns with {members} members"
        per_row = (width + config.row_num_cls) * config.embed_dim
        self._batch_rows = BATCH_NUMBERS[device.type] // per_row
        together = self._batch_rows // rows
        each = config.memory_numbers(rows, width) * placement.dtype.itemsize
        needed = members * each + 20 * max(rows, min(self._batch_rows, 2048 * members)) * per_row
        self._network = self._load(placement, needed, each, members, 20 * rows * per_row)
        is_tight = device != HOST and needed + 20 * members * rows * per_row > free_bytes(device)
        self._groups = list(even_slices(members, 1 if is_tight else together))
        self.memories: list[Memory] = []
        for group in self._groups:
            held = self._run(partial(self._encode, Examples(*(part[group] for part in examples))))
            if is_tight and free_bytes(device) < 2 * each + 20 * rows * per_row:
                held = held.to(HOST)
            self.memories.append(held)

    def _load(
        self, placement: Placement, needed: int, each: int, members: int, least_work: int
    ) -> TabFM:
        if members * each <= UNCHECKED_BYTES:
            return resident(placement, 0, self._what)
        try:
            return resident(placement, needed, self._what)
        except LimitError:
            if self._device == HOST or members * each > memory.free_bytes():
                raise
            return resident(placement, each + least_work, self._what)

    def score(self, x: np.ndarray) -> np.ndarray:
        rows = x.shape[1]
        if self._device == HOST:
            return self._run(lambda: self._score(torch.from_numpy(x))).numpy()
        padding = -rows % (FEW_ROWS if rows <= FEW_ROWS else GPU_ROWS)
        padded = torch.from_numpy(np.pad(x, [(0, 0), (0, padding), (0, 0)]))
        out, done = self._run(partial(self._start, padded))
        done.synchronize()  # while the next batch is being launched
        return out[:, :rows].numpy().copy()

    def _start(self, x: Tensor) -> tuple[Tensor, torch.cuda.Event]:
        recording = None
        if x.shape[1] == FEW_ROWS and all(held.is_category.is_cuda for held in self.memories):
            if self in _recorded:
                work = partial(_score_all, self._network, self._groups, self.memories, FEW_ROWS)
                recording = _recorded[self] or Recording(work, self._device)
            _recorded.clear()
            _recorded[self] = recording
        if recording:
            out = recording(x)
        else:
            out = self._score(x.pin_memory().to(self._device, non_blocking=True))
        return out.to(HOST, non_blocking=True), torch.cuda.current_stream().record_event()

    def _encode(self, examples: Examples) -> Memory:
        return self._network.encode(*(torch.from_numpy(part).to(self._device) for part in examples))

    def _score(self, x: Tensor) -> Tensor:
        together = -(-len(x) // len(self._groups))
        rows = self._batch_rows // together // self._divisor
        return _score_all(self._network, self._groups, self.memories, rows, x)

    def _run(self, work: Callable[[], T]) -> T:
        """One pass of the network. Running out of GPU memory leads to smaller tiles."""
        on_device = nullcontext() if self._device == HOST else torch.cuda.device(self._device)
        with _one_pass_at_a_time, torch.inference_mode(), on_device:
            while self._divisor < 4**6:
                try:
                    with smaller_tiles(self._divisor):
                        return work()
                except torch.OutOfMemoryError:
                    self._divisor *= 4
                    _recorded.clear()
            self._divisor = 1
        raise LimitError(
            f"{self._what} does not fit in the GPU's free memory. Lower max_context, use fewer "
            "features or a smaller model, or set the device (TABFM_SQL_DEVICE) to 'cpu'."
        )


def _score_all(
    network: TabFM, groups: list[slice], memories: list[Memory], most_rows: int, x: Tensor
) -> Tensor:
    def score(group: slice, held: Memory) -> Tensor:
        held = held if held.is_category.device == x.device else held.to(x.device)
        parts = even_slices(x.shape[1], most_rows)
        return torch.cat([network.score(x[group, rows], held) for rows in parts], dim=1)

    return torch.cat([score(group, held) for group, held in zip(groups, memories, strict=True)])
