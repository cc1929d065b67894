"""Fills each gap with what the rest of its row predicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tabfm_sql.cleaning.dependence import determines_gaps
from tabfm_sql.cleaning.sample import ColumnModel, Keep, Sample
from tabfm_sql.cleaning.variables import Categorical, Numeric
from tabfm_sql.data.arrays import Ints
from tabfm_sql.data.frame import Frame
from tabfm_sql.features.roles import MAX_PLAIN_CATEGORIES
from tabfm_sql.features.text.spelling import TRUTH, plain
from tabfm_sql.names import quote_text


def fill_gaps(
    sample: Sample, frame: Frame, keep: Keep, notify: Callable[[str], None]
) -> Iterator[tuple[str, Ints, pa.Array]]:
    """For each column that it fills: its name, the rows, and their cells as text."""
    table = None
    for target in sample.chosen:
        variable = sample.variables[target]
        rows = np.flatnonzero(variable.gaps(frame.columns[variable.column.key]))
        if not len(rows):
            continue
        model = keep(target, partial(_fit, sample, target))
        if isinstance(model, str):
            notify(f"in a partition: {model}" if sample.options.partition_by else model)
            continue
        table = table or sample.read(frame)
        found = model.predict(table, rows)
        values = found[:, 0] if isinstance(variable, Numeric) else model.classes[found.argmax(1)]
        yield variable.column.name, rows, variable.write(values)


def _fit(sample: Sample, target: int) -> ColumnModel | str:
    """A model, or a notice of why the column keeps its gaps."""
    column = sample.variables[target].column
    if refusal := sample.refusal(target):
        return str(refusal)
    if not sample.options.columns and (reason := _reason_to_leave(sample, target)):
        return (
            f"{column.sql} {reason}, and is not filled. To fill it, name it: "
            f"columns := [{quote_text(column.name)}]."
        )
    return sample.fit(target, np.arange(sample.frame.rows), sample.rows.values[:, target])


def _reason_to_leave(sample: Sample, target: int) -> str | None:
    """Why a column's gaps may mean something."""
    variable, values = sample.variables[target], sample.rows.values[:, target]
    if isinstance(variable, Numeric) and variable.is_date:
        return "holds dates"
    is_gap = np.isnan(values)
    only = np.unique(values[~is_gap])
    if len(only) == np.count_nonzero(~is_gap) <= 2:
        return "has too few values to tell it from a key"
    if len(only) == 1:
        text = plain(variable.write(only)[0].as_py())
        if is_gap.mean() > 0.5 or TRUTH.get(text) or text in ("1", "x"):
            return "has only one value, so a gap may mean no"
    for other in sample.features:
        by = sample.variables[other]
        if other == target or (isinstance(by, Categorical) and by.count > MAX_PLAIN_CATEGORIES):
            continue  # a customer whose age is unknown has that gap in every row
        bins = sample.fine_bins[other]
        # A missing date says that nothing happened. So do gaps that most rows have in both columns,
        # as in a coupon and its discount.
        if (isinstance(by, Numeric) and by.is_date) or is_gap.mean() > 0.5:
            bins = bins + 1
        if determines_gaps(bins, is_gap[: len(bins)]):
            return f"has its gaps where {by.column.sql} says so"
    return None
