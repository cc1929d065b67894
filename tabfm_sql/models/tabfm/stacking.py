"""Several small contexts of one width in one pass of the network, as if they were its members.

Each is padded to the longest, and a mask hides the padding, so its results are what they would be
alone, but for rounding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from tabfm_sql.models.tabfm.backend import MemberInputs
from tabfm_sql.models.tabfm.blocks import Block, KeysValues
from tabfm_sql.models.tabfm.network import Memory, TabFM


def similar_lengths(
    shapes: Sequence[tuple[int, ...]], slack: float, most_rows: int
) -> Iterator[list[int]]:
    """Groups of places in ``shapes``, which are (members, rows, ...).

    A group's longest has at most ``slack`` times its shortest's rows, and once it is padded, its
    members have ``most_rows`` in all.
    """
    group: list[int] = []
    members = 0
    for at in sorted(range(len(shapes)), key=lambda at: shapes[at][1]):
        more, rows = shapes[at][:2]
        if group and (
            rows > slack * shapes[group[0]][1] + 2 or (members + more) * rows > most_rows
        ):
            yield group
            group, members = [], 0
        group.append(at)
        members += more
    yield group


def encode_stacked(network: TabFM, contexts: Sequence[MemberInputs]) -> list[Memory]:
    """The memories are views of one whole, which they keep alive until they are copied."""
    device = network.cls_tokens.device
    xs, ys, categories = zip(*contexts, strict=True)
    shapes = [x.shape[:2] for x in xs]
    parts = (_stack(xs), _stack(ys), np.concatenate(categories))
    x, y, is_category = (torch.from_numpy(part).to(device) for part in parts)
    whole = network.encode(x, y, is_category, _mask(shapes, device))

    def own(first: int, members: int, rows: int) -> Memory:
        held = Memory(is_category[first : first + members].clone())
        for block, pair in whole.seen.items():
            each = len(pair.keys) // len(x)  # a column stage has an item for each column
            items = slice(first * each, (first + members) * each)
            tokens = slice(rows if isinstance(block, Block) else None)
            held.seen[block] = KeysValues(*(z[items, :, tokens] for z in pair))
        return held

    firsts = accumulate((members for members, _ in shapes), initial=0)
    return [own(first, *shape) for first, shape in zip(firsts, shapes, strict=False)]


def score_stacked(
    network: TabFM, memories: Sequence[Memory], queries: Sequence[np.ndarray]
) -> list[np.ndarray]:
    device = network.cls_tokens.device
    last = network.icl_predictor.tf_icl.blocks[-1]
    shapes = [(len(held.is_category), held.seen[last].keys.shape[2]) for held in memories]
    whole = Memory(torch.cat([held.is_category for held in memories]), mask=_mask(shapes, device))
    for block in memories[0].seen:
        pairs = (held.seen[block] for held in memories)
        whole.seen[block] = KeysValues(*map(_stack_tokens, zip(*pairs, strict=True)))
    out = network.score(torch.from_numpy(_stack(queries)).to(device), whole).cpu().numpy()
    parts = np.split(out, list(accumulate(map(len, queries)))[:-1])
    return [part[:, : x.shape[1]] for part, x in zip(parts, queries, strict=True)]


def _stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """[members, rows, ...] arrays, of which the shorter repeat their rows."""
    rows = np.arange(max(array.shape[1] for array in arrays))
    return np.concatenate([array.take(rows, axis=1, mode="wrap") for array in arrays])


def _stack_tokens(tensors: Sequence[Tensor]) -> Tensor:
    _, heads, _, width = tensors[0].shape
    sizes, longest = [len(z) for z in tensors], max(z.shape[2] for z in tensors)
    if all(z.shape[2] == longest for z in tensors):
        return torch.cat(list(tensors))
    whole = tensors[0].new_zeros(sum(sizes), heads, longest, width)
    for place, tensor in zip(whole.split(sizes), tensors, strict=True):
        place[:, :, : tensor.shape[2]] = tensor
    return whole


def _mask(shapes: Sequence[tuple[int, ...]], device: torch.device) -> Tensor:
    members, rows = np.array(shapes).T
    is_real = np.arange(rows.max()) < rows.repeat(members)[:, None]
    return torch.from_numpy(np.where(is_real, 0, -np.inf).astype(np.float32)).to(device)
