"""Shows the table to each member in its own way, and combines what the members answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tabfm_sql import activity, settings
from tabfm_sql.arrays import Floats, Ints, distinct_rows
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.many_classes import CoarseToFine
from tabfm_sql.models.tabfm.blend import Blend, Mean
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.derived import Derived
from tabfm_sql.models.tabfm.members import draw_members, sample_columns
from tabfm_sql.models.tabfm.panel import Panel, Scaled, Scorer
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.models.tabfm.threads import limit_spinning
from tabfm_sql.models.wide import MAX_COLUMNS, Summary
from tabfm_sql.options import Options

MAX_VIEW_NUMBERS = 1 << 24  # of all members together, in one batch of query rows


def fit_ensemble(
    checkpoint: Checkpoint, inputs: Inputs, target: Target, options: Options, sampled_width: int
) -> Predictor:
    def fit(inputs: Inputs, target: Target) -> Ensemble:
        return Ensemble(checkpoint, inputs, target, options, sampled_width)

    if target.classes > checkpoint.config.max_classes:
        return CoarseToFine(fit, checkpoint.config.max_classes, inputs, target)
    return fit(inputs, target)


def _encode(checkpoint: Checkpoint, precision: str, *examples: np.ndarray) -> Scorer:
    """One way needs Ray and the other torch, and each is slow to import."""
    if settings.cluster():
        from tabfm_sql.cluster.remote import RemoteEncoded

        return RemoteEncoded(checkpoint, precision, examples)
    limit_spinning()
    from tabfm_sql.models.tabfm.encoded import Encoded, Examples

    return Encoded(checkpoint, precision, Examples(*examples))


class Ensemble:
    def __init__(
        self,
        checkpoint: Checkpoint,
        inputs: Inputs,
        target: Target,
        options: Options,
        sampled_width: int,
    ):
        inputs = inputs.flat()
        x, width, count, seed = inputs.x, inputs.x.shape[1], options.members, options.seed
        self._widenings: list[Callable[[Floats], Floats]] = []  # each adds columns on the right
        reads, shared = width, []
        if width > MAX_COLUMNS:
            summary = Summary(inputs, target, sampled_width)
            x, reads, shared = summary(x), sampled_width, summary.shared
            self._widenings.append(summary)
        if options.ensemble:
            is_category = np.pad(inputs.is_category, (0, x.shape[1] - width))
            derived = Derived(x, is_category, target, count, seed, reads, shared)
            x, members = derived(x), derived.members
            self._widenings.append(derived)
        else:
            members = draw_members(count, reads, target, seed)
            if width > MAX_COLUMNS:
                members = sample_columns(members, width, shared, seed)
        self._scalers = {power: Scaler(x, power) for power in {m.power for m in members}}
        self._per_row = sum(len(m.columns) + 2 * (target.classes or 1) for m in members)

        encode = partial(_encode, checkpoint, options.precision)
        is_category = np.pad(inputs.is_category, (0, x.shape[1] - width))
        panel = partial(Panel, encode, members, is_category, target.classes)
        context = self._scaled(x)
        y = target.values if target.classes else target.matrix()[:, 0]

        def held_out(learn: Ints, test: Ints) -> Floats:
            sides = [{power: z[rows] for power, z in context.items()} for rows in (learn, test)]
            return panel(sides[0], y[learn])(sides[1])

        self._combine = Blend(target, held_out, seed) if options.ensemble else Mean(target)
        activity.stage("encoding the context")
        self._panel = panel(context, y)
        self._outputs = target.classes or 1

    @property
    def nbytes(self) -> int:
        return self._panel.nbytes

    def predict(self, inputs: Inputs) -> Floats:
        x = inputs.flat().x
        first, copies = distinct_rows(x)
        predicted = np.empty((len(first), self._outputs))
        batches = -(-len(first) * self._per_row // MAX_VIEW_NUMBERS)
        for rows in np.array_split(np.arange(len(first)), batches) if batches else ():
            distinct = x[first[rows]]
            for widen in self._widenings:
                distinct = widen(distinct)
            predicted[rows] = self._combine(self._panel(self._scaled(distinct)))
        return predicted[copies]

    def _scaled(self, x: Floats) -> Scaled:
        return {power: scaler(x) for power, scaler in self._scalers.items()}
