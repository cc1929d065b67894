"""Turns each column of preprocessed rows into a vector, or token."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabfm_sql.models.neural.config import Sizes


class ColumnLinear(nn.Module):
    """[rows, columns, features] to [rows, tokens, dim], with weights of its own for each column.

    A token is the sum of ``group`` columns. Unlike a look-up in `nn.Embedding`, this product has a
    gradient that is the same in every run on a GPU.
    """

    def __init__(self, columns: int, features: int, group: int, dim: int, random: int) -> None:
        """The weights of the first ``random`` features start at random, and the others at zero."""
        super().__init__()
        self.tokens = -(-columns // group)
        self._padding = self.tokens * group - columns
        bound = (dim * group) ** -0.5
        self.weight = nn.Parameter(torch.zeros(self.tokens, group, features, dim))
        self.bias = nn.Parameter(torch.empty(self.tokens, dim))
        nn.init.uniform_(self.weight[:, :, :random], -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (0, 0, 0, self._padding)).unflatten(1, self.weight.shape[:2])
        return torch.einsum("rtgf,tgfd->rtd", x, self.weight) + self.bias


class Embedding(nn.Module):
    """A number is read as itself, a flag for a gap, and its piecewise-linear encoding.

    That encoding has a ramp between each two quantiles (Gorishniy et al., arXiv 2203.05556). The
    ramps' weights start at zero, so a column bends only as far as the rows show that it should.
    """

    edges: Tensor

    def __init__(self, sizes: Sizes, dim: int, max_tokens: int) -> None:
        super().__init__()
        columns = sizes.numbers + sizes.categories
        group = -(-columns // max_tokens)
        self._sizes = sizes
        self.numbers = ColumnLinear(sizes.numbers, 2 + sizes.bins, group, dim, random=1)
        self.categories = ColumnLinear(sizes.categories, sizes.levels, group, dim, sizes.levels)
        self.tokens = self.numbers.tokens + self.categories.tokens
        self.register_buffer("edges", torch.zeros(sizes.numbers, sizes.bins + 1))

    def adapt(self, sample: Tensor) -> None:
        """Places the ramps by a sample of the training rows."""
        if self._sizes.numbers:
            shares = torch.linspace(0, 1, self._sizes.bins + 1)
            numbers = sample[:, : self._sizes.numbers]
            self.edges = numbers.nanquantile(shares, 0, interpolation="nearest").T.nan_to_num()

    def forward(self, x: Tensor) -> Tensor:
        numbers, codes = x[..., None].split([self._sizes.numbers, self._sizes.categories], 1)
        z, start, width = numbers.nan_to_num(), self.edges[:, :-1], self.edges.diff()
        # Centred on the median, which is zero. Where two quantiles are equal there is no ramp.
        ramps = (z - start).clamp_(min=0).minimum(width) - (-start).clamp(min=0).minimum(width)
        ramps /= width.clamp(min=1e-6)
        one_hot = codes == torch.arange(self._sizes.levels, device=x.device)
        of_numbers = self.numbers(torch.cat([z, numbers.isnan(), ramps], 2))
        return torch.cat([of_numbers, self.categories(one_hot.to(x.dtype))], 1)
