"""The labelled rows that a context may be drawn from, in an order set by their content alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tabfm_sql.arrays import Floats, Ints
from tabfm_sql.features.frame import Column, Frame, Kind
from tabfm_sql.features.labels import (
    REGRESSION,
    Labels,
    check_no_total_row,
    choose_task,
    is_labelled,
    label_column,
)
from tabfm_sql.features.roles import is_key
from tabfm_sql.features.text_meaning import settle
from tabfm_sql.names import fold
from tabfm_sql.options import Options

# AI_SUPPORT adds these. A context that has them is used as it is.
WEIGHT, GROUP, STRATEGY = "_support_weight", "_support_group", "_support_strategy"
PARTITION = "_support_partition"  # only with partition_by
SUPPORT_COLUMNS = (WEIGHT, GROUP, STRATEGY, PARTITION)


@dataclass(frozen=True)
class Rows:
    """Context rows as they reach Python: all of a small pool, or a sample of a large one."""

    frame: Frame
    position: Ints  # among the rows that DuckDB holds
    weight: Floats  # how many rows of the pool each stands for
    time: Floats  # in days; zeros without a time_col

    def take(self, rows: Ints) -> Rows:
        return Rows(self.frame.take(rows), self.position[rows], self.weight[rows], self.time[rows])

    def sha256(self) -> str:
        weights = Column(
            ("", "weight"), "DOUBLE", Kind.FRACTION, pa.array(self.weight, pa.float32())
        )
        return Frame([*self.frame.columns.values(), weights], self.frame.rows).sha256()


@dataclass(frozen=True)
class Pool:
    rows: Rows
    task: str
    options: Options

    @classmethod
    def read(cls, rows: Rows, options: Options, known_task: bool = False) -> Pool | None:
        """None if no row has a label."""
        label = label_column(rows.frame, options.label_col, options.task)
        if label.is_empty:
            return None
        pool = cls(rows, "", options).updated([label])
        if label.values.null_count:
            pool = pool.take(np.flatnonzero(is_labelled(label)))
        task = choose_task(pool.label, options.task, known_task or pool.is_stored)
        pool = replace(pool, task=task).sorted()
        if task == REGRESSION:
            check_no_total_row(pool.label, pool.labels.target.values, pool.features)
        return pool

    def __len__(self) -> int:
        return self.frame.rows

    @property
    def frame(self) -> Frame:
        return self.rows.frame

    @property
    def is_stored(self) -> bool:
        """Whether the rows are a support that AI_SUPPORT gave."""
        return bool(self.frame.named(WEIGHT))

    @cached_property
    def label(self) -> Column:
        return self.frame.named(self.options.label_col)[0]

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.label, self.task)

    @cached_property
    def features(self) -> list[Column]:
        others = {*map(fold, self.options.not_features), *SUPPORT_COLUMNS}
        return [column for column in self.frame.columns.values() if column.key[0] not in others]

    def take(self, rows: Ints) -> Pool:
        return Pool(self.rows.take(rows), self.task, self.options)

    def weighted(self, weight: Floats) -> Pool:
        return replace(self, rows=replace(self.rows, weight=weight))

    def updated(self, columns: Iterable[Column]) -> Pool:
        return replace(self, rows=replace(self.rows, frame=self.frame.updated(columns)))

    def settled(self) -> Pool:
        """For a pool that will be split: each part reads its text as the whole does."""
        return self.updated(map(settle, self.features))

    def order(self) -> Ints:
        # Keys decide last, so that adding one changes no fold and no sample.
        keys = {column for column in self.features if is_key(column)}
        first = [column for column in self.features if column not in keys]
        return self.frame.order([*first, self.label, *(c for c in self.features if c in keys)])

    def sorted(self) -> Pool:
        return self.take(self.order())
