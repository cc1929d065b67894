"""The TabFM network, for inference and for training.

    memory = network.encode(context, labels, is_category)   # once
    outputs = network.score(queries, memory)                # any number of times

Cells are embedded, then pass twice through a column stage and a row stage, which leaves one vector
for each row; an in-context stage turns those into predictions. No token ever attends to a query
row, so all that queries need of a context is the keys and values in `Memory`.

Shapes: M ensemble members (or training tables), N rows, H columns, E = embed_dim, D = row_dim.
Attribute names are the checkpoint's tensor names. A stage may overwrite the cells that it is given.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabfm_sql.models.tabfm.blocks import MLP, Block, KeysValues, Norm
from tabfm_sql.models.tabfm.config import Config
from tabfm_sql.models.tabfm.ops import tiled
from tabfm_sql.runtime.sizes import Shared


@dataclass
class Memory:
    """An encoded context."""

    is_category: Tensor  # [M, H]
    seen: dict[nn.Module, KeysValues] = field(default_factory=dict)
    mask: Tensor | None = None  # [M, N], where contexts are padded to one length; see stacking.py

    def masks(self, repeats: int = 1) -> list[Tensor]:
        """The mask, if there is one, with each member's repeated."""
        return [] if self.mask is None else [self.mask.repeat_interleave(repeats, dim=0)]

    def copy(self) -> Memory:
        seen = {block: KeysValues(*map(torch.clone, pair)) for block, pair in self.seen.items()}
        return Memory(self.is_category, seen, self.mask)

    def to(self, device: torch.device) -> Memory:
        # A non-blocking copy to the host lands in pinned memory, which torch rounds up to a power
        # of two and keeps once it is freed.
        to_gpu = device.type == "cuda"
        moved = {
            block: KeysValues(*(tensor.to(device, non_blocking=to_gpu) for tensor in pair))
            for block, pair in self.seen.items()
        }
        return Memory(self.is_category.to(device), moved)


class TabFM(nn.Module, Shared):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.cell_embedder = CellEmbedder(config)
        self.col_embedder = ColumnStage(config)
        self.cls_tokens = nn.Parameter(torch.zeros(config.row_num_cls, config.embed_dim))
        self.row_interactor = RowStage(config, keep=None)
        self.col_embedder_2 = ColumnStage(config)
        self.row_interactor_2 = RowStage(config, keep=config.row_num_cls)
        self.icl_predictor = ContextStage(config)

    def encode(
        self, x: Tensor, y: Tensor, is_category: Tensor, mask: Tensor | None = None
    ) -> Memory:
        """Read a context: ``x`` is [M, N, H], ``y`` is [M, N] class codes or scaled targets."""
        memory = Memory(is_category, mask=mask)
        self.icl_predictor.encode(self._row_vectors(x, y, memory), y, memory)
        return memory

    def score(self, x: Tensor, memory: Memory) -> Tensor:
        """[M, N, H] query rows to [M, N, max_classes] logits, or [M, N, 1] scaled targets."""
        return self.icl_predictor(self._row_vectors(x, None, memory), memory)

    def _row_vectors(self, x: Tensor, y: Tensor | None, memory: Memory) -> Tensor:
        """[M, N, H] to [M, N, D]. Rows that come with labels are written into ``memory``."""
        members, rows, _ = x.shape
        is_context = y is not None
        cells = self.cell_embedder(x, y, memory.is_category)
        cells = self.col_embedder(cells, memory, is_context)
        summary = self.cls_tokens.expand(members, rows, -1, -1)
        cells = torch.cat([summary, cells.transpose(1, 2)], dim=2)
        cells = self.row_interactor(cells)
        cells = self.col_embedder_2(cells.transpose(1, 2), memory, is_context)
        return self.row_interactor_2(cells.transpose(1, 2)).flatten(2)


class CellEmbedder(nn.Module):
    """Fourier features of each cell and of its neighbours 1 and 3 columns to the right."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        shape = (config.feature_group_size, config.num_freq)
        self.fourier_frequencies = nn.Parameter(torch.zeros(shape))
        self.fourier_frequencies_cat = nn.Parameter(torch.zeros(shape))
        self.in_linear = nn.Linear(2 * config.num_freq, config.embed_dim)
        self.in_linear_cat = nn.Linear(2 * config.num_freq, config.embed_dim)
        self.y_embedder_lookup: nn.Module = (
            nn.Embedding(config.max_classes, config.embed_dim)
            if config.is_classifier
            else MLP(1, 6, config.embed_dim)
        )

    def forward(self, x: Tensor, y: Tensor | None, is_category: Tensor) -> Tensor:
        """[M, N, H] to [M, H, N, E]."""
        members, _, columns = x.shape
        offsets = 2 ** torch.arange(len(self.fourier_frequencies), device=x.device) - 1
        group = (torch.arange(columns, device=x.device)[:, None] + offsets) % columns  # [H, G]
        # Choosing each column's head before the product computes one head, not both.
        category = is_category[:, group].flatten(0, 1)[..., None]  # [M*H, G, 1]
        frequencies = torch.where(category, self.fourier_frequencies_cat, self.fourier_frequencies)
        bias = torch.where(category, self.in_linear_cat.bias, self.in_linear.bias).sum(1, True)
        weight = torch.where(
            category[..., None], self.in_linear_cat.weight.T, self.in_linear.weight.T
        )
        of_sin, of_cos = (half.flatten(1, 2) for half in weight.chunk(2, dim=2))
        values = x[:, :, group].transpose(1, 2).flatten(0, 1)  # [M*H, N, G]
        cells = tiled(self._embed, values, frequencies, of_sin, of_cos, bias)
        cells = cells.unflatten(0, (members, columns))
        if y is None:
            return cells
        return cells + self.y_embedder_lookup(y[..., None] if y.is_floating_point() else y)[:, None]

    @staticmethod
    def _embed(x: Tensor, freqs: Tensor, of_sin: Tensor, of_cos: Tensor, bias: Tensor) -> Tensor:
        angles = (x[..., None] * freqs[:, None]).flatten(2)
        return torch.baddbmm(torch.baddbmm(bias, angles.sin(), of_sin), angles.cos(), of_cos)


class Stack[B: nn.Module](nn.Module):
    """Blocks, under the names that a checkpoint has for them."""

    rope: Rotary  # in the row stages only

    def __init__(self, blocks: list[B]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def __iter__(self) -> Iterator[B]:
        return cast("Iterator[B]", iter(self.blocks))


class InducedBlock(nn.Module):
    """Learnt vectors summarise a column's context cells; every cell then reads that summary."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.ind_vectors = nn.Parameter(torch.zeros(config.col_num_inds, config.embed_dim))
        self.mab1 = Block(config.embed_dim, config.col_nhead, config.ff_factor)
        self.mab2 = Block(config.embed_dim, config.col_nhead, config.ff_factor)

    def forward(self, columns: Tensor, memory: Memory, is_context: bool) -> Tensor:
        if is_context:
            masks = memory.masks(len(columns) // len(memory.is_category))
            summary = tiled(self._summarise, columns, *masks, whole_sequences=True)
            memory.seen[self] = self.mab2.remember(summary)
        return tiled(self.mab2, columns, *memory.seen[self], overwrite=True)

    def _summarise(self, columns: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.mab1(self.ind_vectors[None], *self.mab1.remember(columns), mask)


class ColumnStage(nn.Module):
    """Places each cell within its column. Takes and returns [M, H, N, E]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tf_col = Stack([InducedBlock(config) for _ in range(config.col_num_blocks)])
        self.out_w = nn.Linear(config.embed_dim, config.embed_dim)
        self.ln_w = Norm(config.embed_dim)

    def forward(self, cells: Tensor, memory: Memory, is_context: bool) -> Tensor:
        columns = cells.flatten(0, 1)
        for block in self.tf_col:
            columns = block(columns, memory, is_context)
        columns = tiled(lambda tile: self.ln_w(self.out_w(tile)), columns, overwrite=True)
        return columns.unflatten(0, cells.shape[:2])


class Rotary(nn.Module):
    freqs: Tensor

    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.register_buffer("freqs", torch.zeros(head_width // 2))

    def forward(self, tokens: int) -> Tensor:
        """A unit complex number for each position and pair of channels."""
        angles = torch.arange(tokens, device=self.freqs.device)[:, None] * self.freqs
        return torch.complex(angles.cos(), angles.sin())


class RowStage(nn.Module):
    """Lets the cells of each row see each other. [M, N, H, E] to [M, N, H or keep, E]."""

    def __init__(self, config: Config, keep: int | None) -> None:
        super().__init__()
        sizes = (config.embed_dim, config.row_nhead, config.ff_factor)
        self.tf_row = Stack([Block(*sizes) for _ in range(config.row_num_blocks)])
        self.tf_row.rope = Rotary(config.embed_dim // config.row_nhead)
        self.out_ln = Norm(config.embed_dim)
        self.keep = keep

    def forward(self, cells: Tensor) -> Tensor:
        turns = self.tf_row.rope(cells.shape[2])

        def mix(rows: Tensor) -> Tensor:
            *early, last = self.tf_row
            for block in early:
                rows = block.mix(rows, turns, None)
            return self.out_ln(last.mix(rows, turns, self.keep))

        rows = tiled(mix, cells.flatten(0, 1), whole_sequences=True, overwrite=self.keep is None)
        return rows.unflatten(0, cells.shape[:2])


class ClassCodes(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(classes, width)

    def forward(self, y: Tensor) -> Tensor:
        return F.embedding(y, self.projection.weight.T) + self.projection.bias


class ContextStage(nn.Module):
    """Lets each row's vector attend to the labelled rows, and decodes the result."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.row_dim
        hidden = config.decoder_hidden or 2 * width
        sizes = (width, config.icl_nhead, config.ff_factor)
        self.tf_icl = Stack([Block(*sizes) for _ in range(config.icl_num_blocks)])
        self.y_encoder: nn.Module = (
            ClassCodes(config.max_classes, width) if config.is_classifier else MLP(1, hidden, width)
        )
        self.ln = Norm(width)
        self.decoder = MLP(width, hidden, config.max_classes if config.is_classifier else 1)

    def encode(self, rows: Tensor, y: Tensor, memory: Memory) -> None:
        rows = rows + self.y_encoder(y[..., None] if y.is_floating_point() else y)
        *early, last = self.tf_icl
        for block in early:
            memory.seen[block] = block.remember(rows)
            rows = tiled(block, rows, *memory.seen[block], *memory.masks(), overwrite=True)
        # Nothing reads what the last block would make of the context.
        memory.seen[last] = last.remember(rows)

    def forward(self, rows: Tensor, memory: Memory) -> Tensor:
        for block in self.tf_icl:
            rows = tiled(block, rows, *memory.seen[block], *memory.masks(), overwrite=True)
        return self.decoder(self.ln(rows))
