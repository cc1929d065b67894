"""The labelled rows that a context may be drawn from, in an order set by their content alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.target import REGRESSION, Target
from tabfm_sql.errors import DataError, NothingToLearnError, raise_together
from tabfm_sql.features.inference import freeze_reader
from tabfm_sql.features.label_checks import check_no_total_row
from tabfm_sql.features.labels import Labels, choose_task, is_labelled, label_column
from tabfm_sql.features.plan import try_roles
from tabfm_sql.features.roles import is_key
from tabfm_sql.names import fold
from tabfm_sql.options import Options

# AI_SUPPORT adds these. A context that has them is used as it is.
WEIGHT, GROUP, STRATEGY = "_support_weight", "_support_group", "_support_strategy"
PARTITION = "_support_partition"  # only with partition_by
SUPPORT_COLUMNS = (WEIGHT, GROUP, STRATEGY, PARTITION)
MANY_ROWS = 100_000


def release_unused(rows: int) -> None:
    """Arrow keeps freed memory for a while, so a few copies of many rows in turn would add up."""
    if rows > MANY_ROWS:
        pa.default_memory_pool().release_unused()


@dataclass(frozen=True)
class Pool:
    """Context rows as they reach Python: all of them, or a sample of very many."""

    frame: Frame
    position: Ints  # among the rows that DuckDB holds
    weight: Floats  # how many of the user's rows each stands for
    time: Floats  # in days; zeros without a time_col
    known_at: Floats  # when the label became known, which `horizon` puts after the time
    options: Options
    task: str = ""  # known once it is `labelled`

    @classmethod
    def of(cls, frame: Frame, options: Options) -> Pool:
        zeros = np.zeros(frame.rows)
        return cls(frame, np.arange(frame.rows), zeros + 1, zeros, zeros, options)

    def labelled(self, is_checked: bool = False) -> Pool | None:
        """The rows that have a label, sorted and with their task. None if there are none."""
        try:
            return self._labelled(is_checked)
        except NothingToLearnError:
            raise
        except DataError as error:  # with those of the features, which would come next
            # What stands beside a label's number would be a feature that no query has.
            error.fixes = [fix._replace(added=None) for fix in error.fixes]
            _, refusals = try_roles(() if is_checked else self.features, self.options)
            raise_together([error, *refusals.values()], is_of_context=not is_checked)
            raise

    def _labelled(self, is_checked: bool) -> Pool | None:
        label = label_column(self.frame, self.options.label_col, self.options.task)
        if label.is_empty:
            return None
        pool = self.updated([label])
        if label.values.null_count:
            pool = pool.take(np.flatnonzero(is_labelled(label)))
        pool = pool.take(pool.canonical_order())
        task = choose_task(
            pool.label, pool.features, self.options.task, is_checked or pool.is_stored
        )
        pool = replace(pool, task=task)
        if task == REGRESSION:
            as_written = self.label  # which is text where pool.label has been parsed
            check_no_total_row(as_written, pool.target.values, pool.features)
        return pool

    def __len__(self) -> int:
        return self.frame.rows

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

    @property
    def target(self) -> Target:
        return self.labels.target

    def guess(self, rows: int) -> Floats:
        """The classes' shares, or the mean, for that many rows: a prediction from no feature."""
        target = self.target
        labels = target.matrix() if target.is_classification else target.values[:, None]
        return np.tile(self.weight / self.weight.sum() @ labels, (rows, 1))

    def take(self, rows: Ints) -> Pool:
        release_unused(len(rows))
        per_row = (self.position[rows], self.weight[rows], self.time[rows], self.known_at[rows])
        return Pool(self.frame.take(rows), *per_row, self.options, self.task)

    def updated(self, columns: Iterable[Column]) -> Pool:
        return replace(self, frame=self.frame.updated(columns))

    def with_frozen_readers(self) -> Pool:
        """For a pool that will be split: each part then reads its text as the whole does."""
        return self.updated(map(freeze_reader, self.features))

    def canonical_order(self, by_name: bool = False) -> Ints:
        """Row numbers sorted by content. The columns decide in their own order, or by name."""
        features = sorted(self.features, key=lambda c: repr(c.key)) if by_name else self.features
        # Keys decide last, so that adding one changes no fold and no sample.
        keys = {column for column in features if is_key(column)}
        first = [column for column in features if column not in keys]
        return self.frame.order([*first, self.label, *(c for c in features if c in keys)])
