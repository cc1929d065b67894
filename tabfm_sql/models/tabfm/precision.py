"""Which matrix products are narrowed, and how each is laid out for its device.

Only the operands of the products inside blocks are ever narrowed. Inputs, Fourier features, norms,
the residual stream and the decoder stay fp32.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabfm_sql.models.tabfm.ops import small_product

# Below these widths, a CPU gains no speed by bf16, and loses the most accuracy.
NARROW_FROM_WIDTH = 128
NARROW_AUTO_FROM_ROW_DIM = 256
SMALL_WEIGHT = 1 << 16  # numbers


def operand_dtype(precision: str, device: torch.device, row_dim: int) -> torch.dtype:
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":  # as fast as bf16, with an eighth of its rounding error
        return torch.float16
    narrow = row_dim >= NARROW_AUTO_FROM_ROW_DIM and has_fast_bf16(device)
    return torch.bfloat16 if narrow else torch.float32


def is_narrowed(block: str, device: torch.device, embed_dim: int) -> bool:
    """Whether the block with this name in a checkpoint has narrow operands when any block has."""
    return device.type == "cuda" or block.startswith("icl_") or embed_dim >= NARROW_FROM_WIDTH


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu._is_avx512_bf16_supported())


class Product(nn.Module):
    """A linear layer for inference. Its input and output have the operands' type."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, may_copy: bool) -> None:
        super().__init__()
        self._weight, self._bias = weight.to(dtype), bias.to(dtype, copy=True)
        self._for_onednn: Tensor | None = None
        if _suits_onednn(weight, dtype):
            # It is fastest on weights that were put into its own layout once.
            pack = torch.ops.mkldnn._reorder_linear_weight
            self._for_onednn = pack(self._weight) if may_copy else self._weight
        is_small = weight.numel() <= SMALL_WEIGHT
        self._plain_up_to = small_product() // len(weight) if is_small else 0
        if self._for_onednn is not None and not is_small:
            self._weight = self._for_onednn
        elif may_copy and self._weight is weight:
            self._weight = weight.clone()

    def forward(self, x: Tensor) -> Tensor:
        if self._for_onednn is not None and x.numel() > self._plain_up_to:
            out: Tensor = torch.ops.mkldnn._linear_pointwise(
                x, self._for_onednn, self._bias, "none", [], ""
            )
            return out
        return F.linear(x, self._weight, self._bias)


def _suits_onednn(weight: Tensor, dtype: torch.dtype) -> bool:
    return (
        weight.is_cpu
        and torch.backends.mkldnn.is_available()
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )
