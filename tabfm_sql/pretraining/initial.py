"""tabfm-mini's size, and starting weights that already make a rough prediction.

From a random start, a small network spends most of a short run discovering that it should look up
the labels of similar rows. These weights do so from the first step: the first column stage
estimates the label near each cell's value, the row stages average that evidence, and the
in-context stage holds a vote among the context rows whose evidence is most alike.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from tabfm_sql.models.tabfm.blocks import MLP, Attention, Block
from tabfm_sql.models.tabfm.config import Config
from tabfm_sql.models.tabfm.network import CellEmbedder, ClassCodes, InducedBlock, TabFM

WIDTH = 48
# What a cell's channels hold at the start. The rest are free.
VALUE, LABEL, GUESS = slice(0, 12), slice(12, 22), slice(22, 32)
WAVES = 6  # frequencies in VALUE, each as a sine and a cosine
HEAD = 16  # channels in a column head


def mini_config(classify: bool) -> Config:
    return Config(
        embed_dim=WIDTH,
        max_classes=10,
        col_num_blocks=1,
        col_nhead=WIDTH // HEAD,
        col_num_inds=32,
        row_num_blocks=2,
        row_nhead=WIDTH // HEAD,
        row_num_cls=4,
        icl_num_blocks=6,
        icl_nhead=4,
        ff_factor=2,
        is_classifier=classify,
        num_freq=16,
        decoder_hidden=256,
    )


@torch.no_grad()
def initial_network(classify: bool) -> TabFM:
    network = TabFM(mini_config(classify))
    for module in network.modules():
        if isinstance(module, nn.Linear):
            module.bias.zero_()
        if isinstance(module, Block):
            _vote(module)
    network.cls_tokens.normal_(std=0.3)
    for columns in (network.col_embedder, network.col_embedder_2):
        nn.init.eye_(columns.out_w.weight)
        for induced in columns.tf_col:
            induced.ind_vectors.normal_()
    for rows in (network.row_interactor, network.row_interactor_2):
        rows.tf_row.rope.freqs.copy_(200.0 ** -torch.linspace(0, 1, HEAD // 2))
        for block in rows.tf_row:
            _average_cells(block)
    _embed_cells(network.cell_embedder)
    _estimate_label(next(iter(network.col_embedder.tf_col)), network.cell_embedder)
    _vote_on_labels(network)
    return network


def _vote(block: Block) -> None:
    """Tokens attend to those like them, and pass on what they hold unchanged."""
    attn = block.attn
    nn.init.orthogonal_(attn.v_proj.weight)
    attn.out_proj.weight.copy_(attn.v_proj.weight.T)
    nn.init.orthogonal_(attn.k_proj.weight)
    attn.q_proj.weight.copy_(attn.k_proj.weight)
    block.post_attn_ln.weight.fill_(0.5)
    block.post_ff_ln.weight.fill_(0.25)


def _average_cells(block: Block) -> None:
    nn.init.orthogonal_(block.attn.q_proj.weight)
    block.attn.per_dim_scale.fill_(-0.8)


def _embed_cells(embedder: CellEmbedder) -> None:
    """A cell's own value fills VALUE. Its neighbours start faint, on the other frequencies."""
    heads = (
        (embedder.fourier_frequencies, embedder.in_linear, 0.3, 1.6),
        (embedder.fourier_frequencies_cat, embedder.in_linear_cat, 0.5, 4.0),
    )
    for frequencies, linear, low, high in heads:
        slots, count = frequencies.shape
        frequencies.normal_(std=high)
        frequencies[:, :WAVES] = 0
        frequencies[0, :WAVES] = torch.linspace(low, high, WAVES)
        linear.weight.normal_(std=0.03)
        linear.weight[:, :WAVES] = linear.weight[:, count : count + WAVES] = 0
        for wave in range(WAVES):
            linear.weight[wave, wave] = linear.weight[WAVES + wave, count + wave] = 1.4
        # The neighbours' zero frequencies each add cos(0), and the bias is added once per slot.
        linear.bias[WAVES : 2 * WAVES] = -1.4 * (slots - 1) / slots
    lookup = embedder.y_embedder_lookup
    if isinstance(lookup, MLP):
        _pass_number(lookup, torch.ones(1), torch.eye(WIDTH)[LABEL.start])
        lookup.last.bias[LABEL.start + 1] = 2.0
    else:
        assert isinstance(lookup, nn.Embedding)
        lookup.weight.copy_(2.5 * torch.eye(WIDTH)[LABEL])


def _estimate_label(block: InducedBlock, embedder: CellEmbedder) -> None:
    """Fill GUESS with the mean label near the cell's value, less most of the overall mean."""
    count = len(block.ind_vectors)
    quantiles = torch.special.ndtri((torch.arange(count) + 0.5) / count)
    angles = 1.15 * quantiles[:, None] * embedder.fourier_frequencies[0, :WAVES]
    block.ind_vectors.normal_(std=0.05)
    block.ind_vectors[:, VALUE] = 1.4 * torch.cat([angles.sin(), angles.cos()], dim=1)

    gather, spread = block.mab1.attn, block.mab2.attn
    _wire(gather, read=LABEL, second_head=-0.85)
    _wire(spread, read=GUESS, second_head=0.0)
    gather.k_proj.weight[HEAD : 2 * HEAD] *= (
        0.02  # keys all alike: the second head sees the whole column
    )
    gather.k_proj.bias[HEAD : 2 * HEAD] = 1.0
    block.mab2.post_attn_ln.weight[GUESS] = 0.8


def _wire(attn: Attention, read: slice, second_head: float) -> None:
    """Two heads match on VALUE and fetch ``read``; their weighted sum lands in GUESS."""
    channels = torch.eye(WIDTH)
    for projection in (attn.q_proj, attn.k_proj, attn.v_proj, attn.out_proj):
        projection.weight.normal_(std=0.003)
    for start, share in ((0, 1.0), (HEAD, second_head)):
        attn.q_proj.weight[start : start + 12] += channels[VALUE]
        attn.k_proj.weight[start : start + 12] += channels[VALUE]
        attn.v_proj.weight[start : start + 10] += channels[read]
        attn.out_proj.weight[GUESS] += share * channels[start : start + 10]
    attn.per_dim_scale.fill_(0.8)


def _vote_on_labels(network: TabFM) -> None:
    """Labels ride in channels that queries and keys ignore, and the decoder reads them back."""
    stage, config = network.icl_predictor, network.config
    carries_label = torch.zeros(config.row_num_cls, config.embed_dim, dtype=torch.bool)
    carries_label[:, LABEL] = True
    carries_label = carries_label.flatten()
    codes = torch.zeros(config.max_classes, config.row_dim)
    codes[:, carries_label] = nn.init.orthogonal_(codes[:, carries_label])
    network.row_interactor_2.out_ln.weight[LABEL] = 0.2
    for block in stage.tf_icl:
        block.post_attn_ln.weight.fill_(0.3)
        block.attn.q_proj.weight[:, carries_label] = 0
        block.attn.k_proj.weight[:, carries_label] = 0
    if isinstance(stage.y_encoder, ClassCodes):
        stage.y_encoder.projection.weight.copy_(8 * codes.T)
        stage.decoder.last.weight.mul_(0.1)
        for k, code in enumerate(codes):
            _pass_number(stage.decoder, code, 0.6 * torch.eye(len(codes))[k], unit=2 * k)
    else:
        assert isinstance(stage.y_encoder, MLP)
        _pass_number(stage.y_encoder, torch.ones(1), 5 * codes[0])
        stage.decoder.last.weight.mul_(0.1)
        _pass_number(stage.decoder, codes[0], torch.full((1,), 0.2))


def _pass_number(mlp: MLP, read: Tensor, write: Tensor, unit: int = 0) -> None:
    """Two hidden units carry one number through unchanged, since gelu(z) - gelu(-z) = z."""
    first = mlp.layers[0]
    assert isinstance(first, nn.Linear)
    for offset, sign in enumerate((1, -1)):
        first.weight[unit + offset] = sign * read
        mlp.last.weight[:, unit + offset] = sign * write
