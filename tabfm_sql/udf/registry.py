"""The list of UDFs that every interface registers."""

from __future__ import annotations

from tabfm_sql.udf.functions import (
    FUNCTIONS,
    PLAIN_COLUMNS,
    PLAIN_UDF,
    SERIES_ANOMALIES,
    Function,
    Shape,
)
from tabfm_sql.udf.udf import Udf


def _udf_of(function: Function) -> Udf:
    if function.shape in (Shape.QUERY_ROWS, Shape.SCORED_ROWS):
        return Udf(function.udf, "dispatch.score", function.columns, is_batch=True)
    if function.shape is Shape.SERIES:
        return Udf(function.udf, "series_stream.run", [function.columns])
    if function.shape is Shape.EXAMPLES:
        return Udf(function.udf, "events.checks.review", bool)
    code = "dispatch.listing" if function.shape is Shape.LISTING else "dispatch.table"
    return Udf(function.udf, code, [function.columns])


UDFS = (
    # DuckDB folds a UDF at bind time only if it is not volatile.
    Udf("tabfm_plan", "planner.plan", str, volatile=False),
    Udf("tabfm_plan_csv", "csv_sql.plan", str, volatile=False),
    Udf("tabfm_help", "help.rows", [dict.fromkeys(("name", "default_value", "meaning"), str)]),
    Udf("tabfm_stream", "context_stream.start", int),
    Udf("tabfm_admit", "context_stream.admit", float, watched=False),
    Udf("tabfm_hold", "context_stream.hold", bool, watched=False),
    Udf("tabfm_series", "series_stream.start", int),
    Udf("tabfm_hold_history", "series_stream.hold_history", bool, watched=False),
    Udf("tabfm_hold_future", "series_stream.hold_future", bool, watched=False),
    _udf_of(SERIES_ANOMALIES),
    Udf("tabfm_prepare", "dispatch.prepare", int),
    Udf("tabfm_open", "dispatch.open_table", int),
    Udf(PLAIN_UDF, "dispatch.score_plain", PLAIN_COLUMNS, is_batch=True),
    Udf("tabfm_check_relations", "events.checks.check_relations", int),
    Udf("tabfm_check_history", "events.checks.check_history", int),
    *map(_udf_of, {each.udf: each for each in FUNCTIONS.values()}.values()),
)
