"""A context as the network holds it on this machine's device. Arrays go in, and arrays come out."""

from __future__ import annotations

import mmap
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from tabfm_sql.errors import LimitError
from tabfm_sql.models.tabfm.backend import MemberInputs
from tabfm_sql.models.tabfm.blocks import KeysValues
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.cuda_graph import CudaGraph
from tabfm_sql.models.tabfm.loading import Placement, free_bytes, resident
from tabfm_sql.models.tabfm.network import Memory, TabFM
from tabfm_sql.models.tabfm.ops import even_slices, smaller_tiles
from tabfm_sql.models.tabfm.precision import has_fast_bf16
from tabfm_sql.models.tabfm.stacking import encode_stacked, score_stacked, similar_lengths
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.batching import SMALL_ROWS, batched, is_together
from tabfm_sql.runtime.threads import on_device_thread

UNCHECKED_BYTES = 4 * 10**6  # a CPU encodes a context this small without asking how much is free
# Members and query rows are batched until one tensor of their cells has this many numbers.
BATCH_NUMBERS = {"cpu": 1 << 23, "cuda": 1 << 28}
WORKING_BYTES = 20  # for each of those numbers, at the peak of a pass
# With up to this many, launching a GPU's kernels takes longer than running them.
LIGHT_NUMBERS = 1 << 24
# A GPU's batches are padded so that their shapes repeat: light ones to a power of two from the
# first number, and the others to a multiple of the second.
FEW_ROWS, GPU_ROWS = 16, 128
MAX_COMPACTED_BYTES = 1 << 26  # the tensors of a larger context leave few holes between them
PADDING = {"cpu": 1.1, "cuda": 4.0}  # small contexts that share a pass grow by up to this factor
STACKS_PER_BATCH = 8  # a stack of that size stays in a CPU's cache
HOST = torch.device("cpu")

# Of the context that last had a light batch, by rows: None at first, then the recorded pass.
RECORDED: WeakKeyDictionary[_Pass, dict[int, CudaGraph[Tensor] | None]] = WeakKeyDictionary()


class EncodedContext:
    def __init__(self, checkpoint: Checkpoint, precision: str, context: MemberInputs) -> None:
        placement = Placement.choose(checkpoint, precision)
        self._pass = _Pass(placement, context)
        self._wider: Callable[[], _Pass] | None = None
        if placement.dtype == torch.float16:  # whose range some checkpoint might exceed
            wider = Placement.choose(
                checkpoint, "bf16" if has_fast_bf16(placement.device) else "fp32"
            )
            self._wider = partial(_Pass, wider, context)
        self._widening = threading.Lock()

    def score(self, x: np.ndarray) -> np.ndarray:
        """[members, rows, columns] to [members, rows, outputs] logits or standardised means."""
        out = self._pass.score(x)
        if self._wider is None or np.isfinite(out).all():
            return out
        with self._widening:
            if self._pass.dtype == torch.float16:
                self._pass = self._wider()
        return self._pass.score(x)


class _Pass:
    """The members' memories in one precision. Those that a GPU has no room for wait in RAM."""

    def __init__(self, placement: Placement, context: MemberInputs) -> None:
        config, device = placement.checkpoint.config, placement.device
        members, rows, width = context.x.shape
        self.dtype, self._device, self._divisor = placement.dtype, device, 1
        self._what = f"A context of {rows:,} rows and {width:,} columns with {members} members"
        per_row = (width + config.row_num_cls) * config.embed_dim
        self._batch_rows = BATCH_NUMBERS[device.type] // per_row
        self._light_rows = max(LIGHT_NUMBERS // (per_row * members), FEW_ROWS)
        kept = config.memory_numbers(rows, width) * placement.dtype.itemsize  # by one member
        working = WORKING_BYTES * per_row * max(rows, min(self._batch_rows, 2048 * members))
        # The cache is sized for RAM, so many small contexts can fill a GPU before it drops any.
        is_checked = device != HOST or members * kept > UNCHECKED_BYTES
        needed = members * kept + working if is_checked else 0
        least = kept + WORKING_BYTES * per_row * rows
        may_spill = device != HOST and members * kept < memory.free_bytes()
        try:
            self._network = resident(placement, needed, self._what)
            spills = False
        except LimitError:
            if not may_spill:
                raise
            self._network, spills = resident(placement, least, self._what), True
        self.memories: list[Memory] = []
        self._most_stacked = 0 if spills else min(SMALL_ROWS, self._batch_rows // 2 // members)
        self._is_small = rows <= self._most_stacked
        if self._is_small and is_together():
            self.memories = [batched(_Pass._encode_each, (self._network, width), (self, context))]
        while (done := sum(len(held.is_category) for held in self.memories)) < members:
            rest = MemberInputs(*(part[done : done + 1 if spills else None] for part in context))
            held = self._run(partial(self._encode, rest))
            self.memories.append(held.to(HOST) if spills and free_bytes(device) < least else held)
            del held

    def score(self, x: np.ndarray) -> np.ndarray:
        _, rows, width = x.shape
        if (
            self._is_small
            and rows <= self._most_stacked
            and is_together()
            and len(self.memories) == 1
        ):
            return batched(_Pass._score_each, (self._network, width), (self, x))
        if self._device == HOST:
            return self._run(lambda: self._score(torch.from_numpy(x))).numpy()
        size = max(1 << (rows - 1).bit_length(), FEW_ROWS)
        size = size if size <= self._light_rows else rows + -rows % GPU_ROWS
        padded = x if size == rows else np.pad(x, [(0, 0), (0, size - rows), (0, 0)])
        out, done = self._run(partial(self._start, torch.from_numpy(padded)))
        done.synchronize()  # while the next batch is being launched
        return out[:, :rows].numpy().copy()

    @staticmethod
    def _encode_each(requests: list[tuple[_Pass, MemberInputs]]) -> list[Memory]:
        def encode(group: list[int]) -> list[Memory]:
            each = encode_stacked(first._network, [requests[at][1] for at in group])
            return [_compacted(held) if first._device == HOST else held.copy() for held in each]

        first = requests[0][0]
        return first._in_groups(encode, [context.x.shape for _, context in requests])

    @staticmethod
    def _score_each(requests: list[tuple[_Pass, np.ndarray]]) -> list[np.ndarray]:
        def score(group: list[int]) -> list[np.ndarray]:
            memories = [requests[at][0].memories[0] for at in group]
            return score_stacked(first._network, memories, [requests[at][1] for at in group])

        first = requests[0][0]
        return first._in_groups(score, [x.shape for _, x in requests])

    def _in_groups[T](self, work: Callable[[list[int]], list[T]], shapes: list[tuple]) -> list[T]:
        def run() -> list[T]:
            found: dict[int, T] = {}
            most = self._batch_rows // STACKS_PER_BATCH // self._divisor
            for group in similar_lengths(shapes, PADDING[self._device.type], most):
                found.update(zip(group, work(group), strict=True))
            return [found[at] for at in range(len(shapes))]

        return self._run(run)

    def _start(self, x: Tensor) -> tuple[Tensor, torch.cuda.Event]:
        recording, rows = None, x.shape[1]
        is_light = rows <= self._light_rows and self._divisor == 1
        if is_light and all(held.is_category.is_cuda for held in self.memories):
            if self not in RECORDED:
                RECORDED.clear()
            recordings = RECORDED.setdefault(self, {})
            if rows in recordings:
                work = partial(_score_all, self._network, self.memories, self._batch_rows)
                recording = recordings[rows] or CudaGraph(work, self._device)
            recordings[rows] = recording
        if recording:
            out = recording(x)
        else:
            out = self._score(x.pin_memory().to(self._device, non_blocking=True))
        return out.to(HOST, non_blocking=True), torch.cuda.current_stream().record_event()

    def _encode(self, context: MemberInputs) -> Memory:
        """As many of the first members as fit in one batch."""
        members, rows, _ = context.x.shape
        first = next(even_slices(members, self._batch_rows // self._divisor // rows))
        parts = (torch.from_numpy(part[first]).to(self._device) for part in context)
        held = self._network.encode(*parts)
        return _compacted(held) if self._device == HOST else held

    def _score(self, x: Tensor) -> Tensor:
        return _score_all(self._network, self.memories, self._batch_rows // self._divisor, x)

    def _run[T](self, work: Callable[[], T]) -> T:
        """DuckDB scores several batches at once, but one pass of the network uses every core."""
        return on_device_thread(self._fitted_to_memory, work)

    def _fitted_to_memory[T](self, work: Callable[[], T]) -> T:
        """Running out of GPU memory leads to smaller tiles."""
        on_device = nullcontext() if self._device == HOST else torch.cuda.device(self._device)
        with torch.inference_mode(), on_device:
            while self._divisor < 4**6:
                try:
                    with smaller_tiles(self._divisor):
                        return work()
                except torch.OutOfMemoryError:
                    self._divisor *= 4
                    RECORDED.clear()
            self._divisor = 1
        raise LimitError(
            f"{self._what} does not fit in the GPU's free memory. Lower max_context, use fewer "
            "features or a smaller model, or set the device (TABFM_SQL_DEVICE) to 'cpu'."
        )


def _compacted(held: Memory) -> Memory:
    """Moves the keys and values into pages of their own.

    Left on the heap, among the holes that a pass leaves, many small contexts took up to three times
    their size, and dropping one gave nothing back to the system.
    """
    sizes = [-(-t.nbytes // 64) * 64 for pair in held.seen.values() for t in pair]
    if sum(sizes) > MAX_COMPACTED_BYTES:
        return held
    pages = mmap.mmap(-1, sum(sizes), access=mmap.ACCESS_COPY)
    places = iter(torch.frombuffer(pages, dtype=torch.uint8).split(sizes))

    def move(tensor: Tensor) -> Tensor:
        strides = torch.empty_like(tensor, device="meta").stride()
        return next(places).view(tensor.dtype).as_strided(tensor.shape, strides).copy_(tensor)

    for block, pair in held.seen.items():
        held.seen[block] = KeysValues(*map(move, pair))
    return held


def _score_all(network: TabFM, memories: list[Memory], most_rows: int, x: Tensor) -> Tensor:
    def score(views: Tensor, held: Memory) -> Tensor:
        held = held if held.is_category.device == x.device else held.to(x.device)
        parts = even_slices(x.shape[1], most_rows // len(views))
        return torch.cat([network.score(views[:, rows], held) for rows in parts], dim=1)

    groups = x.split([len(held.is_category) for held in memories])
    return torch.cat([score(*pair) for pair in zip(groups, memories, strict=True)])
