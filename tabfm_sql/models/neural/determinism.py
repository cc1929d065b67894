"""Makes training repeat exactly, whatever the process's other threads do with torch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_INITIALISERS = {"uniform_", "normal_", "kaiming_uniform_"}


class SeededInitialValues(TorchFunctionMode):
    """Layers that this thread makes within it neither read nor move torch's global generator."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _RANDOM_INITIALISERS:
            kwargs = (kwargs or {}) | {"generator": self._generator}
        return func(*args, **kwargs or {})


class _SeededDropout(nn.Module):
    def __init__(self, share: float, generator: torch.Generator) -> None:
        super().__init__()
        self._kept, self._generator = 1 - share, generator

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        draws = torch.rand(x.shape, generator=self._generator, device=x.device)
        return x * draws.lt_(self._kept).div_(self._kept)


def seed_dropout(network: nn.Module, seed: int, device: torch.device) -> None:
    """`nn.Dropout` can only draw from the global generator, so it is replaced."""
    generator = torch.Generator(device).manual_seed(seed)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Dropout) and module.p:
            network.set_submodule(name, _SeededDropout(module.p, generator))


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keeps this thread's operations to one core, since training amplifies a sum's rounding.

    `torch.set_num_threads` would also limit, for good, each thread that first uses torch meanwhile.
    So this sets the thread's own limits in OpenMP and MKL, where torch is built with them.
    """
    before, libraries = torch.get_num_threads(), ctypes.CDLL(torch._C.__file__)
    limit_openmp: Callable[[int], int] = getattr(libraries, "omp_set_num_threads", int)
    limit_mkl: Callable[[int], int] = getattr(libraries, "MKL_Set_Num_Threads_Local", int)
    limit_openmp(1)
    mkl_before = limit_mkl(1)
    try:
        yield
    finally:
        limit_openmp(before)
        limit_mkl(mkl_before)
