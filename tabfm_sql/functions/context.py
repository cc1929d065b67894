"""The UDFs that a context streams through, and the reading of what they let pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabfm_sql import activity, memory
from tabfm_sql.arrays import Floats
from tabfm_sql.errors import ArgumentError, LimitError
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

BYTES_PER_CELL = 50  # in the copies that DuckDB and Arrow make of the rows let through


@dataclass(frozen=True)
class Context:
    request: Request
    schema: Schema
    rows: Rows


@dataclass
class _Stream:
    request: Request
    schema: Schema
    thinning: Thinning
    row_bytes: int
    admitted: int = 0
    most: int | None = None
    is_read: bool = False


_streams = Handles[_Stream]()


def stream(request: pa.Array, schema: pa.Array, statement: pa.Array) -> int:
    call, described = Request.from_json(request[0].as_py()), Schema("context", schema[0].as_py())
    options = call.options
    described.check_options(options)
    wanted = max(rows_wanted(options, model) for model in call.models)
    thinning = Thinning(wanted, options.seed, by_recency=bool(options.half_life))
    row_bytes = BYTES_PER_CELL * (described.count_cells(options) + 4)
    return _streams.hold(_Stream(call, described, thinning, row_bytes), *statement[0].as_py())


def admit(handle: pa.Array, marks: pa.Array) -> pa.Array:
    flow = _streams[handle[0].as_py()]
    keep = flow.thinning.admit(_read_marks(marks, flow.request)[0])
    flow.admitted += int(np.count_nonzero(keep))
    _check_memory(flow)
    return pa.array(keep)


def read_context(handle: pa.Array, passed: pa.Array) -> Context:
    """The two arguments with which every other UDF gets its context."""
    flow = _streams[handle[0].as_py()]
    if flow.is_read or len(passed) > 1:
        raise ArgumentError(
            "A relation argument cannot refer to the columns of an outer query, as in a LATERAL "
            "join. Pass all the rows at once, and use partition_by for a context of each group."
        )
    flow.is_read, request = True, flow.request
    activity.stage("reading the context")
    cells, marked = passed.flatten().flatten()
    frame = to_frame(cells, flow.schema)
    _check_frame(frame, request)
    marks, days = _read_marks(marked, request)
    rows = Rows(frame, np.arange(frame.rows), np.ones(frame.rows), days)
    if frame.rows and WEIGHT not in flow.schema:
        kept, chance = flow.thinning.settle(marks)
        whole = np.array_equal(kept, rows.position)
        rows = replace(rows if whole else rows.take(kept), weight=1 / chance)
    if request.as_bigquery and frame.named(request.options.label_col)[0].kind is Kind.INTEGER:
        request = replace(request, options=replace(request.options, task=REGRESSION))
    return Context(request, flow.schema, rows)


def _check_memory(flow: _Stream) -> None:
    if flow.most is None and flow.admitted * flow.row_bytes > 10**8:
        flow.most = memory.free_bytes() // flow.row_bytes
    if flow.most is not None and flow.admitted > flow.most:
        raise LimitError(
            f"More than {flow.most:,} rows of the context would have to be held, and no more fit "
            "in the free memory. Lower max_context, or pass fewer partitions, rows or columns."
        )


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
