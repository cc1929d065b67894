"""Writes the SQL that runs in a public macro's place. It sees the arguments, but no schema."""

from __future__ import annotations

import string
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tabfm_sql.errors import ArgumentError
from tabfm_sql.functions.context_sql import (
    ContextSql,
    row_of,
    schema_of,
    with_named_columns,
)
from tabfm_sql.functions.outputs import outputs_sql
from tabfm_sql.functions.relations import relation_sql
from tabfm_sql.functions.request import Request
from tabfm_sql.limits import MAX_TEST_ROWS
from tabfm_sql.models.registry import find_model
from tabfm_sql.models.tabfm.model import check_ensemble
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import UNSET, Options
from tabfm_sql.support.pool import GROUP, PARTITION, STRATEGY, WEIGHT


def plan(*arguments: pa.Array) -> str:
    function, model, relations, external, caller = (
        argument[0].as_py() for argument in (*arguments[:3], *arguments[4:])
    )
    try:
        given = arguments[3][0].as_py()
    except (OverflowError, ValueError):
        raise ArgumentError("as_of must be a date or a timestamp in the years 1 to 9999.") from None
    names = _model_names(model, several=function == "AI_EVALUATE")
    for name in names:
        check_ensemble(find_model(name, external), Options.parse(given))
    request = Request(names, Options.parse(given), external, function == "AI.PREDICT")
    context = ContextSql(request, relation_sql(relations["a"], "context_query"), caller)
    match function:
        case "AI_FEATURES" | "AI_IMPORTANCE":
            table = _table_sql(context, f"tabfm_{function[3:].lower()}({context.arguments()})")
            by_key = request.options.partition_by
            return table if by_key else f"SELECT * EXCLUDE partition FROM ({table})"
        case "AI_EVALUATE":
            test = _test_arguments(request.options, relations["b"])
            return _table_sql(context, f"tabfm_evaluate({context.arguments()}{test})")
        case "AI_SUPPORT":
            return _support_sql(context)
    return _predict_sql(context, relation_sql(relations["b"], "query_table"))


def _model_names(model: Any, several: bool) -> list[str]:
    names = model if several and isinstance(model, list) else [model]
    if not names or not all(isinstance(name, str) for name in names):
        raise ArgumentError("model must be a name such as 'tabfm-mini'. AI_MODELS() lists them.")
    return list(names)


def _table_sql(context: ContextSql, call: str) -> str:
    """For a UDF that answers with a small table."""
    return f"""
        WITH {context.ctes}
        SELECT __tabfm_row.* FROM (
            SELECT unnest(answer) AS __tabfm_row
            FROM (SELECT tabfm_value({call}) AS answer FROM __tabfm_rows)
        )"""


def _test_arguments(options: Options, test_table: Any) -> str:
    if test_table == UNSET:
        return ""
    test = relation_sql(test_table, "test_table")
    rows = f"SELECT {row_of(options)} AS row FROM {with_named_columns(test, options)}"
    return f", {schema_of(test)}, (SELECT list(row) FROM ({rows} LIMIT {MAX_TEST_ROWS + 1}))"


def _support_sql(context: ContextSql) -> str:
    """The rows stay in DuckDB, and so keep their types. The UDF only points at them."""
    call = f"tabfm_support({context.arguments('list_transform(held, lambda r: r.passed)')})"
    partition = (
        f", __tabfm_pick.partition AS {PARTITION}" if context.request.options.partition_by else ""
    )
    both = f"SELECT {context.passed} AS passed, {context.whole} AS whole FROM __tabfm_rows"
    return f"""
        WITH {context.ctes}
        SELECT __tabfm_row.*, __tabfm_pick.weight AS {WEIGHT}, __tabfm_pick.context AS {GROUP},
            __tabfm_pick.strategy AS {STRATEGY}{partition}
        FROM (
            SELECT unnest(list_select(held, list_transform(picks, lambda p: p.position))).whole
                    AS __tabfm_row,
                unnest(picks) AS __tabfm_pick
            FROM (
                SELECT held, tabfm_value({call}) AS picks
                FROM (SELECT list({{passed: passed, whole: whole}}) AS held FROM ({both}))
            )
        )"""


def _predict_sql(context: ContextSql, query: str) -> str:
    options = context.request.options
    fit = f"tabfm_fit({context.arguments()}, {schema_of(query)}, {context.statement})"
    keys = options.partition_by or ()
    # The query's label stays out of the UDF. The anchor keeps the set of columns from being empty.
    wanted = f"NOT {_is_among([*options.not_features, *(options.exclude or ())])}"
    if options.features:
        wanted += f" AND {_is_among(options.features)}"
    wanted += f" OR {_is_among([*keys, '__tabfm_anchor'])}"
    rows, in_order = f"SELECT *, NULL AS __tabfm_anchor FROM {query}", ""
    if keys:
        # Scored one partition after another, each needs its context once, whatever the cache holds.
        by_key = _is_among([*keys, "__tabfm_anchor"])
        rows = f"""
            SELECT *, row_number() OVER () AS __tabfm_number FROM ({rows})
            ORDER BY hash(*COLUMNS(lambda c: {by_key}))"""
        in_order = "ORDER BY __tabfm_number"
    ours = ["__tabfm_anchor", "__tabfm_class", "__tabfm_scored", *["__tabfm_number"] * bool(keys)]
    return f"""
        WITH {context.ctes},
        __tabfm_fitted AS MATERIALIZED (
            SELECT tabfm_value({fit}) AS handle,
                -- Only its type matters. Nothing can be cast to the type of a bare NULL.
                replace_type(first({quote_name(options.label_col)}), NULL, NULL::VARCHAR) AS label
            FROM __tabfm_rows
        )
        SELECT * EXCLUDE ({", ".join(map(quote_name, ours))}),
            unnest({outputs_sql(context.request)})
        FROM (
            SELECT *, (SELECT label FROM __tabfm_fitted) AS __tabfm_class, tabfm_value(tabfm_score(
                (SELECT handle FROM __tabfm_fitted),
                tabfm_row(struct_pack(*COLUMNS(lambda c: {wanted})))
            )) AS __tabfm_scored
            FROM ({rows})
            -- The context is checked even where only query columns are selected.
            WHERE (SELECT handle FROM __tabfm_fitted) IS NOT NULL
        )
        {in_order}"""


def _is_among(names: Iterable[str]) -> str:
    """Whether the column name ``c`` is one of these."""
    folded = f"translate(c, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"
    return f"list_contains([{', '.join(quote_text(fold(name)) for name in names)}], {folded})"
