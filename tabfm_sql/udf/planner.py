"""Writes the SQL that runs in a public macro's place. It sees the arguments, but no schema."""

from __future__ import annotations

import string
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tabfm_sql.errors import ArgumentError
from tabfm_sql.limits import MAX_TEST_ROWS
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import NO_LABEL, UNSET, Options
from tabfm_sql.udf.advice import advising
from tabfm_sql.udf.cleaning_sql import SeriesAnomaliesSql, asks_for_series, with_bounded_sample
from tabfm_sql.udf.context_sql import (
    ContextSql,
    label_sql,
    row_and_keys,
    schema_of,
    with_named_columns,
)
from tabfm_sql.udf.events.arguments import Arguments
from tabfm_sql.udf.events.examples_sql import ExamplesSql
from tabfm_sql.udf.functions import PREDICT, SERIES_ANOMALIES, Function, Shape
from tabfm_sql.udf.outputs import (
    ANCHOR,
    CHECKED,
    LABEL,
    RESULT,
    SCORED,
    PredictionColumns,
    outputs_of,
)
from tabfm_sql.udf.relations import read_relation
from tabfm_sql.udf.request import BIGQUERY_FORECAST, Request, function_named
from tabfm_sql.udf.score_sql import score_sql
from tabfm_sql.udf.series_sql import SeriesSql, bigquery_model, series_options
from tabfm_sql.udf.udf import sql_type


def plan(
    name: pa.Array, model: pa.Array, relations: pa.Array, options: pa.Array, caller: pa.Array
) -> str:
    function = function_named(name[0].as_py())
    if function.shape is Shape.LISTING:
        rows = f"tabfm_value({function.udf}('{function.name}'))"
        return f"SELECT unnest({rows}, recursive := true)"
    if function.shape is Shape.SCORED_ROWS:
        request = Request(function.name, [], Options(), caller[0].as_py())
        texts = relations[0].as_py()
        both = [read_relation(texts[each], each, request.caller) for each in function.relations]
        request = replace(request, sources=[relation.source for relation in both])
        return score_sql(request, *(relation.sql() for relation in both))
    if function.shape is Shape.SERIES:
        return _series_sql(name[0].as_py(), model[0].as_py(), relations, options, caller)

    if "events" in function.relations:
        arguments = Arguments.read(relations[0].as_py(), _given(options), caller[0].as_py())
        return _events_sql(function, model[0].as_py(), ExamplesSql(arguments), caller[0].as_py())
    names = _model_names(model[0].as_py(), function.takes_several_models)
    given = ({"label_col": NO_LABEL} if function.is_unsupervised else {}) | _given(options)
    request = Request(name[0].as_py(), names, Options.parse(given), caller[0].as_py())
    if request.options.folds == 1:  # which only a backtest can have
        raise ArgumentError("folds must be a whole number from 2 to 100, not 1.")
    if function.is_unsupervised and asks_for_series(request.options):
        request = replace(request, name=SERIES_ANOMALIES.name)
        request, (table,) = _read_relations(request, relations[0].as_py())
        return SeriesAnomaliesSql(request, table).rows_sql()
    for each in request.models:
        each.check(request.options)
    request, (first, *second) = _read_relations(request, relations[0].as_py())
    if function.is_unsupervised:
        request, second = with_bounded_sample(request), [first]
    context = ContextSql(request, first)
    if function.shape is Shape.QUERY_ROWS:
        return _query_rows_sql(context, *second)
    if function.shape is Shape.CONTEXT_ROWS:
        return _context_rows_sql(context)
    return _table_sql(context, *second)


def _series_sql(
    name: str, model: Any, relations: pa.Array, options: pa.Array, caller: pa.Array
) -> str:
    given = _given(options)
    model = bigquery_model(model) if name == BIGQUERY_FORECAST else model
    names = _model_names(model, function_named(name).takes_several_models)
    request = Request(name, names, series_options(name, given), caller[0].as_py())
    _ = request.models  # refuses a name that is none
    request, sources = _read_relations(request, relations[0].as_py())
    return SeriesSql(request, *sources).sql(bool(given.get("with_history")))


def _events_sql(function: Function, model: Any, made: ExamplesSql, caller: str) -> str:
    """AI_PREDICT_NEXT is AI_PREDICT on the rows of AI_EXAMPLES."""
    if function.shape is Shape.EXAMPLES:
        return f"WITH {made.ctes} FROM {made.examples}"
    request = Request(function.name, _model_names(model, False), made.options, caller)
    request.models[0].check(request.options)
    scored = _query_rows_sql(ContextSql(request, made.context), made.query)
    return f"WITH {made.ctes} {made.without_features(scored)}"


def _read_relations(request: Request, texts: dict[str, object]) -> tuple[Request, list[str]]:
    """The request with its sources, and the SQL of each relation that was passed."""
    options, caller, (first, *others) = request.options, request.caller, request.function.relations
    context = read_relation(texts[first], first, caller, options.label_col, options.time_col)
    # A query's rows all pass through, and its time_col is read only as a feature.
    is_query = request.function.shape is Shape.QUERY_ROWS
    label = None if is_query else options.label_col
    time = None if is_query and options.time_col in options.not_features else options.time_col
    relations = [context] + [
        read_relation(texts[name], name, caller, label, time, context, options.series_keys)
        for name in others
        if is_query or texts[name] != UNSET
    ]
    request = replace(request, sources=[relation.source for relation in relations])
    with advising(request):
        rows = context.sql()
    return request, [rows, *(relation.sql() for relation in relations[1:])]


def _given(options: pa.StructArray) -> dict[str, Any]:
    """The options as Python values."""
    given = {}
    for field, values in zip(options.type, options.flatten(), strict=True):
        if pa.types.is_timestamp(field.type) and field.type.tz:  # Python lacks zones such as 'PST'
            values = values.cast(pa.timestamp(field.type.unit, "+00:00"))
        try:
            given[field.name] = values[0].as_py()
        except (OverflowError, ValueError):
            raise ArgumentError(
                f"{field.name} must be a date or a timestamp in the years 1 to 9999."
            ) from None
    return given


def _model_names(model: Any, several: bool) -> list[str]:
    names = model if several and isinstance(model, list) else [model]
    if not names or not all(isinstance(name, str) for name in names):
        raise ArgumentError("model must be a name such as 'tabfm-mini'. AI_MODELS() lists them.")
    return list(names)


def _shown(request: Request, *left_out: str) -> list[str]:
    """The declared columns that this call returns."""
    function = request.function
    absent = {*left_out, None if request.options.partition_by else function.partition_column}
    return [quote_name(name) for name in function.columns if name not in absent]


def _table_sql(context: ContextSql, test_table: str | None = None) -> str:
    request, arguments = context.request, context.arguments()
    if test_table:
        named = with_named_columns(test_table, request.options)
        rows = f"SELECT {{{row_and_keys(request.options)}}} AS row FROM {named}"
        arguments += f", {schema_of(test_table)}"
        arguments += f", (SELECT list(row) FROM ({rows} LIMIT {MAX_TEST_ROWS + 1}))"
    shown, typed = [f"__tabfm_row.{name}" for name in _shown(request)], ""
    if request.function.predicts_label:
        shown.append(f"{PredictionColumns(request).signature_sql()} AS signature")
        scored = f"NULL::{sql_type(PREDICT.columns)}"
        typed = f", {_like_label(request)} AS {LABEL}, {scored} AS {SCORED}"
    return f"""
        WITH {context.ctes}
        SELECT {", ".join(shown)} FROM (
            SELECT unnest(found) AS __tabfm_row, *
            FROM (
                SELECT tabfm_value({request.function.udf}({arguments})) AS found {typed}
                FROM __tabfm_rows
            )
        )"""


def _like_label(request: Request) -> str:
    """Only its type matters. Nothing can be cast to the type of a bare NULL."""
    return f"replace_type(first({label_sql(request.options)}), NULL, NULL::VARCHAR)"


def _context_rows_sql(context: ContextSql) -> str:
    """The rows stay in DuckDB, and so keep their types. The UDF only points at them."""
    request = context.request
    call = (
        f"{request.function.udf}({context.arguments('list_transform(held, lambda r: r.passed)')})"
    )
    added = ", ".join(f"__tabfm_pick.{name}" for name in _shown(request, "position"))
    both = f"SELECT {context.passed} AS passed, {context.whole} AS whole FROM __tabfm_rows"
    return f"""
        WITH {context.ctes}
        SELECT __tabfm_row.*, {added}
        FROM (
            SELECT unnest(list_select(held, list_transform(picks, lambda p: p.position))).whole
                    AS __tabfm_row,
                unnest(picks) AS __tabfm_pick
            FROM (
                SELECT held, tabfm_value({call}) AS picks
                FROM (SELECT list({{passed: passed, whole: whole}}) AS held FROM ({both}))
            )
        )"""


def _query_rows_sql(context: ContextSql, query: str) -> str:
    request, options = context.request, context.request.options
    fit = f"tabfm_prepare({context.arguments()}, {schema_of(query)}, {context.statement})"
    # The query's label stays out of the UDF.
    anchor, key, number = ANCHOR, "__tabfm_key", "__tabfm_number"
    wanted = f"NOT {_is_among([*options.not_features, *(options.exclude or ()), key, number])}"
    if options.features:
        wanted += f" AND {_is_among(options.features)}"
    wanted += f" OR {_is_among([anchor, *(options.group_by or ()), *(options.columns or ())])}"
    rows, in_order = f"SELECT *, NULL AS {anchor} FROM {query}", ""
    ours = [anchor, LABEL, SCORED]
    if options.partition_by:
        # Scored one partition after another, each needs its context once, whatever the cache holds.
        keys = f"*COLUMNS(lambda c: {_is_among([*options.partition_by, anchor])})"
        rows = f"""
            SELECT *, tabfm_keys(struct_pack({keys})) AS {key}, row_number() OVER () AS {number}
            FROM ({rows}) ORDER BY hash({key})"""
        in_order = f"ORDER BY {number} ASC"  # whatever default_order is
        ours += [key, number]
    return f"""
        WITH {context.ctes},
        __tabfm_fitted AS MATERIALIZED (
            SELECT tabfm_value({fit}) AS handle, {_like_label(request)} AS label
            FROM __tabfm_rows
        )
        SELECT {outputs_of(request).passed(f"* EXCLUDE ({', '.join(map(quote_name, ours))})")},
            unnest({outputs_of(request).sql()})
        FROM (
            SELECT * EXCLUDE ({RESULT}), {CHECKED}, (SELECT label FROM __tabfm_fitted) AS {LABEL}
            FROM (
                SELECT *, {outputs_of(request).udf()}(
                    (SELECT handle FROM __tabfm_fitted),
                    tabfm_row(struct_pack(*COLUMNS(lambda c: {wanted}))),
                    {key if options.partition_by else "NULL"}
                ) AS {RESULT}
                FROM ({rows})
                -- The context is checked even where only query columns are selected.
                WHERE (SELECT handle FROM __tabfm_fitted) IS NOT NULL
            )
        )
        {in_order}"""


def _is_among(names: Iterable[str]) -> str:
    """Whether the column name ``c`` is one of these."""
    folded = f"translate(c, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"
    return f"list_contains([{', '.join(quote_text(fold(name)) for name in names)}], {folded})"
