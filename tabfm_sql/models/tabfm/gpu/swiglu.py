"""The feed-forward layer's gate, in one pass."""
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_EACH = 2048


@triton.jit
def _forward(gates, values, out, count, EACH: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * EACH + tl.arange(0, EACH)
    gate = tl.load(gates + at, at < count).to(tl.float32)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(values + at, at < count), at < count)


@triton.jit
def _backward(gates, values, of_out, of_gates, of_values, count, EACH: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * EACH + tl.arange(0, EACH)
    gate = tl.load(gates + at, at < count).to(tl.float32)
    share = tl.sigmoid(gate)
    pull = tl.load(of_out + at, at < count) * share
    tl.store(of_values + at, pull * gate, at < count)
    slope = 1 + gate * (1 - share)
    tl.store(of_gates + at, pull * slope * tl.load(values + at, at < count), at < count)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, x: Tensor) -> Tensor:
        gate, x = gate.contiguous(), x.contiguous()
        out = torch.empty_like(x)
        _forward[(-(-x.numel() // _EACH),)](gate, x, out, x.numel(), _EACH)
        ctx.save_for_backward(gate, x)
        return out

    @staticmethod
    def backward(ctx: Any, of_out: Tensor) -> tuple[Tensor, Tensor]:
        gate, x = ctx.saved_tensors
        found = torch.empty_like(gate), torch.empty_like(x)
        _backward[(-(-x.numel() // _EACH),)](gate, x, of_out.contiguous(), *found, x.numel(), _EACH)
        return found
