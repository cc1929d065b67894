"""Both tasks' networks, which share a trunk, and one step of their training."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tabfm_sql.data.target import CLASSIFICATION, TASKS
from tabfm_sql.models.tabfm.blocks import Block
from tabfm_sql.models.tabfm.cuda_graph import CudaGraph
from tabfm_sql.models.tabfm.network import TabFM
from tabfm_sql.models.tabfm.sources import WEIGHTS
from tabfm_sql.pretraining.batches import LANES, Batch
from tabfm_sql.pretraining.initial import initial_network
from tabfm_sql.pretraining.muon import Muon

OWN_TO_A_TASK = ("y_embedder_lookup", "y_encoder", "decoder")


class Learner:
    """On a GPU, a copy in bf16 does the work, and each lane runs on a stream of its own."""

    def __init__(self, device: torch.device, start: str | None = None) -> None:
        self._device = device
        self.networks = _with_one_trunk(device, start)
        self._workers = copy.deepcopy(self.networks)
        for block in self._workers.modules():
            if isinstance(block, Block) and device.type == "cuda":
                block.operands = torch.bfloat16
                for layer in block.modules():
                    if isinstance(layer, nn.Linear):
                        layer.to(block.operands)
        self._weights = dict(self.networks.named_parameters())
        self._copies = list(self._workers.parameters())
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, weight in self._weights.items():
            weight.grad = torch.zeros_like(weight)
            in_block = ".blocks." in name and name.endswith(".weight") and weight.ndim == 2
            (matrices if in_block else others).append(weight)
        self._rate = torch.zeros((), device=device)
        self._muon = Muon(matrices, self._rate, momentum=0.92, decay=0.05)
        self._adam = torch.optim.Adam(
            others, self._rate, (0.9, 0.98), fused=True, capturable=device.type == "cuda"
        )
        self._gradients = [[torch.zeros_like(each) for each in self._copies] for _ in LANES]
        lanes = LANES if device.type == "cuda" else ()
        self._streams = [torch.cuda.Stream() for _ in lanes]
        self._pools = [torch.cuda.graph_pool_handle() for _ in lanes]
        self._recordings: dict[Hashable, CudaGraph[None]] = {}
        self._update = CudaGraph(self._descend, device)
        self._lane_losses = torch.zeros(len(LANES), len(TASKS), 2, device=device)  # sum, count

    def learn(self, batches: list[Batch], tasks: list[str], rate: float) -> None:
        for lane, (batch, task) in enumerate(zip(batches, tasks, strict=True)):
            work, inputs = partial(self._differentiate, lane, task), map(torch.as_tensor, batch)
            if not self._streams:
                work(*inputs)
                continue
            recording = CudaGraph(work, self._device, self._pools[lane])
            self._streams[lane].wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._streams[lane]):
                self._recordings.setdefault((task, batch.x.shape), recording)(*inputs)
        for stream in self._streams:
            torch.cuda.current_stream().wait_stream(stream)
        self._update(torch.tensor(rate))

    def _differentiate(
        self, lane: int, task: str, x: Tensor, shown: Tensor, asked: Tensor, is_category: Tensor
    ) -> None:
        network, context = cast("TabFM", self._workers[task]), shown.shape[1]
        if task == CLASSIFICATION:
            shown, asked = shown.long(), asked.long()
        outputs = network.score(x[:, context:], network.encode(x[:, :context], shown, is_category))
        loss = _loss(outputs, asked, shown)
        # A batch of few long tables is a noisier estimate than one of many short ones.
        weighted = loss * (len(x) / 16) ** 0.25 / len(LANES)
        found = torch.autograd.grad(weighted, self._copies, materialize_grads=True)
        _copy_all(self._gradients[lane], list(found))
        tally = self._lane_losses[lane, TASKS.index(task)]
        tally[0].add_(loss.detach())
        tally[1].add_(1)

    @torch.no_grad()
    def _descend(self, rate: Tensor) -> None:
        self._rate.copy_(rate)
        weights: list[Tensor] = list(self._weights.values())
        total = self._gradients[0]
        for lane in self._gradients[1:]:
            for part, more in _by_type(total, lane):
                torch._foreach_add_(part, more)
        _copy_all([cast("Tensor", weight.grad) for weight in weights], total)
        nn.utils.clip_grad_norm_(weights, 1.0)
        self._muon.step()
        self._adam.step()
        _copy_all(list(self._copies), weights)

    def mean_losses(self) -> dict[str, float]:
        """Since this was last asked."""
        tallies = self._lane_losses.sum(0).tolist()
        self._lane_losses.zero_()
        return {task: s / count for task, (s, count) in zip(TASKS, tallies, strict=True) if count}

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimisers' moments themselves, once a step has been taken."""
        state: dict[str, Tensor] = {name: weight.data for name, weight in self._weights.items()}
        for name, weight in self._weights.items():
            for optimiser in (self._muon, self._adam):
                moments = optimiser.state.get(weight, {})
                state |= {f"{name}/{kind}": moment for kind, moment in moments.items()}
        return state

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        """In place, since recordings hold on to the tensors."""
        if not self._adam.state:
            self._update(torch.tensor(0.0))
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        _copy_all(list(self._copies), list(self._weights.values()))


@torch.no_grad()
def _with_one_trunk(device: torch.device, start: str | None) -> nn.ModuleDict:
    """The two networks of a checkpoint were once one, so their mean is a trunk that works."""
    first, second = (initial_network(task == CLASSIFICATION).to(device) for task in TASKS)
    if start:
        for task, network in zip(TASKS, (first, second), strict=True):
            network.load_state_dict(load_file(Path(start, task, WEIGHTS)))
    for name, weight in first.named_parameters():
        if not any(part in name for part in OWN_TO_A_TASK):
            if start:
                weight.lerp_(second.get_parameter(name), 0.5)
            owner, _, attribute = name.rpartition(".")
            setattr(second.get_submodule(owner), attribute, weight)
    return nn.ModuleDict(dict(zip(TASKS, (first, second), strict=True)))


def _by_type(left: list[Tensor], right: list[Tensor]) -> list[tuple[list[Tensor], list[Tensor]]]:
    """PyTorch does a whole list in one kernel only if its tensors have one type."""
    groups: dict[Hashable, tuple[list[Tensor], list[Tensor]]] = {}
    for a, b in zip(left, right, strict=True):
        group = groups.setdefault((a.dtype, b.dtype), ([], []))
        group[0].append(a)
        group[1].append(b.contiguous())
    return list(groups.values())


def _copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    for pair in _by_type(targets, sources):
        torch._foreach_copy_(*pair)


def _loss(outputs: Tensor, draws: Tensor, shown: Tensor) -> Tensor:
    """Tables are weighted so that a 10% gain on an easy one counts nearly like one on a hard one.

    A weight that fell whenever the queries held a rare class or a large amount would teach the
    network to expect too few of them. So classes are weighted by the network's own uncertainty, and
    all noisy amounts alike.
    """
    if draws.is_floating_point():
        error = (outputs - draws).square().mean((1, 2))
        size = error.detach()
        wild = (size / 2).clamp(min=1).sqrt()  # bounds the pull of a context that misleads
        return (0.5 * error / (size.clamp(max=0.6) + 0.01) / wild).mean()
    absent = torch.arange(outputs.shape[2], device=shown.device) > shown.amax(1)[:, None, None]
    log_probs = outputs.masked_fill(absent, -1e4).log_softmax(2)
    error = -(log_probs.gather(2, draws.clamp(min=0)) * (draws >= 0)).mean((1, 2))
    entropy = -(log_probs.exp() * log_probs).detach().sum(2).mean(1)
    return (1.1 * error / (entropy + 0.2)).mean()
