"""Finds the features that only grow as time passes: a date, and counters such as an invoice number.

A query row that lies past all the context's values of one comes later than the context. What a
model has learnt about that feature may then mislead it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.features.encoders import Reader
from tabfm_sql.features.roles import Role

MIN_ROWS, MIN_COUNTER_VALUES = 20, 20
# The rank correlation with the time from which another date, or any number, counts as a clock.
DATE_IN_STEP, NUMBER_IN_STEP = 0.5, 0.95
JUDGED_ROWS = 2000


@dataclass(frozen=True)
class Clock:
    column: Column  # without its rows
    read: Reader
    latest: float  # in the context
    is_date: bool


def is_later(clocks: list[Clock], query: Frame) -> Flags:
    past = [clock.read(query.columns[clock.column.key]) > clock.latest for clock in clocks]
    return np.any([np.zeros(query.rows, bool), *past], axis=0)


def find_clocks(
    roles: dict[Column, Role], time: Floats | None
) -> tuple[list[Clock], Floats | None]:
    """The clocks, and each row's time: the given one, or else that of the main clock.

    That is the date whose values lie latest, as an order's date does beside a birth date. Without
    any date, it is a counter.
    """
    readers = {c: role.read for c, role in roles.items() if role.read and role.name != "flag"}
    if not readers or len(next(iter(readers)).values) < MIN_ROWS:
        return [], time
    dates = {c: read(c) for c, read in readers.items() if roles[c].name == "date"}
    if time is None:
        counters = (values for c, read in readers.items() if _is_counter(values := read(c)))
        latest = max(dates.values(), key=lambda v: np.nanmedian(np.unique(v)), default=None)
        if (time := next(counters, None) if latest is None else latest) is None:
            return [], None
        time = np.where(np.isnan(time), np.nanmin(time), time)
    some = np.linspace(0, len(time) - 1, min(JUDGED_ROWS, len(time))).astype(int)
    clocks = []
    for column, read in readers.items():
        values = dates[column] if column in dates else read(column)
        needed = DATE_IN_STEP if column in dates else NUMBER_IN_STEP
        if _rank_correlation(values[some], time[some]) > needed:
            clocks.append(
                Clock(column.without_rows(), read, float(np.nanmax(values)), column in dates)
            )
    return clocks, time


def _is_counter(values: Floats) -> bool:
    """Whole numbers that are spread evenly, and that either hardly repeat or leave hardly a gap."""
    if np.isnan(values).any() or (values[:8] % 1).any() or (values % 1).any():
        return False
    ordered = np.sort(values)
    distinct, span = np.count_nonzero(np.diff(ordered)) + 1, ordered[-1] - ordered[0]
    if distinct < max(MIN_COUNTER_VALUES, 0.95 * min(len(values), span + 1)):
        return False
    unevenness = np.abs((ordered - ordered[0]) / span - np.linspace(0, 1, len(values))).max()
    return bool(unevenness < 0.06 + 1 / np.sqrt(len(values)))


def _rank_correlation(a: Floats, b: Floats) -> float:
    filled = ~np.isnan(a)
    ranks = [np.searchsorted(np.sort(each[filled]), each[filled]) for each in (a, b)]
    if filled.sum() < 3 or not all(each.any() for each in ranks):
        return 0.0
    return float(np.corrcoef(np.array(ranks, float))[0, 1])
