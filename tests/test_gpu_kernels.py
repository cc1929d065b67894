"""Each Triton kernel and its gradient against PyTorch's: on a GPU, or in Triton's interpreter."""

import os

import pytest
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")

from tabfm_sql.models.tabfm import gpu  # noqa: E402


def assert_same(ours, theirs, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    found, expected = ours(*inputs), theirs(*inputs)
    pull = torch.randn_like(expected)
    sides = [(out, *torch.autograd.grad(out, inputs, pull)) for out in (found, expected)]
    torch.testing.assert_close(*sides, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [6, 16, 192])
def test_norm_with_a_residual(width):
    assert_same(
        lambda x, gain, residual: gpu.FusedNorm.apply(x, gain, torch.float32, None, residual),
        lambda x, gain, residual: F.rms_norm(x, [width], gain, 1e-6) + residual,
        *[(3, 50, width), (width,), (1, 50, width)],
    )


@pytest.mark.parametrize("width", [6, 16])
def test_norm_with_rotary_positions(width):
    angles = torch.arange(9.0 * width // 2, device=DEVICE).view(9, -1)
    turns = torch.polar(torch.ones_like(angles), angles)

    def plain(x, gain):
        turned = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns[:7, None]
        return F.rms_norm(torch.view_as_real(turned).flatten(-2), [width], gain, 1e-6)

    assert_same(
        lambda x, gain: gpu.FusedNorm.apply(x, gain, torch.float32, turns, None),
        plain,
        *[(20, 7, 3, width), (width,)],
    )


def test_swiglu():
    assert_same(gpu.SwiGLU.apply, lambda gate, x: F.silu(gate) * x, (5, 500), (5, 500))


@pytest.mark.parametrize(("queries", "keys", "width"), [(4, 5, 16), (290, 32, 8), (33, 104, 24)])
def test_attention(queries, keys, width):
    def plain(q, k, v):
        shares = torch.einsum("bqhd,bkhd->bhqk", q, k).softmax(-1)
        return torch.einsum("bhqk,bkhd->bqhd", shares, v)

    shapes = [(2, tokens, 2, width) for tokens in (queries, keys, keys)]
    assert_same(gpu.ShortAttention.apply, plain, *shapes)
