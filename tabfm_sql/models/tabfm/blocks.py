"""The transformer block that every stage of TabFM is made of.

Attribute names are the checkpoint's tensor names. The residual stream and the norms are always
fp32; `precision.py` may narrow the operands of the matrix products.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabfm_sql.models.tabfm import ops
from tabfm_sql.runtime.sizes import Shared


class KeysValues(NamedTuple):
    """What a block attends to. Both are [batch, heads, tokens, head width]."""

    keys: Tensor
    values: Tensor


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, **how: Any) -> Tensor:
        return ops.rms_norm(x, self.weight, **how)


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
        self.fixed_query_gain: Tensor | None = None  # once the weights will not change
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)
        self.query_ln = Norm(width // heads)
        self.key_ln = Norm(width // heads)
        self.per_dim_scale = nn.Parameter(torch.zeros(width // heads))

    def keys_values(self, x: Tensor, turns: Tensor | None = None) -> KeysValues:
        keys = self.key_ln(self._split(self.k_proj(x)), dtype=x.dtype, turns=turns)
        return KeysValues(ops.by_head(keys), ops.by_head(self._split(self.v_proj(x))))

    def forward(
        self, x: Tensor, seen: KeysValues, turns: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """A batch of one in ``x`` asks the same questions of every item in ``seen``."""
        gain = self.query_gain() if self.fixed_query_gain is None else self.fixed_query_gain
        queries = ops.rms_norm(self._split(self.q_proj(x)), gain, x.dtype, turns)
        queries = queries.transpose(1, 2).expand(len(seen.keys), -1, -1, -1)
        return self.out_proj(ops.attention(queries, *seen, mask).transpose(1, 2).flatten(2))

    def query_gain(self) -> Tensor:
        scale = F.softplus(self.per_dim_scale) / (math.log(2) * len(self.per_dim_scale) ** 0.5)
        return self.query_ln.weight * scale * ops.score_unit(scale.device)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))


class Block(nn.Module, Shared):
    """Attention, then a gated feed-forward layer, each normalised before and after."""

    def __init__(self, width: int, heads: int, ff_factor: int) -> None:
        super().__init__()
        self.operands = torch.float32  # the type of the linear layers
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
        return self.attn.keys_values(self.pre_attn_ln(source, dtype=self.operands))

    def forward(
        self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        normed = self.pre_attn_ln(x, dtype=self.operands)
        return self._update(x, self.attn(normed, KeysValues(keys, values), mask=mask))

    def mix(self, x: Tensor, turns: Tensor, first: int | None) -> Tensor:
        """Self-attention. With ``first``, only that many tokens are computed and returned."""
        normed = self.pre_attn_ln(x, dtype=self.operands)
        seen = self.attn.keys_values(normed, turns)
        return self._update(x[:, :first], self.attn(normed[:, :first], seen, turns))

    def _update(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self.post_attn_ln(attended, residual=x)
        normed = self.pre_ff_ln(x, dtype=self.operands)
        hidden = ops.swiglu(self.linear1_gate(normed), self.linear1(normed))
        return self.post_ff_ln(self.linear2(hidden), residual=x)
