"""Moves a network's weights to and from NumPy, and runs a trained network."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabfm_sql.models.neural.config import Sizes
from tabfm_sql.models.neural.determinism import SeededInitialValues
from tabfm_sql.models.neural.networks import NETWORKS, Network
from tabfm_sql.runtime.cancellation import check_cancelled

Weights = dict[str, np.ndarray]

MIN_ROWS, MAX_ROWS, CELLS = 128, 1024, 100_000  # of one pass


def weights_of(network: Network) -> Weights:
    return {name: each.cpu().numpy().copy() for name, each in network.tensors().items()}


def rebuild(name: str, sizes: Sizes, weights: Weights, device: torch.device) -> Network:
    with SeededInitialValues(0):
        network = NETWORKS[name](sizes)
    for key, tensor in network.tensors().items():
        tensor.copy_(torch.tensor(weights[key]))
    return network.to(device, torch.float32).eval()


@torch.no_grad()
def run(network: Network, x: Tensor) -> Tensor:
    """The outputs of a network in evaluation mode, for which rows do not affect each other."""
    outputs = []
    for rows in x.split(min(max(CELLS // x.shape[1], MIN_ROWS), MAX_ROWS)):
        check_cancelled()
        outputs.append(network(rows.to(network.head.weight.device)))
    return torch.cat(outputs)
