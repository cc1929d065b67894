"""The judge of one column: a model for each fold, which has not seen it, and how far they miss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from tabfm_sql.cleaning.sample import ColumnModel, Rows, Sample
from tabfm_sql.cleaning.surprise import ClassSurprise, NumberSurprise
from tabfm_sql.cleaning.variables import Numeric
from tabfm_sql.data.arrays import Flags, Floats, Ints


class Judge(ABC):
    """Each method takes some rows, and the folds of the first of them, which are those to judge."""

    def __init__(self, sample: Sample, target: int, fold: Ints, folds: int) -> None:
        self._target = target
        labels = self._labels(sample.rows)
        others = (np.flatnonzero((fold != each) & ~np.isnan(labels)) for each in range(folds))
        self._models = [sample.fit(target, rows, labels) if len(rows) else None for rows in others]

    @abstractmethod
    def __call__(self, table: Rows, fold: Ints) -> tuple[Floats, Floats]:
        """Each cell's surprise and the value that was expected, which are NaN for a gap."""

    def calibrate(self, table: Rows, fold: Ints) -> Floats:
        """Learns from the sample's rows how far the models miss, and gives their surprises."""
        return self(table, fold)[0]

    def _labels(self, table: Rows) -> Floats:
        return table.values[:, self._target]

    def _predict(self, table: Rows, fold: Ints) -> Iterator[tuple[Ints, ColumnModel, Floats]]:
        is_filled = ~np.isnan(table.values[: len(fold), self._target])
        for number, model in enumerate(self._models):
            if model and len(rows := np.flatnonzero((fold == number) & is_filled)):
                yield rows, model, model.predict(table, rows)


class NumberJudge(Judge):
    def __init__(self, sample: Sample, target: int, fold: Ints, folds: int) -> None:
        super().__init__(sample, target, fold, folds)
        variable = sample.variables[target]
        assert isinstance(variable, Numeric)
        self._variable, self._features = variable, sample.related(target)
        self._surprise: NumberSurprise | None = None

    def __call__(self, table: Rows, fold: Ints) -> tuple[Floats, Floats]:
        values, expected, lacks = self._compare(table, fold)
        if self._surprise is None:
            return np.full(len(fold), np.nan), expected
        return self._surprise(values, expected, lacks), expected

    def calibrate(self, table: Rows, fold: Ints) -> Floats:
        values, expected, lacks = self._compare(table, fold)
        if not len(rows := np.flatnonzero(~np.isnan(expected))):
            return expected
        own = self._variable.clipped(values[rows])
        step = self._variable.step_at(np.median(own))
        self._surprise = NumberSurprise(own, expected[rows], lacks[rows], step)
        return self._surprise(values, expected, lacks)

    def _compare(self, table: Rows, fold: Ints) -> tuple[Floats, Floats, Flags]:
        cells, expected = table.values[: len(fold)], np.full(len(fold), np.nan)
        for rows, _, found in self._predict(table, fold):
            expected[rows] = found[:, 0]
        return cells[:, self._target], expected, np.isnan(cells[:, self._features])


class ClassJudge(Judge):
    """The categories that the sample has once or never are one class, the last."""

    def __init__(self, sample: Sample, target: int, fold: Ints, folds: int) -> None:
        codes = sample.rows.values[:, target]
        counts = np.append(np.bincount(codes[codes >= 0].astype(int)), 0)
        self._other = len(counts) - 1
        self._class_of = np.where(counts > 1, np.arange(len(counts)), self._other)
        self._commonest = counts.argmax()
        super().__init__(sample, target, fold, folds)
        labels = self._labels(sample.rows)
        self._surprise = ClassSurprise(labels[labels >= 0].astype(int), len(counts))

    def __call__(self, table: Rows, fold: Ints) -> tuple[Floats, Floats]:
        surprise, expected = np.full((2, len(fold)), np.nan)
        labels = self._labels(table)
        for rows, model, probs in self._predict(table, fold):
            own = labels[rows].astype(int)
            surprise[rows] = self._surprise(own, (probs * (model.classes == own[:, None])).sum(1))
            likeliest = model.classes[(probs * (model.classes != self._other)).argmax(1)]
            expected[rows] = np.where(likeliest == self._other, self._commonest, likeliest)
        return surprise, expected

    def _labels(self, table: Rows) -> Floats:
        codes = super()._labels(table)
        return np.where(np.isnan(codes), np.nan, self._class_of[np.nan_to_num(codes).astype(int)])
