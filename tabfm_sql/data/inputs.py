"""Rows as a model reads them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.splits import Splitter
from tabfm_sql.data.target import Target


@dataclass(frozen=True)
class Inputs:
    x: Floats  # [rows, columns], NaN for missing
    is_category: Flags  # [columns]; such a column holds codes, and -1 for unknown
    encodings: tuple[Floats, ...] = ()  # each [rows, outputs]; see features/target_encoding.py

    def flat(self) -> Inputs:
        """With the target encodings as ordinary columns. Two classes need only one column."""
        if not self.encodings:
            return self
        parts = [part[:, 1:] if part.shape[1] == 2 else part for part in self.encodings]
        x = np.hstack([self.x, *parts])
        return Inputs(x, np.pad(self.is_category, (0, x.shape[1] - self.x.shape[1])))

    @property
    def width(self) -> int:
        return self.x.shape[1] + sum(part.shape[1] for part in self.encodings)

    def take(self, rows: Ints | None, outputs: Ints | None = None) -> Inputs:
        """Some rows, and the encodings for some classes. None stands for all."""
        at = slice(None) if rows is None else rows
        encodings = (
            part[at] if outputs is None else part[at][:, outputs] for part in self.encodings
        )
        return Inputs(self.x[at], self.is_category, tuple(encodings))

    def varying(self) -> Ints:
        """The columns that are not constant."""
        return np.flatnonzero(np.fmax.reduce(self.x) > np.fmin.reduce(self.x))

    @property
    def has_encodings(self) -> bool:
        return any(np.ptp(part, axis=0).any() for part in self.encodings)

    def only(self, columns: Ints) -> Inputs:
        """``columns`` are in rising order."""
        if len(columns) == self.x.shape[1]:
            return self
        return Inputs(self.x[:, columns], self.is_category[columns], self.encodings)


class View(NamedTuple):
    """One way to look at a training set, which may suit rows that are unlike it. See views.py."""

    name: str
    columns: Flags  # of the inputs' ``x``
    one_row_per_group: bool = False


@dataclass(frozen=True)
class TrainingSet:
    """What a model is fitted on. One that holds rows out must do so with ``splitter``."""

    inputs: Inputs
    target: Target
    splitter: Splitter
    views: tuple[View, ...] = ()  # to choose among, the safest first

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Ints, classes: Ints | None = None) -> TrainingSet:
        """Some rows. If they have only some ``classes``, those are numbered anew."""
        target = self.target.take(rows)
        if classes is not None:
            target = Target.of_classes(np.searchsorted(classes, target.values), len(classes))
        return TrainingSet(
            self.inputs.take(rows, classes), target, self.splitter.take(rows), self.views
        )

    def only(self, columns: Ints) -> TrainingSet:
        views = tuple(view._replace(columns=view.columns[columns]) for view in self.views)
        return TrainingSet(self.inputs.only(columns), self.target, self.splitter, views)
