"""The label as a model reads it, and what a model predicts for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")


class TargetScaler(NamedTuple):
    """Standardises a numeric target. The default changes nothing."""

    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, values: Floats) -> TargetScaler:
        """The mean and standard deviation, also where the squares would not fit in a double."""
        unit = np.abs(values).max() or 1.0
        return cls(float((values / unit).mean() * unit), float((values / unit).std() * unit) or 1.0)

    def transform(self, values: Floats) -> Floats:
        return (values - self.centre) / self.spread

    def inverse(self, scaled: Floats) -> Floats:
        return scaled * self.spread + self.centre


@dataclass(frozen=True)
class Target:
    task: str
    values: np.ndarray  # class codes from 0, or float64 numbers
    outputs: int = 1  # the columns of a prediction: one for each class, or one for a number

    @classmethod
    def of_classes(cls, codes: Ints, classes: int) -> Target:
        return cls(CLASSIFICATION, codes, classes)

    @classmethod
    def of_numbers(cls, values: Floats) -> Target:
        return cls(REGRESSION, values)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_classification(self) -> bool:
        return self.task == CLASSIFICATION

    @property
    def is_constant(self) -> bool:
        return bool(self.values.min() == self.values.max())

    @cached_property
    def scaler(self) -> TargetScaler:
        return TargetScaler() if self.is_classification else TargetScaler.fit(self.values)

    @property
    def sign_bounds(self) -> tuple[float, float]:
        """If no label is negative, no prediction should be; and likewise if none is positive."""
        low, high = self.values.min(), self.values.max()
        return (0 if low >= 0 else -np.inf), (0 if low < 0 and high <= 0 else np.inf)

    def take(self, rows: Ints) -> Target:
        return replace(self, values=self.values[rows])

    def mean(self) -> Floats:
        """The classes' shares, or the mean label: the prediction that uses no feature."""
        if self.is_classification:
            return np.bincount(self.values, minlength=self.outputs) / len(self)
        return self.values[:1] if self.is_constant else np.array([self.scaler.centre])

    def scaled(self) -> np.ndarray:
        """What an estimator is trained on: class codes, or standardised numbers."""
        return self.values if self.is_classification else self.scaler.transform(self.values)

    def matrix(self) -> Floats:
        """[rows, outputs]: one-hot classes, or standardised numbers."""
        if self.is_classification:
            return (self.values[:, None] == np.arange(self.outputs)).astype(np.float64)
        return self.scaled()[:, None]


@dataclass(frozen=True)
class Prediction:
    """For some rows. A model gives ``values``; the rest is there where the options ask for it."""

    task: str
    values: Floats  # [rows, classes] probabilities, or [rows, 1] means
    interval: Floats | None = None  # [rows, 2]
    in_set: Flags | None = None  # [rows, classes]
    reasons: Floats | None = None  # [rows, features]


def align_classes(values: Floats, own: list[str], wanted: list[str]) -> Floats:
    """Probabilities over ``own`` classes, as columns of ``wanted``. Means pass unchanged."""
    if own == wanted:
        return values
    place = {name: column for column, name in enumerate(wanted)}
    aligned = np.zeros((len(values), len(wanted)))
    aligned[:, [place[name] for name in own]] = values
    return aligned
