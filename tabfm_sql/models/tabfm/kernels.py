"""The few operations that the network spends its time in, each on its fastest PyTorch path."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tabfm_sql import activity

# Sized so that one tile's intermediate results stay in a CPU's cache, or fill a GPU.
TILE_TOKENS = {"cpu": 6144, "cuda": 131_072}
TILE_SCORES = 1 << 20
_EPSILON = torch.tensor(1e-6, dtype=torch.float32, device="cpu")
FUSED_FROM_KEYS, FUSED_FROM_KEYS_IN_TRAINING = 65, 257


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    """Root-mean-square normalisation of the last axis, in fp32."""
    x = x.float()
    if x.is_cuda:
        return F.rms_norm(x, gain.shape, gain, eps=1e-6)
    return _CpuNorm.apply(x, gain) if torch.is_grad_enabled() else _normalise(x, gain)[0]


def _normalise(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    """F.rms_norm is not fused on the CPU; this makes fewer passes over ``x``."""
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    inverse = torch.addcmul(_EPSILON, length, length, value=1 / x.shape[-1]).rsqrt_()
    return (x * inverse).mul_(gain), inverse


class _CpuNorm(torch.autograd.Function):
    """Borrows layer normalisation's fused gradient, and takes back its term for the mean."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor) -> Tensor:
        x = x.contiguous()
        out, inverse = _normalise(x, gain)
        ctx.save_for_backward(x, gain, inverse)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, gain, inverse = ctx.saved_tensors
        grad = grad.contiguous()
        of_x, of_gain, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, gain.shape, torch.zeros_like(inverse), inverse, gain, None, [True, True, False]
        )
        return of_x.add_((grad @ (gain / len(gain)))[..., None] * inverse), of_gain


def swiglu(gate: Tensor, x: Tensor) -> Tensor:
    if torch.is_grad_enabled():  # autograd would copy whatever is overwritten
        return F.silu(gate) * x
    return F.silu(gate, inplace=True).mul_(x)


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Unscaled, unmasked attention on [batch, heads, tokens, head width]."""
    fused_from = FUSED_FROM_KEYS_IN_TRAINING if torch.is_grad_enabled() else FUSED_FROM_KEYS
    if queries.is_cuda or (keys.dtype == torch.float32 and keys.shape[2] >= fused_from):
        return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)

    # Two batched products are faster than PyTorch's fused CPU kernel on few keys, and in bf16.
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.bmm(torch.bmm(q, k.mT).softmax(-1), v)

    q, k, v = (z.flatten(0, 1) for z in (queries, keys, values))
    size = max(TILE_SCORES // k.shape[1], 128)
    return tiled(attend, q, k, v, size=size).unflatten(0, queries.shape[:2])


def tiled(
    step: Callable[..., Tensor],
    x: Tensor,
    *shared: Tensor,
    size: int | None = None,
    whole_sequences: bool = False,
) -> Tensor:
    """``step(x, *shared)``, about ``size`` tokens at a time.

    ``x`` is [batch, tokens, ...] and each of ``shared`` is [batch, ...]. Tokens must be independent
    of each other, unless ``whole_sequences`` is set. Training keeps every intermediate result
    anyway, so it is not tiled.
    """
    activity.pulse()
    batch, tokens = x.shape[:2]
    if size is None:
        is_narrow = x.is_cpu and x.shape[-1] <= 32
        size = TILE_TOKENS[x.device.type] * (4 if is_narrow else 1)
    if whole_sequences:
        size = max(size, tokens)
    if torch.is_grad_enabled() or batch * tokens <= size:
        return step(x, *shared)
    out = None
    for items in even_slices(batch, size // tokens):
        for part in even_slices(tokens, size):
            activity.pulse()
            result = step(x[items, part], *(z[items] for z in shared))
            if out is None:
                length = result.shape[1] if whole_sequences else tokens
                out = result.new_empty(batch, length, *result.shape[2:])
            out[items, part] = result
    assert out is not None
    return out


def even_slices(total: int, most: int) -> Iterator[slice]:
    """The fewest equal slices of ``range(total)`` that hold ``most`` (at least one) or fewer."""
    count = -(-total // max(most, 1))
    return (slice(total * i // count, total * (i + 1) // count) for i in range(count))
