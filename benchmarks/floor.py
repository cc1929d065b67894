"""The least time that this machine could take: the necessary products, at its best rate."""

from __future__ import annotations

import torch

from benchmarks.harness import timed
from tabfm_sql.models.tabfm.config import Config
from tabfm_sql.models.tabfm.loading import Placement
from tabfm_sql.models.tabfm.precision import Product


def multiplications(config: Config, rows: int, queries: int, columns: int) -> int:
    """In one member's blocks, leaving out whatever no prediction depends on."""

    def block(width: int, updated: int, remembered: int, keys: int) -> int:
        linear = updated * (2 + 3 * config.ff_factor) + remembered * 2
        return (linear * width + 2 * updated * keys) * width

    cell, inducing, both = config.embed_dim, config.col_num_inds, rows + queries
    tokens = columns + config.row_num_cls
    column = block(cell, inducing, rows, rows) + block(cell, both, inducing, inducing)
    row = (2 * config.row_num_blocks - 1) * block(cell, tokens, tokens, tokens)
    row += block(cell, config.row_num_cls, tokens, tokens)
    context = (config.icl_num_blocks - 1) * block(config.row_dim, both, rows, rows)
    context += block(config.row_dim, queries, rows, rows)
    return config.col_num_blocks * (columns + tokens) * column + both * row + context


def floor_seconds(
    placement: Placement, rows: int, queries: int, columns: int, members: int
) -> float:
    weight = torch.randn(4096, 1024, device=placement.device)
    product = Product(weight, weight[:, 0], placement.dtype, may_copy=True)
    x = weight[:1024].to(placement.dtype)
    best = min(timed(lambda: product(x)[0, 0].item())[1] for _ in range(20))
    needed = members * multiplications(placement.checkpoint.config, rows, queries, columns)
    return best * needed / (len(x) * weight.numel())
