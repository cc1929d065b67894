"""Rotary positions, RMS normalisation, the residual sum and the cast, in one pass."""
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _tile(rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, PADDED: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, PADDED)[None, :]
    return row, column, (row < rows) & (column < WIDTH)


@triton.jit
def _rotate(x, turn, sign, ROWS: tl.constexpr, PADDED: tl.constexpr):
    real, imaginary = tl.split(tl.reshape(x, (ROWS, PADDED // 2, 2)))
    cos, sin = tl.split(tl.reshape(turn, (ROWS, PADDED // 2, 2)))
    pairs = tl.join(real * cos - imaginary * sin * sign, real * sin * sign + imaginary * cos)
    return tl.reshape(pairs, (ROWS, PADDED))


@triton.jit(do_not_specialize=["rows", "tokens"])
def _forward(
    source,
    gain,
    turns,
    residual,
    out,
    rows,
    tokens,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
):
    row, column, inside = _tile(rows, WIDTH, ROWS, PADDED)
    at = row * WIDTH + column
    x = tl.load(source + at, inside, 0).to(tl.float32)
    if turns is not None:
        turn = tl.load(turns + (row // HEADS).to(tl.int32) % tokens * WIDTH + column, inside, 0)
        x = _rotate(x, turn, 1, ROWS, PADDED)
    x *= tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + 1e-6)
    x *= tl.load(gain + column, column < WIDTH, 0)
    if residual is not None:
        x += tl.load(residual + at, inside, 0)
    tl.store(out + at, x, inside)


@triton.jit(do_not_specialize=["rows", "tokens"])
def _backward(
    source,
    gain,
    turns,
    of_out,
    of_source,
    of_gain,
    rows,
    tokens,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
):
    row, column, inside = _tile(rows, WIDTH, ROWS, PADDED)
    at = row * WIDTH + column
    x = tl.load(source + at, inside, 0).to(tl.float32)
    if turns is not None:
        turn = tl.load(turns + (row // HEADS).to(tl.int32) % tokens * WIDTH + column, inside, 0)
        x = _rotate(x, turn, 1, ROWS, PADDED)
    inverse = tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + 1e-6)
    x *= inverse
    pull = tl.load(of_out + at, inside, 0).to(tl.float32)
    part = of_gain + tl.program_id(0) * WIDTH + column
    tl.store(part, tl.sum(pull * x, 0)[None, :], column < WIDTH)
    pull *= tl.load(gain + column, column < WIDTH, 0)
    pull = (pull - x * (tl.sum(pull * x, 1)[:, None] / WIDTH)) * inverse
    if turns is not None:
        pull = _rotate(pull, turn, -1, ROWS, PADDED)
    tl.store(of_source + at, pull, inside)


def _sizes(x: Tensor, turns: Tensor | None) -> tuple[int, tuple[int, ...]]:
    """The number of programs, and the sizes that both kernels end with."""
    width = x.shape[-1]
    rows, padded = x.numel() // width, 1 << (width - 1).bit_length()
    each = max(2048 // padded, 1)
    tokens, heads = (1, 1) if turns is None else x.shape[1:3]
    return -(-rows // each), (rows, tokens, heads, width, each, padded)


class FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor,
        dtype: torch.dtype,
        turns: Tensor | None,
        residual: Tensor | None,
    ) -> Tensor:
        x = x.contiguous()
        turns = None if turns is None else torch.view_as_real(turns)
        residual = None if residual is None else residual.expand_as(x).contiguous()
        out = torch.empty_like(x, dtype=dtype)
        programs, sizes = _sizes(x, turns)
        _forward[(programs,)](x, gain, turns, residual, out, *sizes)
        ctx.save_for_backward(x, gain, turns)
        return out

    @staticmethod
    def backward(ctx: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, turns = ctx.saved_tensors
        programs, sizes = _sizes(x, turns)
        of_x, of_gain = torch.empty_like(x), gain.new_empty(programs, len(gain))
        _backward[(programs,)](x, gain, turns, of_out.contiguous(), of_x, of_gain, *sizes)
        return of_x, of_gain.sum(0), None, None, of_out if ctx.needs_input_grad[4] else None
