"""AI_IMPUTE: each row with its gaps filled."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tabfm_sql.cleaning.imputer import fill_gaps
from tabfm_sql.cleaning.sample import Keep, Sample
from tabfm_sql.data.frame import Frame
from tabfm_sql.data.schema import Schema
from tabfm_sql.tasks.call import Call, Row, ScoreBatch
from tabfm_sql.tasks.cleaning import by_partition


def run(call: Call, query: Schema) -> ScoreBatch:
    return by_partition(call, _filled_cells, is_for_anomalies=False)


def _filled_cells(sample: Sample, frame: Frame, keep: Keep, notify: Callable[[str], None]) -> Row:
    """For each row, a list of its filled columns and a list of their cells."""
    if not (fills := list(fill_gaps(sample, frame, keep, notify))):
        return {}
    names, rows, cells = zip(*fills, strict=True)
    row, column = np.concatenate(rows), np.repeat(np.arange(len(names)), [*map(len, rows)])
    order = np.argsort(row, kind="stable")
    offsets = pa.array(np.searchsorted(row[order], np.arange(frame.rows + 1)), pa.int32())
    return {
        "imputed": pa.ListArray.from_arrays(offsets, pa.array(names).take(column[order])),
        "cells": pa.ListArray.from_arrays(offsets, pa.concat_arrays(cells).take(order)),
    }
