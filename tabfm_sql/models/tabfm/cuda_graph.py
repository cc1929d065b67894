"""Replays GPU kernels without Python, which would launch them more slowly than they run."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def _capture_stream(gpu: int) -> torch.cuda.Stream:
    """torch's default is one stream for the process, on whichever GPU recorded first."""
    return torch.cuda.Stream(gpu)


class CudaGraph[T]:
    """``work``, always on tensors of the same shapes. It runs on the current CUDA stream.

    Each replay writes its result over the last. Recordings that share a memory ``pool`` must share
    a stream, other than the default one, and they write over each other's results too.
    """

    def __init__(self, work: Callable[..., T], device: torch.device, pool: Any = None) -> None:
        self._work, self._device, self._pool = work, device, pool
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> T:
        if self._device.type != "cuda":
            return self._work(*inputs)
        if self._graph is not None:
            for held, new in zip(self._inputs, inputs, strict=True):
                held.copy_(new.pin_memory(), non_blocking=True)
            self._graph.replay()
            return self._result
        self._inputs: list[Tensor] = [tensor.to(self._device) for tensor in inputs]
        result = self._work(*self._inputs)  # kernels cannot be compiled while they are recorded
        graph = torch.cuda.CUDAGraph()
        current = torch.cuda.current_stream()
        stream = current if self._pool else _capture_stream(current.device.index)
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            self._result: T = self._work(*self._inputs)
        self._graph = graph
        return result
