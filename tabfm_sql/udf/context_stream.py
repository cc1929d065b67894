"""The UDFs that a context streams through, and the reading of what they let pass."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tabfm_sql.context.partitions import Partitions
from tabfm_sql.context.pool import SUPPORT_COLUMNS, WEIGHT, Pool, release_unused
from tabfm_sql.context.selection import rows_wanted
from tabfm_sql.context.stream import RowHashes, StreamSampler
from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Frame, Kind
from tabfm_sql.data.schema import Schema
from tabfm_sql.data.target import REGRESSION
from tabfm_sql.errors import ArgumentError, LimitError
from tabfm_sql.features.plan import check_width
from tabfm_sql.limits import MAX_TEXT_BYTES
from tabfm_sql.options import Options
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.progress import set_stage
from tabfm_sql.tasks.call import Call
from tabfm_sql.udf.arrow import with_exact_keys
from tabfm_sql.udf.context_sql import content_names
from tabfm_sql.udf.events.defaults import with_defaults_for_examples
from tabfm_sql.udf.handles import Handles
from tabfm_sql.udf.request import Request

# In the copies that DuckDB and Arrow make of the rows let through.
BYTES_PER_CELL, COPIES_OF_TEXT = 50, 5
BLOCK_BATCHES = 32  # are joined as they come, so that DuckDB can use their memory again


@dataclass
class _Stream:
    request: Request
    schema: Schema
    duckdb_version: str
    row_bytes: int
    sampler: StreamSampler | None  # until the rows have been read
    admitted: int = 0
    text_bytes: int = 0  # of the admitted rows
    free_bytes: int | None = None
    blocks: list[pa.Array] = field(default_factory=list)
    batches: list[pa.Array] = field(default_factory=list)


_streams = Handles[_Stream]()


def start(request: pa.Array, schema: pa.Array, statement: pa.Array, version: pa.Array) -> int:
    asked, described = Request.from_json(request[0].as_py()), Schema("context", schema[0].as_py())
    options = asked.options
    described.check_options(options)
    wanted = max(rows_wanted(options, model) for model in asked.models)
    sampler = StreamSampler(
        wanted,
        options.seed,
        content_names(options, described.names),
        by_recency=bool(options.half_life),
    )
    row_bytes = BYTES_PER_CELL * (described.count_cells(options) + 4)
    stream = _Stream(asked, described, version[0].as_py(), row_bytes, sampler)
    return _streams.hold(stream, *statement[0].as_py())


def admit(handle: pa.Array, hashes: pa.Array, cells: pa.Array) -> pa.Array:
    """For each row its random draw in [0, 1) if DuckDB should hold on to it, and else 1."""
    stream = _streams[handle[0].as_py()]
    if (sampler := stream.sampler) is None:
        raise lateral_join()
    draw = sampler.draw(cells.values.to_numpy().reshape(len(cells), -1))
    keep = sampler.admit(_read_hashes(hashes, draw, stream.request.options)[0])
    if WEIGHT in stream.schema:  # a stored support is used whole
        keep[:] = True
    stream.admitted += int(np.count_nonzero(keep))
    stream.text_bytes += int(hashes.field("text_bytes").to_numpy().sum(where=keep))
    _check_size(stream, sampler)
    return pa.Array.from_buffers(
        pa.float64(), len(draw), [None, pa.py_buffer(np.maximum(draw, ~keep))]
    )


def hold(handle: pa.Array, passed: pa.Array) -> pa.Array:
    """Keeps a batch of the admitted rows. Only one call runs at a time, as with `admit`."""
    stream = _streams[handle[0].as_py()]
    stream.batches.append(passed)
    if len(stream.batches) == BLOCK_BATCHES:
        stream.blocks.append(_joined(stream.batches))
    return pa.repeat(True, len(passed))


def _joined(arrays: list[pa.Array]) -> pa.Array:
    """Empties the list."""
    whole = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    arrays.clear()
    return whole


def read_call(handle: pa.Array, passed: pa.Array) -> tuple[Request, Call]:
    """From the two arguments with which every other UDF gets its context."""
    stream = _streams[handle[0].as_py()]
    request, sampler, stream.sampler = stream.request, stream.sampler, None
    if sampler is None or len(passed) > 1:
        raise lateral_join()
    set_stage("reading the context")
    stream.blocks += [_joined(stream.batches)] if stream.batches else []
    options = request.options
    cells, keys, hashed, draw = _joined(stream.blocks or [passed.flatten()]).flatten()
    release_unused(len(cells))
    frame = with_exact_keys(cells, keys, stream.schema)
    del cells, keys
    release_unused(frame.rows)
    _check_frame(frame, options)
    if request.as_bigquery and frame.named(options.label_col)[0].kind is Kind.INTEGER:
        options = replace(options, task=REGRESSION)
    hashes, days = _read_hashes(hashed, draw.to_numpy(), options)
    known_at = hashed.field("known_at").to_numpy() if options.horizon else days
    pool = replace(Pool.of(frame, options), time=days, known_at=known_at)
    if frame.rows and WEIGHT not in stream.schema:
        kept, chance = sampler.finalize_sample(hashes)
        is_whole = np.array_equal(kept, pool.position)
        pool = replace(pool if is_whole else pool.take(kept), weight=1 / chance)
    pool = with_defaults_for_examples(pool, stream.schema)
    models, names = request.models, request.model_names
    return request, Call(models, names, stream.schema, Partitions(pool), stream.duckdb_version)


def lateral_join() -> ArgumentError:
    return ArgumentError(
        "A relation argument cannot refer to the columns of an outer query, as in a LATERAL "
        "join. Pass all the rows at once, and use partition_by for a context of each group."
    )


def _check_size(stream: _Stream, sampler: StreamSampler) -> None:
    if stream.text_bytes > MAX_TEXT_BYTES:
        raise LimitError(
            f"The context has over {memory.show_bytes(MAX_TEXT_BYTES)} of text, which is the "
            "limit. Only the first 1,000 characters of a text count, so shorten long ones, as in "
            "left(notes, 1000). Or exclude them, or lower max_context."
        )
    held = stream.admitted * stream.row_bytes + COPIES_OF_TEXT * stream.text_bytes + sampler.nbytes
    if stream.free_bytes is None and held > memory.UNCHECKED_BYTES:
        stream.free_bytes = memory.free_bytes()
    if stream.free_bytes is not None and held > stream.free_bytes:
        raise LimitError(
            f"More than {stream.admitted:,} rows of the context would have to be held, with 8 "
            "bytes for each other row, and no more fit in the free memory. Lower max_context, or "
            "pass fewer partitions, rows or columns."
        )


def _read_hashes(hashes: pa.Array, draw: Floats, options: Options) -> tuple[RowHashes, Floats]:
    row, partition, label, days = (hashes.field(at).to_numpy() for at in range(4))
    recency = days * (np.log(2) / options.half_life) if options.half_life else days
    return RowHashes(row, partition, label, recency, draw), days


def _check_frame(frame: Frame, options: Options) -> None:
    others = [*options.not_features, *SUPPORT_COLUMNS]
    check_width(len(frame.columns) - sum(len(frame.named(name)) for name in others))
    if options.time_col is None:
        return
    time = frame.named(options.time_col)[0]
    if len(time.path) > 1 or time.kind not in (Kind.INSTANT, Kind.INTEGER, Kind.FRACTION):
        raise time.refuse(
            f"is the time_col but is {time.sql_type[:60]}",
            f"Make it a date, a timestamp or a number, as in {time.sql}::TIMESTAMP for text such "
            f"as '2025-01-31', or strptime({time.sql}, '%d/%m/%Y') for '31/01/2025'",
        )
    if options.as_of and options.is_as_of_a_number == (time.kind is Kind.INSTANT):
        raise time.refuse(
            f"is the time_col and is {time.sql_type}, but as_of is {options.as_of}",
            "Give both as dates or timestamps, or both as numbers",
        )
    if (options.horizon or "").startswith("INTERVAL") and time.kind is not Kind.INSTANT:
        raise time.refuse(
            f"is the time_col and is {time.sql_type}, but horizon is an INTERVAL",
            "Give horizon as a number in the column's own unit",
        )
