"""The UDFs that a history streams through, and that hand its series to a task."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module

import numpy as np
import pyarrow as pa

from tabfm_sql.context.pool import release_unused
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.data.schema import Schema
from tabfm_sql.data.target import REGRESSION
from tabfm_sql.errors import ArgumentError, DataError
from tabfm_sql.names import fold, quote_name, quote_text, suggest
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.progress import set_stage
from tabfm_sql.series.history import History
from tabfm_sql.tasks.series_call import SeriesCall
from tabfm_sql.udf.advice import advising
from tabfm_sql.udf.arrow import to_frame
from tabfm_sql.udf.context_stream import BLOCK_BATCHES, lateral_join
from tabfm_sql.udf.functions import FORECAST
from tabfm_sql.udf.handles import Handles
from tabfm_sql.udf.request import Request
from tabfm_sql.udf.udf import arrow_type

BYTES_PER_CELL = 16  # that reading the series takes, beyond the rows that are held


class _Rows:
    """Some columns of a relation's batches. DuckDB's memory is let go after each block."""

    def __init__(
        self,
        schema: Schema,
        names: Iterable[str],
        exact: Iterable[str] = (),
        compact: Iterable[str] = (),
    ) -> None:
        self.schema, self._exact, self._compact = schema, {*map(fold, exact)}, {*map(fold, compact)}
        self._names = {*map(fold, names)} | self._exact | self._compact
        self._batches: list[pa.Array] = []
        self._blocks: list[Frame] = []
        self._count = 0

    def add(self, rows: pa.StructArray) -> None:
        self._batches.append(rows)
        self._count += len(rows)
        if len(self._batches) == BLOCK_BATCHES:
            self._join()
            memory.require(
                BYTES_PER_CELL * self._count * len(self._blocks[0].columns),
                f"Reading over {self._count:,} rows of the {self.schema.side}",
                "Pass fewer series or fewer steps of each",
            )

    def frame(self) -> Frame:
        """Empties it."""
        self._join()
        blocks, self._blocks, columns = self._blocks, [], []
        for key in list(blocks[0].columns) if blocks else ():
            column = blocks[0].columns[key].without_rows()
            parts = [block.columns.pop(key).values for block in blocks]
            if len({part.type for part in parts}) > 1:  # only some blocks could be made compact
                parts = [part.cast(pa.float64()) for part in parts]
            columns.append(replace(column, values=pa.concat_arrays(parts)))
            del parts
            release_unused(self._count)
        return Frame(columns, self._count)

    def _join(self) -> None:
        batches, self._batches = self._batches, []
        columns: list[Column] = []
        for at, name in enumerate(batches[0].type.names if batches else ()):
            if fold(name) in self._names:
                cells = pa.concat_arrays([batch.field(at) for batch in batches])
                own = pa.StructArray.from_arrays([cells], [name])
                parts = to_frame(own, self.schema, fold(name) in self._exact).columns.values()
                columns += map(_compact, parts) if fold(name) in self._compact else parts
        if batches:
            self._blocks.append(Frame(columns, sum(map(len, batches))))


def _compact(column: Column) -> Column:
    """Counts and whole seconds take 4 bytes, and other numbers 8, where a DECIMAL took 16."""
    if column.kind not in (Kind.INTEGER, Kind.FRACTION, Kind.INSTANT):
        return column
    values = column.values.cast(pa.float64(), safe=False)
    with suppress(pa.ArrowInvalid):
        values = values.cast(pa.uint32())
    return replace(column, values=values)


@dataclass
class _Stream:
    request: Request
    zone: str
    history: _Rows
    future: _Rows | None
    numbers: dict[bytes, int] = field(default_factory=dict)  # of the series, as they first came
    keys: list[pa.Array] = field(default_factory=list)  # of the latest batches
    series: list[np.ndarray] = field(default_factory=list)  # of the rows before those
    is_read: bool = False

    def number_rows(self) -> None:
        if self.keys:
            found = pa.concat_arrays(self.keys).dictionary_encode()
            distinct = found.dictionary.to_pylist()
            numbers = [self.numbers.setdefault(key, len(self.numbers)) for key in distinct]
            narrowest = np.min_scalar_type(len(self.numbers))
            self.series.append(np.array(numbers, narrowest)[found.indices])
            self.keys.clear()


_streams = Handles[_Stream]()


def start(
    request: pa.Array, history: pa.Array, future: pa.Array, statement: pa.Array, zone: pa.Array
) -> int:
    asked, past = Request.from_json(request[0].as_py()), Schema("history", history[0].as_py())
    options = asked.options
    past.check_options(options)
    for model in asked.models:
        model.version(REGRESSION)  # refuses one that is not installed or licensed
    ahead = Schema("future", future[0].as_py()) if future[0].is_valid else None
    covariates, time = _covariates(asked, past, ahead), options.time_col or ""
    rows = _Rows(past, covariates, compact=[time, options.label_col])
    is_needed = ahead and asked.function is FORECAST  # a backtest has the values in its history
    known = _Rows(ahead, [time, *covariates], options.series_keys) if ahead and is_needed else None
    return _streams.hold(_Stream(asked, zone[0].as_py(), rows, known), *statement[0].as_py())


def _covariates(request: Request, history: Schema, future: Schema | None) -> list[str]:
    options = request.options
    others = [options.label_col, options.time_col or "", *options.series_keys]
    others = [*map(fold, [*others, *(options.exclude or ())])]
    offered = options.features or (future.names if future else ())
    names = [name for name in offered if fold(name) not in others]
    if future is None:
        if names and request.function is FORECAST:
            raise ArgumentError(
                f"features has {quote_text(names[0])}, whose coming values must be known. Pass "
                "them as future := '...', with a row for each step."
            )
        return names
    for name in (options.time_col or "", *names):
        if name not in future:
            raise DataError(
                f"future has no column {quote_name(name)}. {suggest(name, future.names)}"
            )
        if name not in history:
            raise DataError(
                f"future has a column {quote_name(name)} that the history lacks, so its effect "
                f"cannot be learnt. Add it to the history, or leave it out of future. "
                + suggest(name, history.names)
            )
    return names


def hold_history(handle: pa.Array, keys: pa.Array, rows: pa.Array) -> pa.Array:
    """Only one call runs at a time."""
    stream = _streams[handle[0].as_py()]
    if stream.is_read:
        raise lateral_join()
    stream.history.add(rows)
    stream.keys.append(keys)
    if len(stream.keys) == BLOCK_BATCHES:
        stream.number_rows()
    return pa.repeat(True, len(rows))


def hold_future(handle: pa.Array, rows: pa.Array) -> pa.Array:
    if future := _streams[handle[0].as_py()].future:
        future.add(rows)
    return pa.repeat(True, len(rows))


def run(handle: pa.Array, series: pa.Array, _future_is_held: pa.Array) -> pa.Array:
    stream = _streams[handle[0].as_py()]
    request = stream.request
    if stream.is_read or len(series) > 1:
        raise lateral_join()
    stream.is_read = True
    set_stage("reading the series")
    task, declared = request.function.task, arrow_type(request.function.columns)
    with advising(request):
        call = SeriesCall(request.models, request.model_names, _history(stream, series.flatten()))
        parts = import_module(f"tabfm_sql.tasks.{task}").run(call)
        rows = pa.concat_arrays([part.cast(declared) for part in parts])
    return pa.ListArray.from_arrays([0, len(rows)], rows)


def _history(stream: _Stream, series: pa.StructArray) -> History:
    options = stream.request.options
    stream.number_rows()
    rows, future = stream.history.frame(), stream.future.frame() if stream.future else None
    if not rows.rows:
        before = f" before {options.as_of}" if options.as_of else ""
        raise DataError(f"The history has no rows with a time{before}. Give it some.")
    if future and not future.rows:
        raise DataError("future has no rows. Give it one for each step ahead, or leave it out.")
    arrived = [stream.numbers[key] for key in series.field("key").to_pylist()]
    renumbered = np.argsort(arrived).astype(np.min_scalar_type(len(arrived)))
    numbers = np.concatenate([renumbered[part] for part in stream.series])
    stream.series.clear()
    keys = Frame([], len(series))
    if options.series_keys:
        keys = to_frame(series.field("keys"), stream.history.schema, exact=True)
    partition = np.asarray(series.field("partition").dictionary_encode().indices)
    names, source = series.field("name").to_pylist(), stream.request.sources[0]
    return History(rows, numbers, keys, names, partition, options, stream.zone, source, future)
