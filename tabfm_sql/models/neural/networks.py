"""The four architectures. Each maps preprocessed rows to logits, or to a standardised label."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
import torch_frame
from rtdl_revisiting_models import MLP, FTTransformerBackbone, MultiheadAttention
from torch import Tensor, nn
from torch_frame.data.stats import StatType

from tabfm_sql.models.neural.config import Sizes
from tabfm_sql.models.neural.embedding import Embedding

# In a wider table columns share tokens, which bounds the cost of attention or of a first layer.
MAX_ATTENDED_TOKENS, MAX_FLAT_TOKENS = 24, 256
DROPOUT = 0.1


class Network(nn.Module):
    """An embedding of the columns, a body that subclasses define, and a linear head."""

    learning_rate: float

    def __init__(self, sizes: Sizes, embedding: Embedding, width: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.head = nn.Linear(width, sizes.outputs)

    def adapt(self, sample: Tensor, prior: Tensor) -> None:
        """Sees a sample of the training rows, and is set to predict ``prior`` until it learns."""
        self.embedding.adapt(sample)
        nn.init.zeros_(self.head.weight)
        self.head.bias = nn.Parameter(prior)

    def tensors(self) -> dict[str, Tensor]:
        """As `state_dict`, but a layer that is used in several places is listed once."""
        named = [*self.named_parameters(), *self.named_buffers()]
        return {name: each.detach() for name, each in named}

    def body(self, tokens: Tensor) -> Tensor:
        """[rows, tokens, dim] to [rows, width]."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.embedding(x)))


class MultilayerPerceptron(Network):
    learning_rate = 2e-3

    def __init__(self, sizes: Sizes) -> None:
        dim, width = 8, 128
        super().__init__(sizes, Embedding(sizes, dim, MAX_FLAT_TOKENS), width)
        inputs = self.embedding.tokens * dim
        self.mlp = MLP(d_in=inputs, d_out=None, n_blocks=2, d_block=width, dropout=DROPOUT)

    def body(self, tokens: Tensor) -> Tensor:
        return self.mlp(tokens.flatten(1))


class TabNet(Network):
    """Arik and Pfister, arXiv 1908.07442. Outside training, its batch norms use stored means."""

    learning_rate = 1e-2

    def __init__(self, sizes: Sizes) -> None:
        dim, width = 4, 32
        super().__init__(sizes, Embedding(sizes, dim, MAX_FLAT_TOKENS), width)
        names = [str(at) for at in range(self.embedding.tokens * dim)]
        self._names = {torch_frame.numerical: names}
        self.tabnet = torch_frame.nn.TabNet(
            out_channels=width,
            num_layers=3,
            split_feat_channels=width,
            split_attn_channels=width,
            gamma=1.2,
            col_stats={name: {StatType.MEAN: 0.0, StatType.STD: 1.0} for name in names},
            col_names_dict=self._names,
            stype_encoder_dict={torch_frame.numerical: torch_frame.nn.StackEncoder()},
        )

    def body(self, tokens: Tensor) -> Tensor:
        columns = {torch_frame.numerical: tokens.flatten(1)}
        return self.tabnet(torch_frame.TensorFrame(columns, self._names))


class Transformer(Network):
    """Puts a learnt [CLS] token before the columns' tokens. The head reads what becomes of it."""

    learning_rate = 3e-3
    dim, heads = 32, 2

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, Embedding(sizes, self.dim, MAX_ATTENDED_TOKENS), self.dim)
        self.cls = nn.Parameter(torch.zeros(self.dim))
        self.norm = nn.LayerNorm(self.dim)

    def with_cls(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.cls.expand(len(tokens), 1, -1), tokens], 1)


class FTTransformer(Transformer):
    """Gorishniy et al., arXiv 2106.11959."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.backbone = FTTransformerBackbone(
            d_out=None,
            n_blocks=2,
            d_block=self.dim,
            attention_n_heads=self.heads,
            attention_dropout=0.0,
            ffn_d_hidden_multiplier=1.0,
            ffn_dropout=DROPOUT,
            residual_dropout=0,
        )

    def body(self, tokens: Tensor) -> Tensor:
        return F.relu(self.norm(self.backbone(self.with_cls(tokens))))


class SAINT(Transformer):
    """Somepalli et al., arXiv 2106.01342: attention across columns, and then across rows.

    In training a row attends to the others in its batch. Afterwards it attends to ``references``,
    which are training rows, and never to other query rows.
    """

    references: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        dim, row = self.dim, (1 + self.embedding.tokens) * self.dim
        self.across_columns = MultiheadAttention(d_embedding=dim, n_heads=self.heads, dropout=0)
        self.to_row = nn.Sequential(nn.Flatten(), nn.LayerNorm(row), nn.Linear(row, 2 * dim))
        self.across_rows = MultiheadAttention(d_embedding=2 * dim, n_heads=self.heads, dropout=0)
        self.from_row = nn.Linear(2 * dim, dim)
        self.after_columns, self.after_rows = self._feed_forward(), self._feed_forward()
        columns = sizes.numbers + sizes.categories
        self.register_buffer("references", torch.zeros(sizes.references, columns))

    def _feed_forward(self) -> nn.Module:
        block = MLP(
            d_in=self.dim, d_out=self.dim, n_blocks=1, d_block=2 * self.dim, dropout=DROPOUT
        )
        return nn.Sequential(nn.LayerNorm(self.dim), block)

    def adapt(self, sample: Tensor, prior: Tensor) -> None:
        super().adapt(sample, prior)
        self.references = sample[: len(self.references)].clone()

    def _attend_across_columns(self, tokens: Tensor) -> Tensor:
        x = self.with_cls(tokens)
        x = x + self.across_columns(x, x)
        return x + self.after_columns(x)

    def body(self, tokens: Tensor) -> Tensor:
        x = self._attend_across_columns(tokens)
        rows = others = self.to_row(x)
        if not self.training:
            others = self.to_row(self._attend_across_columns(self.embedding(self.references)))
        attended = self.across_rows(rows[None], others[None])[0]
        # Only the [CLS] token reaches the head, so the other tokens' updates are not computed.
        cls = x[:, 0] + self.from_row(attended + rows)
        return F.relu(self.norm(cls + self.after_rows(cls)))


NETWORKS: dict[str, Callable[[Sizes], Network]] = {
    "mlp": MultilayerPerceptron,
    "tabnet": TabNet,
    "saint": SAINT,
    "ft-transformer": FTTransformer,
}
