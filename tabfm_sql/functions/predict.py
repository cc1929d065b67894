"""The two UDFs behind AI_PREDICT: one takes the context, the other each batch of query rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabfm_sql import activity
from tabfm_sql.errors import DataError, quote_name, quote_text, suggest
from tabfm_sql.features.frame import Frame, Kind
from tabfm_sql.features.labels import REGRESSION
from tabfm_sql.functions.arrow import to_frame
from tabfm_sql.functions.handles import Handles
from tabfm_sql.functions.request import Request
from tabfm_sql.functions.schema import Schema
from tabfm_sql.functions.udfs import SCORED
from tabfm_sql.prediction.problem import Problem, find_problem


@dataclass(frozen=True)
class Statement:
    problem: Problem
    query: Schema


_statements = Handles[Statement]()


def read_context(
    request: pa.Array, schema: pa.Array, rows: pa.Array
) -> tuple[Request, Schema, Frame]:
    """The three arguments with which the planner passes a context."""
    call = Request.from_json(request[0].as_py())
    context = Schema("context", schema[0].as_py())
    context.check_options(call.options)
    frame = to_frame(rows.flatten(), context)
    if call.as_bigquery and frame.named(call.options.label_col)[0].kind is Kind.INTEGER:
        call = replace(call, options=replace(call.options, task=REGRESSION))
    return call, context, frame


def fit(
    request: pa.Array, schema: pa.Array, rows: pa.Array, query_schema: pa.Array, caller: pa.Array
) -> str:
    call, _, frame = read_context(request, schema, rows)
    query = Schema("query", query_schema[0].as_py())
    for suffix in ("", "_probs"):
        if (output := f"predicted_{call.options.label_col}{suffix}") in query:
            raise DataError(
                f"The query already has a column {quote_name(output)}, which AI_PREDICT adds. "
                f"Rename it, or write SELECT * EXCLUDE ({quote_name(output)})."
            )
    problem = find_problem(call.model, frame, call.options)
    for column in problem.columns:
        if column.name not in query:
            raise DataError(
                f"The query has no column {quote_name(column.name)}, which is a feature of the "
                f"context. Add it, or write exclude := [{quote_text(column.name)}]. "
                + suggest(column.name, query.names)
            )
    return _statements.hold(Statement(problem, query), *caller[0].as_py())


def score(handle: pa.Array, rows: pa.Array) -> pa.Array:
    statement = _statements[handle[0].as_py()]
    problem = statement.problem
    frame = to_frame(rows, statement.query, {str(column.key[0]) for column in problem.columns})
    for column in problem.columns:
        if column.key not in frame.columns:
            raise column.refuse(
                f"is a feature of the context, but the query's {quote_name(column.name)} is "
                + statement.query.types[str(column.key[0])][:80],
                "Give both sides the same type",
            )
    predicted = problem.predict(frame)
    activity.scored(frame.rows)
    count, width = predicted.shape
    fields = [pa.nulls(count, field.type) for field in SCORED]
    if problem.labels.classes:
        classes = pa.array(problem.labels.classes)
        fields[0] = classes.take(predicted.argmax(1))
        offsets = pa.array(np.arange(count + 1) * width, pa.int32())
        keys = classes.take(np.tile(np.arange(width), count))
        fields[1] = pa.MapArray.from_arrays(offsets, keys, predicted.ravel())
    else:
        fields[2] = pa.array(predicted[:, 0])
    return pa.StructArray.from_arrays(fields, fields=list(SCORED))
