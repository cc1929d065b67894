"""Runs the network for each member, and averages the members."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from tabfm_sql.arrays import Floats
from tabfm_sql.features.labels import Target, centre_and_spread
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.many_classes import CoarseToFine
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.kernels import even_slices
from tabfm_sql.models.tabfm.loading import Placement, resident
from tabfm_sql.models.tabfm.members import Member, draw_members, sample_columns
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.models.wide import MAX_COLUMNS, Summary
from tabfm_sql.options import Options

TEMPERATURE = 0.9
UNCHECKED_BYTES = 4 * 10**6  # a context this small is encoded without asking how much is free
# Members and query rows are batched until one tensor of their cells has this many numbers.
BATCH_NUMBERS = {"cpu": 1 << 23, "cuda": 1 << 27}

# DuckDB scores several batches at once, but one pass of the network already uses every core.
_one_pass_at_a_time = threading.Lock()


@contextmanager
def _network_pass() -> Iterator[None]:
    with _one_pass_at_a_time, torch.inference_mode():
        yield


def fit_ensemble(
    checkpoint: Checkpoint, inputs: Inputs, target: Target, options: Options, sampled_width: int
) -> Predictor:
    placement = Placement.choose(checkpoint, options.precision)

    def fit(inputs: Inputs, target: Target) -> Ensemble:
        return Ensemble(placement, inputs, target, options, sampled_width)

    if target.classes > checkpoint.config.max_classes:
        return CoarseToFine(fit, checkpoint.config.max_classes, inputs, target)
    return fit(inputs, target)


class Ensemble:
    def __init__(
        self,
        placement: Placement,
        inputs: Inputs,
        target: Target,
        options: Options,
        sampled_width: int,
    ):
        self._device, self._classes = placement.device, target.classes
        inputs = inputs.flat()
        rows, width = inputs.x.shape
        x, is_category, self._summary = inputs.x, inputs.is_category, None
        if width > MAX_COLUMNS:
            self._summary = Summary(inputs, target, sampled_width)
            x = self._summary(x)
            is_category = np.pad(is_category, (0, x.shape[1] - width))
            members = draw_members(options.n_ensembles, sampled_width, target, options.seed)
            members = sample_columns(members, width, self._summary.shared, options.seed)
        else:
            members = draw_members(options.n_ensembles, width, target, options.seed)
        self._scalers = {power: Scaler(x, power) for power in {m.power for m in members}}
        if target.classes:
            labels = torch.from_numpy(target.values)
        else:
            self._centre, self._spread = centre_and_spread(target.values)
            labels = torch.from_numpy(target.matrix()[:, 0]).float()

        config = placement.checkpoint.config
        per_row = (len(members[0].columns) + config.row_num_cls) * config.embed_dim
        self._batch_rows = BATCH_NUMBERS[self._device.type] // per_row
        self._groups = [
            members[part] for part in even_slices(len(members), self._batch_rows // rows)
        ]
        kept = (
            len(members)
            * config.memory_numbers(rows, len(members[0].columns))
            * placement.dtype.itemsize
        )
        working = 4 * 5 * max(rows, min(self._batch_rows, 2048 * len(members))) * per_row
        what = f"A context of {rows:,} rows and {width:,} columns with {len(members)} members"
        self._network = resident(placement, kept + working if kept > UNCHECKED_BYTES else 0, what)

        scaled = self._scale(x)
        self._memories = []
        for group in self._groups:
            shifted = [
                (labels + m.shift) % self._classes if self._classes else labels for m in group
            ]
            with _network_pass():
                memory = self._network.encode(
                    self._views(scaled, group),
                    torch.stack(shifted).to(self._device),
                    torch.from_numpy(is_category[[m.columns for m in group]]).to(self._device),
                )
            self._memories.append(memory)

    @property
    def nbytes(self) -> int:
        return sum(memory.nbytes for memory in self._memories)

    def predict(self, inputs: Inputs) -> Floats:
        outputs = self._outputs(inputs)
        if self._classes:
            return torch.from_numpy(outputs / TEMPERATURE).softmax(1).numpy()
        return outputs * self._spread + self._centre

    def _outputs(self, inputs: Inputs) -> Floats:
        """The members' mean logits, or their mean standardised amount."""
        x = np.ascontiguousarray(inputs.flat().x)
        as_bytes = x.view(f"V{x.strides[0]}")[:, 0]
        _, first, copies = np.unique(as_bytes, return_index=True, return_inverse=True)
        scaled = self._scale(self._summary(x[first]) if self._summary else x[first])
        total = np.zeros((len(first), self._classes or 1))
        for group, memory in zip(self._groups, self._memories, strict=True):
            for rows in even_slices(len(first), self._batch_rows // len(group)):
                with _network_pass():
                    views = self._views({power: z[rows] for power, z in scaled.items()}, group)
                    outputs = self._network.score(views, memory).cpu().numpy()
                for member, output in zip(group, outputs, strict=True):
                    total[rows] += np.roll(output[:, : total.shape[1]], -member.shift, axis=1)
        return np.asarray(total[copies] / sum(map(len, self._groups)))

    def _scale(self, x: Floats) -> dict[bool, Tensor]:
        return {
            power: torch.from_numpy(scaler(x)).to(self._device)
            for power, scaler in self._scalers.items()
        }

    @staticmethod
    def _views(scaled: dict[bool, Tensor], group: list[Member]) -> Tensor:
        return torch.stack([scaled[member.power][:, member.columns] for member in group])
