"""Finds an entity's own columns that were updated after the cutoffs that they are joined to.

A column such as last_order_at or lifetime_value holds today's value in every past example, and so
tells the model what came next.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.data.target import Target
from tabfm_sql.features.groups import value_codes
from tabfm_sql.features.inference import freeze_reader
from tabfm_sql.features.leaks import MIN_ROWS, explained_alone
from tabfm_sql.features.readers import NUMERIC, InstantReader
from tabfm_sql.names import quote_text

SIGNIFICANT = 5  # standard errors
# How much of a column one feature must explain at as_of, and how many times as much it must leave
# unexplained at an earlier cutoff.
EXPLAINED, TIMES_WORSE = 0.85, 2
MAX_CLASSES = 10


def hindsight_warnings(
    own: list[Column], history: list[Column], cutoff: Column, target: Column
) -> Iterator[str]:
    """The rows are entities at several cutoffs, and ``history`` has features of their events."""
    times, labels = _numbers(cutoff), _ranks(target)
    if not len(times):
        return
    features = np.array([*map(_numbers, history)])
    for column in map(_as_read, own):
        if column.kind is Kind.INSTANT and _differs(labels, _numbers(column), times):
            cause = "is often later than a past cutoff, and the label depends on whether it is"
        elif (at := _feature_at_as_of(column, features, times)) is not None:
            cause = f"follows {history[at].name} as it is at as_of, and not as it was before"
        else:
            continue
        yield (
            f"{column.sql} of entities {cause}. If it has been updated since, it is a leak that "
            f"gives the past labels away: write exclude := [{quote_text(column.name)}]."
        )


def _as_read(column: Column) -> Column:
    """Dates and numbers that are written as text, as the model will read them."""
    read = freeze_reader(column).frozen_reader
    if not read or read[0] is None:
        return column
    kind = Kind.INSTANT if isinstance(read[0], InstantReader) else Kind.FRACTION
    return replace(column, kind=kind, values=pa.array(read[0](column), from_pandas=True))


def _numbers(column: Column) -> Floats:
    return np.asarray(column.values.cast("float64", safe=False).to_numpy(zero_copy_only=False))


def _ranks(column: Column) -> Floats:
    """Equal values share their mean rank, and NULL is NaN."""
    low, high = (np.asarray(pc.rank(column.values, tiebreaker=end)) for end in ("min", "max"))
    return np.where(column.values.is_valid(), (low + high) / 2, np.nan)


def _differs(labels: Floats, dates: Floats, cutoffs: Floats) -> bool:
    """Whether, within a cutoff, the labels differ by whether the date had come by then."""
    is_known = ~np.isnan(labels)
    at = np.unique(cutoffs[is_known], return_inverse=True)[1]

    def centred(values: Floats | Flags) -> Floats:
        return values - (np.bincount(at, values) / np.bincount(at))[at]

    x, y = centred((dates >= cutoffs)[is_known]), centred(labels[is_known])
    return bool(len(at) and abs(x @ y) > SIGNIFICANT * np.sqrt(x @ x) * y.std() > 0)


def _feature_at_as_of(column: Column, features: Floats, cutoffs: Floats) -> int | None:
    """The feature, if any, that all but fixes the column at the last cutoff, and not earlier."""
    distinct = np.unique(cutoffs)
    now, then = (
        _explained(column, features, cutoffs == cutoff)
        for cutoff in (distinct[-1], distinct[(len(distinct) - 1) // 2])
    )
    best = int(np.nan_to_num(now).argmax())
    left_now, left_then = 1 - now[best], 1 - np.nan_to_num(then).max()
    is_updated = now[best] > EXPLAINED and left_then > max(TIMES_WORSE * left_now, 0.01)
    return best if is_updated and not np.isnan(then[best]) else None


def _explained(column: Column, features: Floats, is_judged: Flags) -> Floats:
    """For each feature, the share of the column's variation that it explains alone."""
    rows = np.flatnonzero(is_judged & np.asarray(column.values.is_valid()))
    rows = np.random.default_rng(0).permutation(rows)  # or equal values would keep their order
    codes = np.unique(value_codes(column)[rows], return_inverse=True)[1]
    count, unknown = len(np.unique(codes)), np.full(len(features), np.nan)
    if len(rows) < MIN_ROWS or count < 2:
        return unknown
    if column.kind in (*NUMERIC, Kind.INSTANT) and count > 2:
        return explained_alone(features[:, rows], Target.of_numbers(_ranks(column)[rows]))
    if count > MAX_CLASSES:
        return unknown
    return explained_alone(features[:, rows], Target.of_classes(codes, count))
