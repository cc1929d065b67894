"""Shows the table to each member in its own way, and averages what the members answer."""

from __future__ import annotations

import numpy as np
import torch

from tabfm_sql.arrays import Floats
from tabfm_sql.features.labels import Target, centre_and_spread
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.many_classes import CoarseToFine
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.encoded import Encoded, Examples
from tabfm_sql.models.tabfm.kernels import even_slices
from tabfm_sql.models.tabfm.members import draw_members, sample_columns
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.models.wide import MAX_COLUMNS, Summary
from tabfm_sql.options import Options

TEMPERATURE = 0.9
MAX_VIEW_NUMBERS = 1 << 24  # of all members together, in one batch of query rows


def fit_ensemble(
    checkpoint: Checkpoint, inputs: Inputs, target: Target, options: Options, sampled_width: int
) -> Predictor:
    def fit(inputs: Inputs, target: Target) -> Ensemble:
        return Ensemble(checkpoint, inputs, target, options, sampled_width)

    if target.classes > checkpoint.config.max_classes:
        return CoarseToFine(fit, checkpoint.config.max_classes, inputs, target)
    return fit(inputs, target)


class Ensemble:
    def __init__(
        self,
        checkpoint: Checkpoint,
        inputs: Inputs,
        target: Target,
        options: Options,
        sampled_width: int,
    ):
        self._classes = target.classes
        inputs = inputs.flat()
        width = inputs.x.shape[1]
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
        self._members = members
        if target.classes:
            y = np.stack([(target.values + member.shift) % target.classes for member in members])
        else:
            self._centre, self._spread = centre_and_spread(target.values)
            y = np.tile(target.matrix()[:, 0].astype(np.float32), (len(members), 1))
        examples = Examples(self._views(x), y, is_category[[m.columns for m in members]])
        self._encoded = Encoded(checkpoint, options.precision, examples)

    @property
    def nbytes(self) -> int:
        return self._encoded.nbytes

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
        x = self._summary(x[first]) if self._summary else x[first]
        total = np.zeros((len(x), self._classes or 1))
        per_row = sum(len(member.columns) for member in self._members)
        for rows in even_slices(len(x), MAX_VIEW_NUMBERS // per_row):
            outputs = self._encoded.score(self._views(x[rows]))
            for member, output in zip(self._members, outputs, strict=True):
                total[rows] += np.roll(output[:, : total.shape[1]], -member.shift, axis=1)
        return np.asarray(total[copies] / len(self._members))

    def _views(self, x: Floats) -> np.ndarray:
        scaled = {power: scaler(x) for power, scaler in self._scalers.items()}
        return np.stack([scaled[member.power][:, member.columns] for member in self._members])
