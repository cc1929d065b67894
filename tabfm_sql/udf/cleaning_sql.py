"""What the planner does differently for AI_IMPUTE and AI_ANOMALIES."""

from __future__ import annotations

from dataclasses import replace

from tabfm_sql.errors import ArgumentError
from tabfm_sql.limits import SAMPLE_ROWS
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import Options
from tabfm_sql.udf.context_sql import schema_of
from tabfm_sql.udf.functions import ANOMALIES
from tabfm_sql.udf.outputs import SCORED, AnomalyColumns
from tabfm_sql.udf.request import Request
from tabfm_sql.udf.series_sql import SeriesSql, _sort_key


def with_bounded_sample(request: Request) -> Request:
    options = request.options
    rows = options.max_context or min(request.models[0].max_context, SAMPLE_ROWS)
    return replace(request, options=replace(options, max_context=rows, support="uniform"))


def asks_for_series(options: Options) -> bool:
    """Refuses a mix of the options for a table and those for series."""
    if not (options.has_label or options.time_col or options.series_by or options.frequency):
        return False
    if not (options.has_label and options.time_col):
        raise ArgumentError(
            "To judge the points of a series, AI_ANOMALIES needs both label_col := '...', their "
            "values, and time_col := '...'. To judge one column by the rest of its row, write "
            "columns := ['...'] in their place."
        )
    for name in ("columns", "features", "exclude", "categorical"):
        if getattr(options, name):
            raise ArgumentError(
                f"With time_col, only label_col is judged, and by its own past. Leave {name} out."
            )
    for name in options.series_by or ():
        if fold(name) in map(fold, options.not_null):
            raise ArgumentError(f"series_by lists {quote_text(name)}, which another option names.")
    return True


class SeriesAnomaliesSql(SeriesSql):
    """Each row is joined to its point's verdict by rank, so the table must be read only once."""

    def rows_sql(self) -> str:
        options = self.request.options
        key, time = _sort_key(options.series_keys), quote_name(options.time_col or "")
        columns = AnomalyColumns(replace(self.request, name=ANOMALIES.name))
        nulls = ", ".join(
            f"NULL AS {quote_name(n)}" for n in (options.time_col or "", *options.series_keys)
        )
        taken = f"""(
            SELECT min(column_name) FROM (DESCRIBE {self.history})
            WHERE lower(column_name) IN ({", ".join(map(quote_text, columns.names()))})
        )"""
        refusal = (
            "'The table already has a column ' || taken || ', which AI_ANOMALIES adds. "
            "Rename it, or write SELECT * EXCLUDE (' || taken || ').'"
        )
        # A CTE renames a column whose name occurs twice, so the table itself is described.
        held = replace(self, history="(FROM __tabfm_table)")
        ctes = held._ctes().replace(schema_of(held.history), schema_of(self.history))
        return f"""
            WITH __tabfm_table AS MATERIALIZED (FROM {self.history}),
            {ctes}
            SELECT * EXCLUDE (__tabfm_number, __tabfm_key, __tabfm_step, {SCORED}),
                unnest({columns.sql()})
            FROM (
                SELECT *, dense_rank() OVER (
                    PARTITION BY __tabfm_key ORDER BY {time} ASC NULLS LAST
                ) AS __tabfm_step
                FROM (
                    SELECT *, {key} AS __tabfm_key, row_number() OVER () AS __tabfm_number
                    FROM (FROM __tabfm_table UNION ALL BY NAME SELECT {nulls} WHERE false)
                )
            ) LEFT JOIN (
                SELECT key AS __tabfm_key, found.step AS __tabfm_step, found AS {SCORED}
                FROM __tabfm_found JOIN __tabfm_series ON found.series = number
            ) USING (__tabfm_key, __tabfm_step)
            WHERE (SELECT if(taken IS NULL, true, error({refusal})) FROM (SELECT {taken} AS taken))
            ORDER BY __tabfm_number ASC"""
