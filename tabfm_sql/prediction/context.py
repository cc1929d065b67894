"""A context's labelled rows, checked and put into an order that depends on their content alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabfm_sql.arrays import Ints
from tabfm_sql.errors import DataError
from tabfm_sql.features.frame import Column, Frame
from tabfm_sql.features.labels import Labels, choose_task, is_labelled, label_column
from tabfm_sql.features.plan import check_width
from tabfm_sql.features.roles import is_key
from tabfm_sql.options import Options
from tabfm_sql.support.sampling import sample_rows


@dataclass(frozen=True)
class Context:
    frame: Frame  # the label and the candidate features
    task: str
    options: Options

    @classmethod
    def read(cls, frame: Frame, options: Options) -> Context:
        label = label_column(frame, options.label_col, options.task)
        check_width(len(frame.columns) - 1)
        if frame.rows == 0:
            raise DataError("The context has no rows. Give it rows whose label is known.")
        if label.is_empty:
            raise label.refuse(
                "is the label and is NULL in every row of the context",
                "Give it rows whose label is known",
            )
        frame = Frame((frame.columns | {label.key: label}).values(), frame.rows)
        frame = frame.take(np.flatnonzero(is_labelled(label)))
        label = frame.columns[label.key]
        task = choose_task(label, options.task)
        # Keys decide last, so that adding one changes no fold and no sample.
        features = [c for c in frame.columns.values() if c is not label and not is_key(c)]
        return cls(frame.take(frame.order([*features, label])), task, options)

    @property
    def label(self) -> Column:
        return self.frame.named(self.options.label_col)[0]

    @property
    def features(self) -> list[Column]:
        label = self.label
        return [column for column in self.frame.columns.values() if column is not label]

    def limited(self, default_size: int) -> Context:
        """At most ``max_context`` of the rows."""
        size = self.options.max_context or default_size
        if self.frame.rows <= size:
            return self
        return self.take(sample_rows(Labels(self.label, self.task).target, size, self.options.seed))

    def take(self, rows: Ints) -> Context:
        return Context(self.frame.take(rows), self.task, self.options)
