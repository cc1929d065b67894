"""The UDFs that a context streams through, and the reading of what they let pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabfm_sql import activity
from tabfm_sql.arrays import Floats
from tabfm_sql.features.frame import Frame, Kind
from tabfm_sql.features.labels import REGRESSION
from tabfm_sql.features.plan import check_width
from tabfm_sql.functions.arrow import to_frame
from tabfm_sql.functions.handles import Handles
from tabfm_sql.functions.request import Request
from tabfm_sql.functions.schema import Schema
from tabfm_sql.support.pool import SUPPORT_COLUMNS, WEIGHT, Rows
from tabfm_sql.support.selection import rows_wanted
from tabfm_sql.support.stream import Marks, Thinning


@dataclass(frozen=True)
class Context:
    request: Request
    schema: Schema
    rows: Rows


_streams = Handles[tuple[Request, Thinning]]()


def stream(request: pa.Array, statement: pa.Array) -> int:
    call = Request.from_json(request[0].as_py())
    options = call.options
    wanted = max(rows_wanted(options, model.max_context) for model in call.models)
    thinning = Thinning(wanted, options.seed, by_recency=bool(options.half_life))
    return _streams.hold((call, thinning), *statement[0].as_py())


def admit(handle: pa.Array, marks: pa.Array) -> pa.Array:
    request, thinning = _streams[handle[0].as_py()]
    return pa.array(thinning.admit(_read_marks(marks, request)[0]))


def read_context(handle: pa.Array, schema: pa.Array, passed: pa.Array) -> Context:
    """The three arguments with which every other UDF gets its context."""
    request, thinning = _streams.pop(handle[0].as_py())
    activity.stage("reading the context")
    described = Schema("context", schema[0].as_py())
    described.check_options(request.options)
    cells, marked = passed.flatten().flatten()
    frame = to_frame(cells, described)
    _check_frame(frame, request)
    marks, days = _read_marks(marked, request)
    rows = Rows(frame, np.arange(frame.rows), np.ones(frame.rows), days)
    if frame.rows and WEIGHT not in described:
        kept, chance = thinning.settle(marks)
        rows = replace(rows.take(kept), weight=1 / chance)
    if request.as_bigquery and frame.named(request.options.label_col)[0].kind is Kind.INTEGER:
        request = replace(request, options=replace(request.options, task=REGRESSION))
    return Context(request, described, rows)


def _read_marks(marks: pa.Array, request: Request) -> tuple[Marks, Floats]:
    row, partition, label, days = (part.to_numpy() for part in marks.flatten())
    half_life = request.options.half_life
    return Marks(row, partition, label, days * (np.log(2) / half_life) if half_life else days), days


def _check_frame(frame: Frame, request: Request) -> None:
    options = request.options
    others = [*options.not_features, *SUPPORT_COLUMNS]
    check_width(len(frame.columns) - sum(len(frame.named(name)) for name in others))
    if options.time_col is None:
        return
    time = frame.named(options.time_col)[0]
    if len(time.path) > 1 or time.kind not in (Kind.INSTANT, Kind.INTEGER, Kind.FRACTION):
        raise time.refuse(
            f"is the time_col but is {time.sql_type[:60]}",
            f"Make it a date, a timestamp or a number, as in {time.sql}::TIMESTAMP",
        )
    if options.as_of and options.as_of.startswith("TIMESTAMP") != (time.kind is Kind.INSTANT):
        raise time.refuse(
            f"is the time_col and is {time.sql_type}, but as_of is {options.as_of}",
            "Give both as dates or timestamps, or both as numbers",
        )
