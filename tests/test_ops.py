"""The CPU's kernels against the formulas in float64. test_gpu_kernels.py has the GPU's."""

import pytest
import torch

from tabfm_sql.models.tabfm import ops


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("keys", [1, 24, 300])
@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (60, 0), (1, 300), (1, -300), (1, -95)])
def test_attention_is_a_softmax_however_large_or_small_the_scores(seed, keys, spread, offset):
    torch.manual_seed(seed)
    q, k, v = (torch.randn(2, 3, tokens, 8) for tokens in (5, keys, keys))
    q *= spread
    q[..., 0], k[..., 0] = 0, 1
    q[seed % 2, 1, 2, 0] = offset  # moves every score of one query
    expected = (q.double() @ k.double().mT).softmax(-1) @ v.double()
    with torch.inference_mode():
        found = ops.attention(q * ops.score_unit(q.device), k, v)
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=3e-4)


@pytest.mark.parametrize("spread", [1, 60])
def test_attention_has_the_gradient_of_a_softmax(spread):
    torch.manual_seed(0)
    q, k, v = parts = [torch.randn(2, 3, 6, 8, dtype=torch.float64).requires_grad_() for _ in "qkv"]
    found = ops.attention(q * spread * ops.score_unit(q.device), k, v)
    expected = (q * spread @ k.mT).softmax(-1) @ v
    gradients = [torch.autograd.grad(out.square().sum(), parts) for out in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_norm_leaves_what_it_is_given_alone(dtype):
    torch.manual_seed(0)
    x, residual, gain = torch.randn(1, 7, 16).to(dtype), torch.randn(1, 7, 16), torch.randn(16)
    before = x.clone(), residual.clone()
    with torch.inference_mode():
        found = ops.rms_norm(x, gain, residual=residual)
    expected = torch.rms_norm(x.double(), [16], gain.double(), 1e-6) + residual
    torch.testing.assert_close(found, expected.float())
    torch.testing.assert_close((x, residual), before, rtol=0, atol=0)
