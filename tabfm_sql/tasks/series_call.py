"""What a task that reads series is given, and what such tasks share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tabfm_sql.models.base import Model
from tabfm_sql.runtime import memory
from tabfm_sql.series.history import History
from tabfm_sql.series.panel import Panel

BYTES_PER_FORECAST = 800  # its candidates, those of the backtest, and its row on the way to DuckDB


@dataclass(frozen=True)
class SeriesCall:
    models: list[Model]
    model_names: list[str]  # as the user wrote them
    history: History

    def panels(
        self, left_out: dict[int, str], copies: int = 1
    ) -> Iterator[tuple[Panel, int, bool]]:
        """Each with its horizon in steps, and whether it is the main one of its partition.

        Series that are in no panel are added to ``left_out``, with the reason.
        """
        partitions = list(self.history.partitions())
        self.history.release_rows()
        for panels, unread in partitions:
            left_out |= unread
            for panel in panels:
                horizon = self.history.horizon(panel.frequency)
                memory.require(
                    BYTES_PER_FORECAST * copies * horizon * self.history.keys.rows,
                    f"Forecasting {horizon:,} steps of {self.history.keys.rows:,} series",
                    "Shorten the horizon, or pass fewer series",
                )
                yield panel, horizon, panel is panels[0]


def struct(**columns: Any) -> pa.StructArray:
    """Rows from arrays, in which NaN is NULL. NumPy's are flattened."""
    arrays = [
        pa.array(each.ravel() if isinstance(each, np.ndarray) else each, from_pandas=True)
        for each in columns.values()
    ]
    return pa.StructArray.from_arrays(arrays, list(columns))


def lists(items: pa.Array, sizes: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.r_[0, np.cumsum(sizes)].astype(np.int32), items)
