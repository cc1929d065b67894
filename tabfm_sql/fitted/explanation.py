"""Each feature's share of one prediction: Shapley values, from a fixed sample of orders."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import LimitError
from tabfm_sql.features.plan import ColumnPlan
from tabfm_sql.limits import MAX_EXPLAINED_FEATURES

WALKS = 8  # half of them are the others reversed
BATCH_CELLS = 2_000_000


def feature_names(plan: ColumnPlan, what: str) -> list[str]:
    names = plan.names
    if len(names) > MAX_EXPLAINED_FEATURES:
        raise LimitError(
            f"{what} takes up to {MAX_EXPLAINED_FEATURES} features, and the context has "
            f"{len(names):,}. Choose among them with features := [...]."
        )
    return names


class Explainer:
    """Walks from typical rows to the query row, one feature at a time, and credits each step.

    The steps of a row add up to its prediction less the base value, which is the mean prediction
    for the typical rows.
    """

    def __init__(
        self, plan: ColumnPlan, frame: Frame, seed: int, classes: list[str], positive: str | None
    ) -> None:
        self._positive = classes.index(positive) if positive in classes else None
        self._lacks_positive = positive is not None and self._positive is None and bool(classes)
        self._plan = plan
        self.names = feature_names(plan, "explain")
        rng = np.random.default_rng(seed)
        half = rng.permuted(np.tile(np.arange(len(self.names)), (WALKS // 2, 1)), axis=1)
        self._step_of = np.vstack([half, len(self.names) - 1 - half])  # [walks, features]

        # Over the typical rows, each column takes evenly spaced quantiles of the context.
        spaced = ((np.arange(WALKS) + 0.5) / WALKS * frame.rows).astype(int)
        columns: list[Column] = []
        for column in plan.columns:
            alone = Frame([frame.columns[column.key]], frame.rows)
            columns += alone.take(alone.order()[rng.permutation(spaced)]).columns.values()
        self._typical = plan(Frame(columns, WALKS))

    def add_to(
        self, prediction: Prediction, rows: Inputs, predict: Callable[[Inputs], Prediction]
    ) -> Prediction:
        """For the mean, or for the probability of the positive class or else the predicted one."""
        plan, typical, count = self._plan, self._typical, len(self.names)
        predicted = prediction.values
        reasons = np.zeros((len(predicted), count))
        if self._lacks_positive:  # whose probability is then 0 in every row
            return replace(prediction, reasons=reasons, base_value=np.zeros(len(predicted)))
        start = predict(typical).values
        shown = (
            predicted.argmax(1)
            if self._positive is None
            else np.full(len(predicted), self._positive)
        )
        prediction = replace(prediction, reasons=reasons, base_value=start.mean(0)[shown])
        if not count:
            return prediction
        # [walks * (features - 1), features]: what each stop on the way takes from the query row.
        taken = (self._step_of[:, None] < np.arange(1, count)[:, None]).reshape(-1, count)
        walk = np.repeat(np.arange(WALKS), count - 1)
        batch = max(1, BATCH_CELLS // (WALKS * count * (rows.width + predicted.shape[1])))
        for first in range(0, len(predicted), batch):
            at = np.arange(first, min(first + batch, len(predicted)))
            path = np.empty((len(at), WALKS, count + 1))
            path[:, :, 0], path[:, :, -1] = start[:, shown[at]].T, predicted[at, shown[at]][:, None]
            if count > 1:
                each = np.repeat(at, len(walk))
                mixed = plan.mix(
                    rows.take(each),
                    typical.take(np.tile(walk, len(at))),
                    np.tile(taken, (len(at), 1)),
                )
                stops = predict(mixed).values
                path[:, :, 1:-1] = stops[np.arange(len(each)), shown[each]].reshape(
                    len(at), WALKS, -1
                )
            reasons[at] = np.take_along_axis(np.diff(path), self._step_of[None], axis=2).mean(1)
        return prediction
