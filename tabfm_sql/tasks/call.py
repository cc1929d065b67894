"""What a task is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tabfm_sql.context.partitions import Partitions
from tabfm_sql.data.arrays import Ints
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.schema import Schema
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options

# Values by the names of the declared columns. A column that is left out is NULL.
Row = dict[str, Any]
# Reads some of the context's columns from a batch of query rows.
ReadBatch = Callable[[list[Column]], Frame]
# For sets of a batch's rows, their columns: each an Arrow array, or one value for all of them.
ScoreBatch = Callable[[ReadBatch], Iterable[tuple[Ints, Row]]]


@dataclass(frozen=True)
class Call:
    """One call of an SQL function, whose context has been read."""

    models: list[Model]
    model_names: list[str]  # as the user wrote them
    schema: Schema  # of the context
    partitions: Partitions
    duckdb_version: str  # whose hash function draws the sample of a large pool

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def options(self) -> Options:
        return self.partitions.options
