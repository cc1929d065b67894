"""The SQL of AI_SCORE, which reads a fitted table once and streams the query past it."""

from __future__ import annotations

from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.udf.context_sql import ContextSql, schema_of
from tabfm_sql.udf.functions import FIT
from tabfm_sql.udf.outputs import ANCHOR, CHECKED, RESULT, SCORED, signed_call, signed_columns
from tabfm_sql.udf.request import Request
from tabfm_sql.udf.udf import sql_type

_NUMBER, _OUTPUTS = "__tabfm_number", "__tabfm_outputs"
_NOT_FITTED = (
    "The first argument of AI_SCORE must be a table that AI_FIT gave, with its column signature in "
    "its own type. A CSV or a data frame loses that type, and Parquet keeps it."
)


def score_sql(request: Request, fitted: str, query: str) -> str:
    """The signature's type says whether there are partitions, so DuckDB keeps one of two plans."""
    names = {quote_name(name): sql_type(kind) for name, kind in FIT.columns.items()}
    row = ", ".join(f"{name}: TRY_CAST({name} AS {kind})" for name, kind in names.items())
    nulls = ", ".join(f"NULL AS {name}" for name in [*names, "signature"])
    handle, keys, outputs = (
        f"(SELECT {name} FROM __tabfm_opened)"
        for name in ("handle", "signature.keys", "signature.outputs")
    )
    is_whole = f"typeof({keys}) = 'STRUCT({ANCHOR} VARCHAR)'"
    rows = f"SELECT *, NULL::VARCHAR AS {ANCHOR} FROM {query}"

    def scored(source: str, columns: str) -> str:
        arguments = f"{handle}, tabfm_keys(struct_pack(*COLUMNS({columns})))"
        return f"""
            SELECT *, {signed_call(outputs, arguments)} AS {RESULT}
            FROM ({source})
            -- The table is checked even where only query columns are selected.
            WHERE {handle} IS NOT NULL"""

    # Scored one partition after another, each is decoded once, whatever the cache holds.
    by_partition = f"""
        SELECT *, row_number() OVER () AS {_NUMBER} FROM ({rows})
        ORDER BY hash(cast_to_type(struct_pack(*COLUMNS(*)), {keys}))"""
    return f"""
        WITH __tabfm_opened AS MATERIALIZED (
            SELECT tabfm_value(tabfm_open(
                {quote_text(request.to_json())}, rows, typeof(found), {schema_of(query)},
                {ContextSql(request, fitted).statement}
            )) AS handle, tabfm_signature(found, {quote_text(_NOT_FITTED)}) AS signature
            FROM (
                SELECT list({{{row}}}) AS rows,
                    replace_type(first(signature), NULL, '') AS found
                -- This lets a table that lacks a column bind, so that the UDF can say so.
                FROM (FROM {fitted} UNION ALL BY NAME SELECT {nulls} WHERE false)
            )
        )
        SELECT * EXCLUDE ({ANCHOR}, {RESULT}, {SCORED}, {_OUTPUTS}), {signed_columns(_OUTPUTS)}
        FROM (
            SELECT *, {CHECKED}, {outputs} AS {_OUTPUTS}
            FROM (
                FROM ({scored(rows, "*")}) WHERE {is_whole}
                UNION ALL
                FROM (
                    SELECT * EXCLUDE ({_NUMBER})
                    FROM ({scored(by_partition, f"* EXCLUDE ({_NUMBER})")})
                    ORDER BY {_NUMBER} ASC
                ) WHERE NOT {is_whole}
            )
        )"""
