"""Writes the SQL that runs in a public macro's place. It sees the arguments, but no schema."""

from __future__ import annotations

import string

import pyarrow as pa

from tabfm_sql.errors import ArgumentError, quote_name, quote_text
from tabfm_sql.features.frame import fold
from tabfm_sql.features.labels import CLASSIFICATION, REGRESSION
from tabfm_sql.functions.relations import relation_sql
from tabfm_sql.functions.request import Request
from tabfm_sql.models.registry import find_model
from tabfm_sql.options import Options

_FOLDED = f"translate(c, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"


def plan(*arguments: pa.Array) -> str:
    function, model, relations, given, external_access, caller = (a[0].as_py() for a in arguments)
    if not isinstance(model, str):
        raise ArgumentError("model must be a name such as 'tabfm-mini'. AI_MODELS() lists them.")
    find_model(model, external_access)
    request = Request(model, Options.parse(given), external_access, function == "AI.PREDICT")
    context, *query = map(relation_sql, relations.values(), ("context_query", "query_table"))
    if function == "AI_FEATURES":
        return _table_sql("tabfm_features", request, context)
    return _predict_sql(request, context, query[0], caller)


def _table_sql(udf: str, request: Request, context: str) -> str:
    """For a function that reads the context once and answers with a small table."""
    call = f"{udf}({_context_arguments(request, context)})"
    return f"""
        SELECT unnest(__tabfm_rows, max_depth := 2)
        FROM (SELECT tabfm_value({call}) AS __tabfm_rows FROM {_context_rows(request, context)})"""


def _predict_sql(request: Request, context: str, query: str, caller: str) -> str:
    options = request.options
    statement = f"[{quote_text(caller)} || current_connection_id(), current_query_id()::VARCHAR]"
    fit = f"tabfm_fit({_context_arguments(request, context)}, {_schema(query)}, {statement})"
    # The query's label stays out of the UDF. The anchor keeps the set of columns from being empty.
    wanted = f"{_is_feature(options)} OR c = '__tabfm_label'"
    return f"""
        WITH __tabfm_fitted AS MATERIALIZED (
            SELECT tabfm_value({fit}) AS handle,
                -- Only its type matters. The literal gives one to a label of type NULL.
                CASE WHEN true THEN first(label) ELSE '' END AS label
            FROM {_context_rows(request, context)}
        )
        SELECT * EXCLUDE (__tabfm_label, __tabfm_class, __tabfm_scored), unnest({_outputs(request)})
        FROM (
            SELECT *, (SELECT label FROM __tabfm_fitted) AS __tabfm_class, tabfm_value(tabfm_score(
                (SELECT handle FROM __tabfm_fitted),
                tabfm_row(struct_pack(*COLUMNS(lambda c: {wanted})))
            )) AS __tabfm_scored
            FROM (SELECT *, NULL AS __tabfm_label FROM {query})
            -- The context is checked even where no prediction is selected.
            WHERE (SELECT handle FROM __tabfm_fitted) IS NOT NULL
        )"""


def _context_arguments(request: Request, context: str) -> str:
    return f"{quote_text(request.to_json())}, {_schema(context)}, list(row)"


def _context_rows(request: Request, context: str) -> str:
    """The union lets a context without the label bind, so that the UDF can say what is wrong."""
    label = quote_name(request.options.label_col)
    wanted = f"{_is_feature(request.options)} OR {_is_among([request.options.label_col])}"
    return f"""(
        SELECT tabfm_row(struct_pack(*COLUMNS(lambda c: {wanted}))) AS row, {label} AS label
        FROM (FROM {context} UNION ALL BY NAME SELECT NULL AS {label} WHERE false)
    )"""


def _schema(relation: str) -> str:
    """Only DESCRIBE shows a name that occurs twice; everywhere else it is already renamed."""
    return f"(SELECT list([column_name, column_type]) FROM (DESCRIBE {relation}))"


def _is_feature(options: Options) -> str:
    test = f"NOT {_is_among([options.label_col, *(options.exclude or ())])}"
    return f"{test} AND {_is_among(list(options.features))}" if options.features else test


def _is_among(names: list[str]) -> str:
    return f"list_contains([{', '.join(quote_text(fold(name)) for name in names)}], {_FOLDED})"


def _outputs(request: Request) -> str:
    """A struct of the prediction columns. Classes come back as text, which casts to the label."""
    options = request.options
    name = f"predicted_{options.label_col}"
    value, probs = quote_name(name), quote_name(f"{name}_probs")
    label, scored = "__tabfm_class", "__tabfm_scored"
    best = f"cast_to_type({scored}.class, {label})"
    classes = (
        f"{{{value}: {best}, {probs}: cast_to_type({scored}.probs, map([{label}], [0::DOUBLE]))}}"
    )
    amounts = f"{{{value}: {scored}.amount}}"
    either = (
        f"{{{value}: coalesce({scored}.amount, {scored}.class::DOUBLE), "
        f"{probs}: {scored}.probs::MAP(DOUBLE, DOUBLE)}}"
    )
    if request.as_bigquery:
        pair = f"{{label: cast_to_type(__tabfm_e.key, {label}), prob: __tabfm_e.value}}"
        pairs = f"list_transform(map_entries({scored}.probs), lambda __tabfm_e: {pair})"
        classes, either = f"{{{value}: {best}, {probs}: {pairs}}}", amounts
    by_task = {CLASSIFICATION: classes, REGRESSION: amounts}
    return by_task.get(
        options.task or "", f"tabfm_by_label({label}, {classes}, {amounts}, {either})"
    )
