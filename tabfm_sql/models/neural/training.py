"""The one training loop: AdamW, a moving average of the weights, and early stopping."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from tabfm_sql.data.arrays import Ints
from tabfm_sql.data.splits import Split
from tabfm_sql.data.target import Target
from tabfm_sql.models.neural.config import Sizes
from tabfm_sql.models.neural.determinism import SeededInitialValues, seed_dropout, single_threaded
from tabfm_sql.models.neural.inference import Weights, run, weights_of
from tabfm_sql.models.neural.networks import NETWORKS, Network
from tabfm_sql.runtime.cancellation import check_cancelled

# A round is about one pass over the rows, within these numbers of steps.
MIN_STEPS, MAX_STEPS = 8, 100
MAX_ROUNDS, PATIENCE = 80, 16
MIN_GAIN = 1e-4  # in log loss, or in the squared error of a standardised label
WEIGHT_DECAY = 0.01
RECENCY = 5  # the moving average spans about the last fifth of the steps so far
SAMPLED_ROWS = 10_000  # from which quantiles are taken


class Trainer:
    """Trains networks of one architecture on rows of one table, which it keeps on the device."""

    def __init__(
        self, name: str, sizes: Sizes, x: NDArray[np.float32], target: Target, device: torch.device
    ) -> None:
        self._architecture, self._sizes, self._device = NETWORKS[name], sizes, device
        self._target = target
        self._x = torch.from_numpy(x).to(device)
        kind = torch.int64 if target.is_classification else torch.float32
        self._y = torch.tensor(target.scaled(), dtype=kind, device=device)
        self._batch = int(np.clip(4 * math.sqrt(len(x)), 32, 512))

    def stop_early(self, split: Split, seed: int) -> tuple[Weights, int]:
        """The weights that did best on the split's test rows, and how many rounds they took."""
        x, y = self._x[split.test], self._y[split.test]
        least, best = math.inf, (Weights(), 0)
        with single_threaded():
            for rounds, network in enumerate(self._rounds(split.train, seed)):
                loss = self._loss(run(network, x), y).item()
                if loss < least - MIN_GAIN:
                    least, best = loss, (weights_of(network), rounds)
                if rounds in (MAX_ROUNDS, best[1] + PATIENCE):
                    break
        return best

    def train_on_all(self, rounds: int, seed: int) -> Weights:
        with single_threaded():
            trained = islice(self._rounds(np.arange(len(self._x)), seed), rounds, None)
            return weights_of(next(trained))

    def _rounds(self, rows: Ints, seed: int) -> Iterator[Network]:
        """The averaged network: before any training, and then after each round."""
        rng = np.random.default_rng(seed)
        sample = np.resize(rng.permutation(rows), min(len(self._x), SAMPLED_ROWS))
        network = self._initial(sample, seed)
        average = copy.deepcopy(network).eval()
        averaged, current = _trained_tensors(average), _trained_tensors(network)
        seed_dropout(network, seed, self._device)
        parameters = [each for each in network.parameters() if each.numel()]
        optimiser = torch.optim.AdamW(
            parameters, network.learning_rate, (0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
        )
        steps = int(np.clip(len(rows) / self._batch, MIN_STEPS, MAX_STEPS))
        batches, done = self._batches(rows, rng), 0
        while True:
            yield average
            for batch in islice(batches, steps):
                check_cancelled()
                optimiser.zero_grad()
                self._loss(network(self._x[batch]), self._y[batch]).backward()
                optimiser.step()
                done += 1
                torch._foreach_lerp_(averaged, current, RECENCY / (done + RECENCY))

    def _initial(self, sample: Ints, seed: int) -> Network:
        with SeededInitialValues(seed):
            network = self._architecture(self._sizes)
        prior = np.log(self._target.mean()) if self._target.is_classification else np.zeros(1)
        network.adapt(self._x[sample].cpu(), torch.tensor(prior, dtype=torch.float32))
        return network.to(self._device, torch.float32)

    def _batches(self, rows: Ints, rng: np.random.Generator) -> Iterator[Tensor]:
        """All of one size, which batch norm needs. A few rows are repeated to fill one."""
        count = max(1, len(rows) // self._batch)
        while True:
            shuffled = np.resize(rng.permutation(rows), (count, self._batch))
            yield from torch.from_numpy(shuffled).to(self._device)

    def _loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self._target.is_classification:
            return F.cross_entropy(outputs, y)
        return F.mse_loss(outputs[:, 0], y)


def _trained_tensors(network: Network) -> list[Tensor]:
    """Its parameters, and the statistics of its batch norms."""
    statistics = [each for name, each in network.named_buffers() if ".running_" in name]
    return [each.detach() for each in [*network.parameters(), *statistics]]
