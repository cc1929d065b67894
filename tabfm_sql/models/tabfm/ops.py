"""The few operations that the network spends its time in, each on its fastest PyTorch path."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import notify

# Sized so that one tile's intermediate results stay in a CPU's cache, or fill a GPU.
TILE_TOKENS, TILE_NUMBERS, GPU_TILE_NUMBERS = 6144, 1 << 20, 1 << 26
MIN_TILE_TOKENS = 1000  # with fewer, a product waits for its weights to be read
TILE_SCORES = 1 << 20
_EPSILON = torch.tensor(1e-6, dtype=torch.float32, device="cpu")
SOFTMAX_RANGE = 2.0**90  # fp32 and bf16 reach 2**127; the rest is room for the values
FUSED_FROM_KEYS, FUSED_FROM_KEYS_IN_TRAINING = 129, 257
HAS_WIDE_VECTORS = torch.cpu._is_avx512_supported() and torch.backends.mkldnn.is_available()
ONEDNN_ATTENTION_THREADS = 4
# cuDNN's attention is the fastest, but it stops to plan for each new shape.
CUDNN_FROM_PRODUCTS = 1 << 35
_UNPLANNED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_tile_divisor = 1


def _gpu(x: Tensor) -> Any:
    """The package of Triton kernels, where it can serve ``x``."""
    return triton_kernels() if x.is_cuda else None


@cache
def triton_kernels() -> Any:
    try:
        from tabfm_sql.models.tabfm import gpu

        gpu.SwiGLU.apply(*torch.ones(2, 16, device="cuda"))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton is for Linux only, and needs a C compiler and Python.h
        notify(f"Triton does not work here, so the GPU runs slower kernels: {error}")
        return None
    return gpu


def rms_norm(
    x: Tensor,
    gain: Tensor,
    dtype: torch.dtype = torch.float32,
    turns: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Root-mean-square normalisation of the last axis, computed in fp32.

    With ``turns``, ``x`` is [batch, tokens, heads, width] and is first given rotary positions.
    """
    if gpu := _gpu(x):
        return gpu.FusedNorm.apply(x, gain, dtype, turns, residual)
    given, x = x, x.float()
    if turns is not None:
        # Copied for each head, the turns are multiplied in runs long enough for vector units.
        repeated = turns[: x.shape[1], None].expand(-1, x.shape[2], -1).contiguous()
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        x = torch.view_as_real(pairs * repeated).flatten(-2)
    if x.is_cuda:
        x = F.rms_norm(x, gain.shape, gain, eps=1e-6)
    elif torch.is_grad_enabled():
        x = _CpuNorm.apply(x, gain)
    else:  # F.rms_norm is not fused on a CPU, and this makes fewer passes
        x = torch.mul(x, _inverse_rms(x), out=None if x is given else x)
        x = x.mul_(gain) if residual is None else torch.addcmul(residual, x, gain, out=x)
        return x.to(dtype)
    return (x if residual is None else x.add_(residual)).to(dtype)


def _inverse_rms(x: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.addcmul(_EPSILON, length, length, value=1 / x.shape[-1]).rsqrt_()


class _CpuNorm(torch.autograd.Function):
    """Borrows layer normalisation's fused gradient, and takes back its term for the mean."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor) -> Tensor:
        x = x.contiguous()
        inverse = _inverse_rms(x)
        ctx.save_for_backward(x, gain, inverse)
        return (x * inverse).mul_(gain)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, gain, inverse = ctx.saved_tensors
        grad = grad.contiguous()
        of_x, of_gain, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, gain.shape, torch.zeros_like(inverse), inverse, gain, None, [True, True, False]
        )
        return of_x.add_((grad @ (gain / len(gain)))[..., None] * inverse), of_gain


def swiglu(gate: Tensor, x: Tensor) -> Tensor:
    if gpu := _gpu(x):
        return gpu.SwiGLU.apply(gate, x)
    if torch.is_grad_enabled():  # autograd would copy whatever is overwritten
        return F.silu(gate) * x
    return F.silu(gate, inplace=True).mul_(x)


def by_head(x: Tensor) -> Tensor:
    """[batch, tokens, heads, width] to [batch, heads, tokens, width], laid out for `attention`."""
    return x.transpose(1, 2) if x.is_cuda else x.transpose(1, 2).contiguous()


def score_unit(device: torch.device) -> float:
    """What `attention` wants its queries multiplied by. A CPU's exp2 is twice as fast as exp."""
    return 1.0 if device.type == "cuda" else 1 / math.log(2)


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Attention on [batch, heads, tokens, head width]. Queries are in `score_unit`s.

    A ``mask`` is [batch, keys], with -inf for the keys that are only padding and 0 for the others.
    """
    count, width = keys.shape[2:]
    if mask is not None:
        mask = mask.to(keys.dtype)[:, None, None]
    elif (gpu := _gpu(keys)) and count <= gpu.MAX_KEYS and width <= gpu.MAX_WIDTH:
        by_token = (z.transpose(1, 2) for z in (queries, keys, values))
        return gpu.ShortAttention.apply(*by_token).transpose(1, 2)
    if keys.is_cuda:
        queries = queries if queries.stride(0) else queries.contiguous()
        is_long = queries.numel() * count >= CUDNN_FROM_PRODUCTS
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION] * is_long + _UNPLANNED, set_priority=True):
            return F.scaled_dot_product_attention(queries, keys, values, mask, scale=1.0)
    step, size = _attend, max(TILE_SCORES // count, 128)
    fused_from = FUSED_FROM_KEYS_IN_TRAINING if torch.is_grad_enabled() else FUSED_FROM_KEYS
    if keys.dtype == torch.float32 and count >= fused_from:
        if mask is not None or not _suits_onednn(queries, keys):
            return F.scaled_dot_product_attention(queries, keys, values, mask, scale=math.log(2))
        step, size = partial(_attend, product=_onednn_product), min(size, queries.shape[2])
    masks = [] if mask is None else [mask.expand(-1, keys.shape[1], -1, -1)]
    parts = (z.flatten(0, 1) for z in (queries, keys, values, *masks))
    return tiled(step, *parts, size=size).unflatten(0, queries.shape[:2])


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    product: Callable[[Tensor, Tensor], Tensor] = torch.bmm,
) -> Tensor:
    """Faster than PyTorch's fused CPU kernel on few keys, in bf16, and with oneDNN's products.

    A softmax subtracts the largest score only to stay in range, so that is left until it is needed.
    """

    def scores() -> Tensor:
        found = product(queries, keys.mT)
        return found if mask is None else found.add_(mask)

    weights = scores().exp2_()
    total = weights.sum(-1, keepdim=True)
    least, most = torch.aminmax(total.detach())
    if not 1 / SOFTMAX_RANGE < least.item() <= most.item() < SOFTMAX_RANGE:
        weights = scores()
        weights = (weights - weights.amax(-1, keepdim=True)).exp2_()
        total = weights.sum(-1, keepdim=True)
    return product(weights, values).div_(total)


def _suits_onednn(queries: Tensor, keys: Tensor) -> bool:
    """The fused kernel leaves AVX-512 unused on AMD's CPUs, but shares heads among many threads."""
    asked = queries.shape[2]
    return (
        HAS_WIDE_VECTORS
        and not torch.is_grad_enabled()
        and torch.get_num_threads() <= ONEDNN_ATTENTION_THREADS
        and asked >= 64
        and asked * keys[0, 0].numel() >= small_product()
    )


def small_product() -> int:
    """Below this many multiplications F.linear is quicker than oneDNN, which is slow to start."""
    return min(torch.get_num_threads() ** 2, 8) << 20 if HAS_WIDE_VECTORS else 1 << 26


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm` for a batch of one."""
    return torch.ops.mkldnn._linear_pointwise(left, right[0].T.contiguous(), None, "none", [], "")


def tiled(
    step: Callable[..., Tensor],
    x: Tensor,
    *shared: Tensor,
    size: int | None = None,
    whole_sequences: bool = False,
    overwrite: bool = False,
) -> Tensor:
    """``step(x, *shared)``, about ``size`` tokens at a time.

    ``x`` is [batch, tokens, ...] and each of ``shared`` is [batch, ...]. Tokens must be independent
    of each other, unless ``whole_sequences`` is set. With ``overwrite``, the result may take the
    place of ``x``, which spares fresh memory. Training keeps every intermediate result anyway, so
    it is not tiled.
    """
    check_cancelled()
    batch, tokens = x.shape[:2]
    if size is None and x.is_cuda:
        size = GPU_TILE_NUMBERS // max(x.shape[-1], 128) // _tile_divisor
    elif size is None:
        size = min(TILE_TOKENS, max(TILE_NUMBERS // x.shape[-1], MIN_TILE_TOKENS))
        size *= 4 if x.shape[-1] <= 32 else 1
    if whole_sequences:
        size = max(size, tokens)
    if torch.is_grad_enabled() or batch * tokens <= size:
        return step(x, *shared)
    out = x if overwrite and x.is_contiguous() else None
    for items in even_slices(batch, size // tokens):
        for part in even_slices(tokens, size):
            check_cancelled()
            result = step(x[items, part], *(z[items] for z in shared))
            if out is None:
                length = result.shape[1] if whole_sequences else tokens
                out = result.new_empty(batch, length, *result.shape[2:])
            out[items, slice(None) if whole_sequences else part] = result
    assert out is not None
    return out


@contextmanager
def smaller_tiles(divisor: int) -> Iterator[None]:
    """For a GPU that is short of memory. Only one pass of the network may run meanwhile."""
    global _tile_divisor
    _tile_divisor = divisor
    try:
        yield
    finally:
        _tile_divisor = 1


def even_slices(total: int, most: int) -> Iterator[slice]:
    """The fewest equal slices of ``range(total)`` that hold ``most`` (at least one) or fewer."""
    count = -(-total // max(most, 1))
    return (slice(total * i // count, total * (i + 1) // count) for i in range(count))
