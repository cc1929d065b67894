"""Shows the table to each member in its own way, and combines their outputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, distinct_rows
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.tabfm.backend import MemberInputs, Scorer
from tabfm_sql.models.tabfm.derived import DerivedFeatures
from tabfm_sql.models.tabfm.encoded_members import EncodedMembers, Scaled
from tabfm_sql.models.tabfm.members import draw_members, sample_columns
from tabfm_sql.models.tabfm.pooling import MeanPooling, WeightedPooling
from tabfm_sql.models.tabfm.scaling import Scaler
from tabfm_sql.models.tabfm.wide import MAX_COLUMNS, WideSummary
from tabfm_sql.options import Options
from tabfm_sql.runtime.progress import set_stage

MAX_VIEW_NUMBERS = 1 << 24  # of all members together, in one batch of query rows


class Ensemble(Predictor):
    def __init__(
        self,
        encode: Callable[[MemberInputs], Scorer],
        options: Options,
        sampled_width: int,
        data: TrainingSet,
    ) -> None:
        inputs, target = data.inputs.flat(), data.target
        x, width, count, seed = inputs.x, inputs.x.shape[1], options.members, options.seed
        self._widenings: list[Callable[[Floats], Floats]] = []  # each adds columns on the right
        reads, shared = width, []
        if width > MAX_COLUMNS:
            summary = WideSummary(inputs, target, sampled_width)
            x, reads, shared = summary(x), sampled_width, summary.shared
            self._widenings.append(summary)
        if options.ensemble:
            is_category = np.pad(inputs.is_category, (0, x.shape[1] - width))
            derived = DerivedFeatures(x, is_category, target, count, seed, reads, shared)
            x, members = derived(x), derived.members
            self._widenings.append(derived)
        else:
            members = draw_members(count, reads, target, seed)
            if width > MAX_COLUMNS:
                members = sample_columns(members, width, shared, seed)
        self._scalers = {power: Scaler(x, power) for power in {m.power for m in members}}
        self._per_row = sum(len(m.columns) + 2 * target.outputs for m in members)

        is_category = np.pad(inputs.is_category, (0, x.shape[1] - width))
        encode_members = partial(EncodedMembers, encode, members, is_category, target.outputs)
        context = self._scaled(x)
        y = target.values if target.is_classification else target.scaled().astype(np.float32)

        def fit_and_predict(train: Ints, test: Ints) -> Floats:
            sides = [{power: z[rows] for power, z in context.items()} for rows in (train, test)]
            return encode_members(sides[0], y[train])(sides[1])

        self._pool = MeanPooling(target)
        if options.ensemble:
            self._pool = WeightedPooling(target, fit_and_predict, seed)
        set_stage("encoding the context")
        self._members = encode_members(context, y)
        self._task, self._outputs = target.task, target.outputs

    def predict(self, inputs: Inputs) -> Prediction:
        x = inputs.flat().x
        first, copies = distinct_rows(x)
        predicted = np.empty((len(first), self._outputs))
        batches = -(-len(first) * self._per_row // MAX_VIEW_NUMBERS)
        for rows in np.array_split(np.arange(len(first)), batches) if batches else ():
            distinct = x[first[rows]]
            for widen in self._widenings:
                distinct = widen(distinct)
            predicted[rows] = self._pool(self._members(self._scaled(distinct)))
        return Prediction(self._task, predicted[copies])

    def _scaled(self, x: Floats) -> Scaled:
        return {power: scaler(x) for power, scaler in self._scalers.items()}
