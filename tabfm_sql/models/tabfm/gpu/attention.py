"""Attention to so few keys that they all fit in one tile."""
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_KEYS, MAX_WIDTH = 128, 32
_SPAN = 256  # queries for one program of the forward pass


@triton.jit
def _place(
    first,
    count,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    PADDED: tl.constexpr,
):
    """Where this program's head has some tokens in [batch, count, heads, width]."""
    item, head = tl.program_id(0).to(tl.int64) // HEADS, tl.program_id(0) % HEADS
    token, channel = first + tl.arange(0, TOKENS)[:, None], tl.arange(0, PADDED)[None, :]
    at = ((item * count + token) * HEADS + head) * WIDTH + channel
    return at, (token < count) & (channel < WIDTH)


@triton.jit
def _dot(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="tf32x3" if b.dtype == tl.float32 else None)


@triton.jit
def _shares(q, k, seen, KEYS: tl.constexpr):
    scores = tl.where(tl.arange(0, KEYS)[None, :] < seen, _dot(q, tl.trans(k)), -1e30)
    shares = tl.exp(scores - tl.max(scores, 1)[:, None])
    return shares * (1 / tl.sum(shares, 1))[:, None]


@triton.jit(do_not_specialize=["asked", "seen"])
def _forward(
    queries,
    keys,
    values,
    out,
    SPAN: tl.constexpr,
    asked,
    seen,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    PADDED: tl.constexpr,
):
    where, known = _place(0, seen, HEADS, WIDTH, KEYS, PADDED)
    k, v = tl.load(keys + where, known, 0), tl.load(values + where, known, 0)
    first = tl.program_id(1) * SPAN
    end = tl.minimum(first + SPAN, asked)
    while first < end:
        at, inside = _place(first, asked, HEADS, WIDTH, QUERIES, PADDED)
        shares = _shares(tl.load(queries + at, inside, 0), k, seen, KEYS)
        tl.store(out + at, _dot(shares, v), inside)
        first += QUERIES


@triton.jit(do_not_specialize=["asked", "seen"])
def _backward(
    queries,
    keys,
    values,
    of_out,
    of_queries,
    of_keys,
    of_values,
    asked,
    seen,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    PADDED: tl.constexpr,
):
    where, known = _place(0, seen, HEADS, WIDTH, KEYS, PADDED)
    k, v = tl.load(keys + where, known, 0), tl.load(values + where, known, 0)
    of_k, of_v = tl.zeros((KEYS, PADDED), tl.float32), tl.zeros((KEYS, PADDED), tl.float32)
    first = asked * 0
    while first < asked:
        at, inside = _place(first, asked, HEADS, WIDTH, QUERIES, PADDED)
        q, pull = tl.load(queries + at, inside, 0), tl.load(of_out + at, inside, 0)
        shares = _shares(q, k, seen, KEYS)
        of_shares = _dot(pull, tl.trans(v))
        of_scores = shares * (of_shares - tl.sum(shares * of_shares, 1)[:, None])
        tl.store(of_queries + at, _dot(of_scores, k), inside)
        of_k += _dot(tl.trans(of_scores.to(q.dtype)), q)
        of_v += _dot(tl.trans(shares.to(q.dtype)), pull)
        first += QUERIES
    tl.store(of_keys + where, of_k, known)
    tl.store(of_values + where, of_v, known)


def _sizes(queries: Tensor, keys: Tensor) -> dict[str, int]:
    _, asked, heads, width = queries.shape
    seen = keys.shape[1]
    tile = max(32, 1 << (seen - 1).bit_length())
    return {
        "asked": asked,
        "seen": seen,
        "HEADS": heads,
        "WIDTH": width,
        "QUERIES": 32,
        "KEYS": tile,
        "PADDED": 16 if width <= 16 else MAX_WIDTH,
        "num_warps": 2 if tile < MAX_KEYS else 4,
    }


class ShortAttention(torch.autograd.Function):
    """Takes and returns [batch, tokens, heads, head width]."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q, k, v = queries.contiguous(), keys.contiguous(), values.contiguous()
        out = torch.empty_like(q)
        programs = (q.shape[0] * q.shape[2], -(-q.shape[1] // _SPAN))
        _forward[programs](q, k, v, out, _SPAN, **_sizes(q, k))
        ctx.save_for_backward(q, k, v)
        return out

    @staticmethod
    def backward(ctx: Any, of_out: Tensor) -> tuple[Tensor, ...]:
        q, k, v = ctx.saved_tensors
        found = tuple(map(torch.empty_like, (q, k, v)))
        _backward[(q.shape[0] * q.shape[2],)](q, k, v, of_out.contiguous(), *found, **_sizes(q, k))
        return found
