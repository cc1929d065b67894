"""The UDFs that call a function's task, and turn what it gives into Arrow."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabfm_sql.data.frame import Frame
from tabfm_sql.data.schema import Schema
from tabfm_sql.errors import DataError, LimitError
from tabfm_sql.fitted.storage.table import FittedTable
from tabfm_sql.limits import MAX_TEST_ROWS
from tabfm_sql.names import quote_name, suggest
from tabfm_sql.options import Options
from tabfm_sql.runtime.memory import keep_freed_blocks
from tabfm_sql.tasks.call import Row, ScoreBatch
from tabfm_sql.udf.advice import advising
from tabfm_sql.udf.arrow import QueryBatches, with_exact_keys
from tabfm_sql.udf.context_stream import read_call
from tabfm_sql.udf.functions import FUNCTIONS, PLAIN_COLUMNS, Function
from tabfm_sql.udf.handles import Handles
from tabfm_sql.udf.outputs import PredictionColumns, outputs_of
from tabfm_sql.udf.request import Request
from tabfm_sql.udf.udf import arrow_type


class _Statement(NamedTuple):
    request: Request
    query: Schema
    batches: QueryBatches
    score: ScoreBatch


STATEMENTS = Handles[_Statement]()


def _run(function: Function, *arguments: object) -> Any:
    return import_module(f"tabfm_sql.tasks.{function.task}").run(*arguments)


def listing(name: pa.Array) -> list[Row]:
    return _run(FUNCTIONS[name[0].as_py()])


def table(stream: pa.Array, rows: pa.Array, *test_table: pa.Array) -> list[Row]:
    request, call = read_call(stream, rows)
    second = Schema("test table", test_table[0][0].as_py()) if test_table else None
    with advising(request, second):
        if len(request.function.relations) == 1:
            return _run(request.function, call)
        test = _read_test_table(call.options, second, test_table[1]) if second else None
        return _run(request.function, call, test)


def prepare(stream: pa.Array, rows: pa.Array, query_schema: pa.Array, statement: pa.Array) -> int:
    """Returns the handle with which `score` gets each batch of query rows."""
    return _start(*read_call(stream, rows), query_schema, statement)


def open_table(
    request: pa.Array,
    rows: pa.Array,
    signature: pa.Array,
    query_schema: pa.Array,
    statement: pa.Array,
) -> int:
    """The same for a fitted table. ``signature`` is the type of its column of that name."""
    asked = Request.from_json(request[0].as_py())
    fitted = FittedTable(rows.flatten(), asked.find_model)
    asked = replace(asked, options=fitted.partitions.options)
    asked.check_text_model()
    PredictionColumns(asked).check_signature(signature[0].as_py())
    return _start(asked, fitted, query_schema, statement)


def _start(request: Request, source: object, query_schema: pa.Array, statement: pa.Array) -> int:
    query = Schema("query", query_schema[0].as_py())
    for output in outputs_of(request).names():
        if output in query:
            raise DataError(
                f"The query already has a column {quote_name(output)}, which {request.name} adds. "
                f"Rename it, or write SELECT * EXCLUDE ({quote_name(output)})."
            )
    with advising(request, query):
        score_batch = _run(request.function, source, query)
    keep_freed_blocks()
    batches = QueryBatches(query, request.options.partition_by or ())
    return STATEMENTS.hold(_Statement(request, query, batches, score_batch), *statement[0].as_py())


def score(
    handle: pa.Array, rows: pa.Array, keys: pa.Array | None = None, is_plain: bool = False
) -> pa.Array:
    """Without ``keys``, the partitions' exact keys are among the ``rows``."""
    request, query, batches, score_batch = STATEMENTS[handle[0].as_py()]
    read = batches.reader(rows, rows if keys is None else keys)
    with advising(request, query):
        scored = [each for each in score_batch(read) if each[1]]
    returns = _PLAIN if is_plain else _struct_type(request.function)
    if len(scored) == 1 and np.array_equal(scored[0][0], np.arange(len(rows))):
        return _to_struct(scored[0][1], len(rows), returns)
    # A row that gets no result points at the NULL in front.
    parts, place, count = [pa.nulls(1, returns)], np.zeros(len(rows), np.int64), 1
    for at, columns in scored:
        parts.append(_to_struct(columns, len(at), returns))
        place[at], count = np.arange(count, count + len(at)), count + len(at)
    return pa.concat_arrays(parts).take(place)


score_plain = partial(score, is_plain=True)
_PLAIN = arrow_type(PLAIN_COLUMNS)


@cache
def _struct_type(function: Function) -> pa.StructType:
    return arrow_type(function.columns)


def _to_struct(columns: Row, rows: int, declared: pa.StructType) -> pa.Array:
    def array(field: pa.Field) -> pa.Array:
        value = columns.get(field.name)
        if value is None:
            return pa.nulls(rows, field.type)
        return (
            value if isinstance(value, pa.Array) else pa.repeat(pa.scalar(value, field.type), rows)
        )

    return pa.StructArray.from_arrays([*map(array, declared)], fields=list(declared))


def _read_test_table(options: Options, described: Schema, rows: pa.Array) -> Frame:
    for name in (options.label_col, *(options.partition_by or ())):
        if name not in described:
            raise DataError(
                f"The test table has no column {quote_name(name)}. {suggest(name, described.names)}"
            )
    cells, keys = rows.flatten().flatten()
    frame = with_exact_keys(cells, keys, described)
    if frame.rows > MAX_TEST_ROWS:
        raise LimitError(
            f"The test table is over the limit of {MAX_TEST_ROWS:,} rows. "
            "Test on a sample, as in 'FROM t USING SAMPLE 100000'."
        )
    return frame
