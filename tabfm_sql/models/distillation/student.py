"""The student, and how it learns from a teacher."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import CLASSIFICATION, Prediction, TargetScaler
from tabfm_sql.data.trends import LinearFit, Ranges
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.distillation.basis import Basis, Singles
from tabfm_sql.models.distillation.training import train
from tabfm_sql.models.distillation.transfer import RowMaker
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import set_stage

LABELLED_AT_ONCE = 2048
# OpenBLAS keeps to one thread for a product of fewer multiplications. DuckDB's threads each bring a
# batch of their own, and would only queue for its others.
SMALL_PRODUCT = 1 << 19
PROBED_ROWS, PROBED_COLUMNS = 8, 32


@dataclass(frozen=True)
class Student(Predictor):
    task: str
    basis: Basis
    layers: list[Singles]  # each [outputs, inputs], with the input 1 last, and that output too
    scaler: TargetScaler
    bounds: tuple[float, float]
    # The columns past whose range the teacher follows a trend, and its slopes below and above.
    trend_columns: Ints
    trend_ranges: Ranges
    trend_slopes: Floats

    def predict(self, inputs: Inputs) -> Prediction:
        out = self._forward(self.basis(inputs)).astype(np.float64)
        if self.task == CLASSIFICATION:
            out = np.exp(out - out.max(0))
            return Prediction(self.task, (out / out.sum(0)).T)
        if len(self.trend_columns):
            excess = self.trend_ranges.excess(inputs.only(self.trend_columns)).clip(-1e100, 1e100)
            below, above = self.trend_slopes
            out += excess.clip(max=0) @ below + excess.clip(min=0) @ above
        return Prediction(self.task, self.scaler.inverse(out.T).clip(*self.bounds))

    def _forward(self, features: Singles) -> Singles:
        """Every product has one shape, so a row's result does not depend on its batch."""
        rows, largest = features.shape[1], max(layer.size for layer in self.layers)
        block = 1 << int(np.clip(np.log2((SMALL_PRODUCT - 1) / largest), 4, 6))
        if rows % block:
            features = np.pad(features, [(0, 0), (0, -rows % block)])
        hidden = features.reshape(len(features), -1, block).transpose(1, 0, 2)
        for layer in self.layers[:-1]:
            hidden = layer @ hidden
            hidden.clip(0, np.inf, hidden)
        out = (self.layers[-1] @ hidden).transpose(1, 0, 2)
        return out.reshape(len(out), -1)[:, :rows]


def distill(
    teacher: Predictor,
    data: TrainingSet,
    owners: tuple[Ints, Ints],
    at_end: Flags,
    effort: float,
    seed: int,
) -> Student:
    """``owners`` is as `RowMaker` takes it. Query rows lie at or past the top of ``at_end``."""
    rng, target, context = np.random.default_rng(seed), data.target, data.inputs
    basis, ranges = Basis(context), Ranges.fit(context)
    centre, scale = basis.standardisation()
    make, count = RowMaker(context, owners, rng), round(effort * 12_000)
    anchors = np.resize(rng.permutation(len(data)), count)
    x, y = np.empty((count, basis.width), np.float32), np.empty((count, target.outputs), np.float32)
    for batch in np.array_split(np.arange(count), -(-count // LABELLED_AT_ONCE)):
        check_cancelled()
        rows = make(anchors[batch])
        rows.x[: len(batch) * 3 // 4, at_end] = ranges.high[at_end]
        x[batch] = (basis(rows).T - centre) * scale
        y[batch] = target.scaler.transform(teacher.predict(rows).values)
    set_stage("training the student")
    first, *others = train(x, y, target.is_classification, round(effort * 8000), rng)
    first = first * scale[:, None]
    first[-1] -= centre @ first
    layers = [layer.T for layer in (first, *others)]
    for at, layer in enumerate(layers[:-1]):
        layers[at] = np.vstack([layer, np.arange(layer.shape[1]) == layer.shape[1] - 1])
    slopes = np.zeros((2, context.x.shape[1]))
    if not target.is_classification:
        slopes = _trends(teacher, data, ranges, rng)
    columns = np.flatnonzero(slopes.any(0))
    return Student(
        target.task,
        basis,
        [np.ascontiguousarray(layer, np.float32) for layer in layers],
        target.scaler,
        target.bounds,
        columns,
        Ranges(ranges.low[columns], ranges.high[columns]),
        slopes[:, columns],
    )


def _trends(
    teacher: Predictor, data: TrainingSet, ranges: Ranges, rng: np.random.Generator
) -> Floats:
    """[2, columns]: how the teacher's scaled prediction moves below and above each range."""
    context, span = data.inputs, ranges.high - ranges.low
    columns = np.flatnonzero(np.isfinite(span) & (span > 0))
    if len(columns) > PROBED_COLUMNS:
        line = LinearFit.fit(context, data.target)
        strength = np.abs(line.slopes * line.spreads)[columns]
        columns = columns[np.argsort(-strength, kind="stable")[:PROBED_COLUMNS]]
    slopes = np.zeros((2, len(span)))
    if not len(columns):
        return slopes
    low, high, step = ranges.low[columns], ranges.high[columns], span[columns] / 2
    probes = np.column_stack([low - step, low, high, high + step])
    some = subsample(np.arange(len(data)), PROBED_ROWS, rng)
    rows = context.take(np.tile(some, probes.size))
    moved = np.repeat(columns, 4 * len(some))
    rows.x[np.arange(len(moved)), moved] = np.repeat(probes, len(some))
    found = data.target.scaler.transform(teacher.predict(rows).values)
    means = found.reshape(*probes.shape, -1).mean(2).T
    change = means[1::2] - means[::2]
    slopes[:, columns] = np.where(np.abs(change) > 1e-3, change / step, 0)
    return slopes
