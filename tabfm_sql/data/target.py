"""The label as a model reads it, and what a model predicts for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
MIN_ROWS_AT_END, MIN_SHARE_AT_END = 3, 0.005
MAX_STEPS, MAX_RATING = 12, 10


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
        return (values / 2 - self.centre / 2) / (self.spread / 2)  # halved, so as not to overflow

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
    def bounds(self) -> tuple[float, float]:
        """What no prediction should pass: zero if the labels have one sign, and a scale's ends.

        The highest or lowest label is such an end if rows pile up there, as scores do at 100, or if
        the labels are ratings: whole or half points from 0, 1 or the opposite of the highest.
        """
        values, counts = np.unique(self.values, return_counts=True)
        low, high = values[0], values[-1]
        is_rating = high <= MAX_RATING and low in (0, 1, -high) and not (values % 0.5).any()
        at_end = max(MIN_ROWS_AT_END, MIN_SHARE_AT_END * len(self))
        if not is_rating:
            at_end = max(at_end, 2 * float(np.median(counts)))
        low = low if counts[0] >= at_end else 0 if low >= 0 else -np.inf
        high = high if counts[-1] >= at_end else 0 if high <= 0 else np.inf
        return float(low), float(high)

    @property
    def likely_bounds(self) -> tuple[float, float]:
        """These hold for rows like the context's, but a trend may carry on past them.

        They are also the ends of any scale of a few steps, and 1 or 100 for labels that fill most
        of the way from 0 to it, as shares do.
        """
        (low, high), values = self.bounds, np.unique(self.values)
        if len(values) <= MAX_STEPS and len(self) >= MIN_ROWS_AT_END * len(values):
            return float(values[0]), float(values[-1])
        for end in (1, 100):
            if low >= 0 and 0.9 * end <= values[-1] <= end:
                high = min(high, end)
        return low, high

    @property
    def skewness(self) -> float:
        return float(np.mean(self.scaled() ** 3))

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
    quantiles: Floats | None = None  # [rows, levels]
    reasons: Floats | None = None  # [rows, features]
    base_value: Floats | None = None  # [rows]: what the reasons add to


def align_classes(values: Floats, own: list[str], wanted: list[str]) -> Floats:
    """Probabilities over ``own`` classes, as columns of ``wanted``. Means pass unchanged."""
    if own == wanted:
        return values
    place = {name: column for column, name in enumerate(wanted)}
    aligned = np.zeros((len(values), len(wanted)))
    aligned[:, [place[name] for name in own]] = values
    return aligned
