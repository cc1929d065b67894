"""Loads a checkpoint into a network, which then stays resident on its device."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tabfm_sql import settings
from tabfm_sql.errors import ArgumentError
from tabfm_sql.models.openmp import limit_this_thread
from tabfm_sql.models.tabfm.blocks import Attention, Block
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.network import TabFM
from tabfm_sql.models.tabfm.precision import Product, is_narrowed, operand_dtype
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cache import PREDICTORS
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import notify
from tabfm_sql.runtime.threads import on_device_thread

# Larger weights are used straight from the mapped file, whose pages the kernel can share and drop.
MAX_COPIED_BYTES = 4 * 10**9


@dataclass(frozen=True)
class Placement:
    checkpoint: Checkpoint
    device: torch.device
    dtype: torch.dtype  # of the operands

    @classmethod
    def choose(cls, checkpoint: Checkpoint, precision: str) -> Placement:
        device = choose_device()
        return cls(checkpoint, device, operand_dtype(precision, device, checkpoint.config.row_dim))


class _NoInitialValues(TorchFunctionMode):
    """Drawing them, even on the meta device, imports torch's compiler, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_init = getattr(func, "__module__", "") == nn.init.__name__
        return None if is_init else func(*args, **kwargs or {})


RESIDENT: dict[Placement, TabFM] = {}


def choose_device() -> torch.device:
    name = settings.device()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    if (device.index or 0) >= torch.cuda.device_count():
        raise ArgumentError(
            f"The device is set to '{name}', but torch {torch.__version__} sees no such GPU. "
            "Set device (TABFM_SQL_DEVICE) to 'auto' or 'cpu'."
        )
    if _has_kernels(device):
        return device
    cause = (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}. "
        "To use that GPU, install a build of torch that has, from https://pytorch.org."
    )
    if name != "auto":
        raise ArgumentError(f"{cause} Or set device (TABFM_SQL_DEVICE) to 'auto' or 'cpu'.")
    _notify_once(f"The network runs on the CPU, because {cause}")
    return torch.device("cpu")


_notify_once = cache(notify)


def _has_kernels(device: torch.device) -> bool:
    """Machine code (sm) runs on later GPUs of its generation, and PTX (compute) on any later."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    gpu = torch.cuda.get_device_capability(device)
    return not built or any(  # a build for AMD's GPUs lists neither
        (int(major), int(minor)) <= gpu and (kind == "compute" or int(major) == gpu[0])
        for kind, major, minor in built
    )


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return memory.free_bytes()
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def resident(placement: Placement, beside: int, what: str) -> TabFM:
    """The network, provided that it fits with ``beside`` more bytes, which ``what`` needs."""

    def find() -> TabFM:
        limit_this_thread()  # on which every pass of the network then runs
        if placement not in RESIDENT:
            now = placement.checkpoint
            for old in list(RESIDENT):
                if old.checkpoint.weights == now.weights and old.checkpoint != now:
                    del RESIDENT[old]
            RESIDENT[placement] = _load(placement, beside, what)
        elif beside:
            _make_room(placement.device, beside, what)
        return RESIDENT[placement]

    return on_device_thread(find)


def _make_room(device: torch.device, needed: int, what: str) -> None:
    """Refuses what will not fit, even once the cached contexts are dropped."""
    if needed <= free_bytes(device):
        return
    PREDICTORS.clear()
    fix = "Lower max_context or n_ensembles, or use fewer features or a smaller model"
    memory.require_within(free_bytes(device), needed, what, fix, f"{device.type.upper()} memory")


@torch.no_grad()
def _load(placement: Placement, beside: int, what: str) -> TabFM:
    checkpoint, device = placement.checkpoint, placement.device
    with torch.device("meta"), _NoInitialValues():
        network = TabFM(checkpoint.config)
    with checkpoint.tensors("pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    _check_shapes(checkpoint, network, tensors)

    size = sum(tensor.numel() for tensor in tensors.values()) * placement.dtype.itemsize
    as_stored = device.type == "cpu" and all(t.dtype == placement.dtype for t in tensors.values())
    may_copy = not as_stored or size < min(MAX_COPIED_BYTES, (free_bytes(device) - beside) // 2)
    _make_room(device, size * may_copy + beside, what)

    def prepare(path: str, operands: torch.dtype) -> None:
        weight, bias = (tensors.pop(f"{path}.{part}").to(device) for part in ("weight", "bias"))
        network.set_submodule(path, Product(weight, bias, operands, may_copy))

    for path, module in list(network.named_modules()):
        check_cancelled()
        if isinstance(module, Block):
            if is_narrowed(path, device, checkpoint.config.embed_dim):
                module.operands = placement.dtype
            for name, layer in list(module.named_modules(prefix=path)):
                if isinstance(layer, nn.Linear):
                    prepare(name, module.operands)
        elif isinstance(module, nn.Linear) and (path.endswith(".out_w") or ".layers." in path):
            prepare(path, torch.float32)  # the network reads the other layers' weights itself
    rest = {name: tensor.to(device, torch.float32, copy=True) for name, tensor in tensors.items()}
    network.load_state_dict(rest, assign=True)
    for module in network.modules():
        if isinstance(module, Attention):
            module.fixed_query_gain = module.query_gain()
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Until then it hands
    # each intermediate result back to the kernel, which slows a small table down by a sixth.
    torch.empty(31 << 20, dtype=torch.uint8)
    return network.requires_grad_(False)


def _check_shapes(checkpoint: Checkpoint, network: TabFM, found: dict[str, torch.Tensor]) -> None:
    wanted = network.state_dict()
    for name in sorted(wanted.keys() | found.keys()):
        shapes = [list(side[name].shape) if name in side else "absent" for side in (found, wanted)]
        if shapes[0] != shapes[1]:
            raise checkpoint.damaged(
                f"does not match its config.json: {name} is {shapes[0]} and should be {shapes[1]}"
            )
