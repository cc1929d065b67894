"""The transformer block that every stage of TabFM is made of.

Attribute names are the checkpoint's tensor names. The residual stream and the norms are always
fp32; `precision.py` may narrow the operands of the matrix products.
"""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabfm_sql.models.tabfm import kernels


class KeysValues(NamedTuple):
    """What a block attends to. Both are [batch, heads, tokens, head width]."""

    keys: Tensor
    values: Tensor


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return kernels.rms_norm(x, self.weight)


class MLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)])

    @property
    def last(self) -> nn.Linear:
        return cast("nn.Linear", self.layers[1])

    def forward(self, x: Tensor) -> Tensor:
        return self.last(F.gelu(self.layers[0](x), approximate="tanh"))


class Attention(nn.Module):
    """Takes and returns [batch, tokens, width]. ``turns`` are rotary positions, if any."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)
        self.query_ln = Norm(width // heads)
        self.key_ln = Norm(width // heads)
        self.per_dim_scale = nn.Parameter(torch.zeros(width // heads))

    def keys_values(self, x: Tensor, turns: Tensor | None = None) -> KeysValues:
        values = self.v_proj(x).unflatten(-1, (self.heads, -1))
        keys = self.key_ln(self._split(self.k_proj(x), turns)).to(values.dtype)
        return KeysValues(keys.transpose(1, 2).contiguous(), values.transpose(1, 2).contiguous())

    def forward(self, x: Tensor, seen: KeysValues, turns: Tensor | None = None) -> Tensor:
        """A batch of one in ``x`` asks the same questions of every item in ``seen``."""
        scale = F.softplus(self.per_dim_scale) / (math.log(2) * len(self.per_dim_scale) ** 0.5)
        queries = kernels.rms_norm(self._split(self.q_proj(x), turns), self.query_ln.weight * scale)
        queries = queries.to(seen.keys.dtype).transpose(1, 2).expand(len(seen.keys), -1, -1, -1)
        return self.out_proj(kernels.attention(queries, *seen).transpose(1, 2).flatten(2))

    def _split(self, x: Tensor, turns: Tensor | None) -> Tensor:
        x = x.unflatten(-1, (self.heads, -1))
        if turns is None:
            return x
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns[: x.shape[1], None]).flatten(-2)


class Block(nn.Module):
    """Attention, then a gated feed-forward layer, each normalised before and after."""

    def __init__(self, width: int, heads: int, ff_factor: int) -> None:
        super().__init__()
        self.attn = Attention(width, heads)
        self.pre_attn_ln = Norm(width)
        self.post_attn_ln = Norm(width)
        self.pre_ff_ln = Norm(width)
        self.post_ff_ln = Norm(width)
        self.linear1 = nn.Linear(width, width * ff_factor)
        self.linear1_gate = nn.Linear(width, width * ff_factor)
        self.linear2 = nn.Linear(width * ff_factor, width)

    def remember(self, source: Tensor) -> KeysValues:
        """The keys and values by which other tokens attend to ``source``."""
        return self.attn.keys_values(self.pre_attn_ln(source))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self._update(x, self.attn(self.pre_attn_ln(x), KeysValues(keys, values)))

    def mix(self, x: Tensor, turns: Tensor, first: int | None) -> Tensor:
        """Self-attention. With ``first``, only that many tokens are computed and returned."""
        normed = self.pre_attn_ln(x)
        seen = self.attn.keys_values(normed, turns)
        return self._update(x[:, :first], self.attn(normed[:, :first], seen, turns))

    def _update(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self.post_attn_ln(attended).add_(x)
        normed = self.pre_ff_ln(x)
        hidden = kernels.swiglu(self.linear1_gate(normed), self.linear1(normed))
        return self.post_ff_ln(self.linear2(hidden)).add_(x)
