"""The SQL of the functions that read series. series_stream.py is its other end.

Every row of the history passes through a UDF, which keeps only its time, value and covariates.
The series' keys stay in DuckDB, and so keep their types.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import FORECAST_COVERAGE, UNSET, Options
from tabfm_sql.runtime.progress import notify
from tabfm_sql.udf.context_sql import ContextSql, before_as_of, schema_of
from tabfm_sql.udf.functions import BACKTEST
from tabfm_sql.udf.request import BIGQUERY_FORECAST, Request

_TIME = "tabfm_as_time({}.time, __tabfm_series.like_time)"


def series_options(function: str, given: dict[str, Any]) -> Options:
    if given["time_col"] == UNSET and function == BIGQUERY_FORECAST:
        raise ArgumentError("AI.FORECAST needs data_col => '...' and timestamp_col => '...'.")
    if UNSET in (given["time_col"], given["horizon"]):
        raise ArgumentError(
            f"{function} needs time_col := '...', the column of times, and horizon := 28 or "
            "another number of steps."
        )
    horizon = given["horizon"]
    options = Options.parse(
        given | {"horizon": 0 if isinstance(horizon, int) and horizon < 0 else horizon}
    )
    if not re.fullmatch(r"[1-9]\d*(\.0)?|INTERVAL .*[1-9].*", options.horizon or ""):
        raise ArgumentError("horizon must be a whole number of steps from 1, or an INTERVAL.")
    named = [options.label_col, options.time_col or "", *options.series_keys]
    for name in named:
        if [*map(fold, named)].count(fold(name)) > 1:
            raise ArgumentError(
                f"{quote_text(name)} is named twice among label_col, time_col, partition_by and "
                "series_by. Each needs a column of its own."
            )
    return options


def bigquery_model(name: Any) -> Any:
    """So that a statement which names one of BigQuery's own models runs."""
    if isinstance(name, str) and fold(name).startswith("timesfm"):
        notify(f"{name} is not available here, so AI.FORECAST uses the model 'auto'.")
        return "auto"
    return name


@dataclass(frozen=True)
class SeriesSql:
    request: Request
    history: str
    future: str | None = None

    def sql(self, with_history: bool = False) -> str:
        """``with_history`` is BigQuery's output_historical_time_series."""
        options, keys = self.request.options, self.request.options.series_keys
        if self.request.function is BACKTEST:
            first, columns = {"model": "found.model"}, _backtest_columns()
            order = "found.position ASC, found.series ASC"
        else:
            is_bigquery = self.request.name == BIGQUERY_FORECAST
            columns = _bigquery_columns(options) if is_bigquery else _forecast_columns(options)
            first, order = {}, "found.series ASC, found.time ASC"
        for name in keys:
            if fold(name) in map(fold, first | columns):
                raise ArgumentError(
                    f"{self.request.name} returns a column {quote_name(name)} of its own, so a "
                    "series' key cannot have that name. Rename it with AS."
                )
        own = {name: f"__tabfm_series.keys.{quote_name(name)}" for name in keys}
        shown = (f"{sql} AS {quote_name(name)}" for name, sql in (first | own | columns).items())
        select = f"""
            WITH {self._ctes()}
            SELECT {", ".join(shown)}
            FROM __tabfm_found JOIN __tabfm_series ON found.series = __tabfm_series.number
            ORDER BY {order}"""
        return self._with_history(select) if with_history else select

    def _ctes(self) -> str:
        request, options = self.request, self.request.options
        keys, time = [*map(quote_name, options.series_keys)], quote_name(options.time_col or "")
        named = [quote_name(options.label_col), time]
        # Which columns are covariates is known only once `future` has been described.
        row = "*COLUMNS(*)" if self.future or options.features else ", ".join(named)
        nulls = ", ".join(f"NULL AS {name}" for name in (*named, *keys))
        tests = [f"{quote_name(name)} IS NOT NULL" for name in options.not_null[1:]]
        tests += before_as_of(replace(options, horizon=None)) if options.as_of else ()
        handle, future_schema, future_held = "(FROM __tabfm_stream)", "NULL", "NULL"
        if self.future:
            future_schema = schema_of(self.future)
            held = f"tabfm_hold_future({handle}, tabfm_keys(struct_pack(*COLUMNS(*))))"
            future_held = f"(SELECT bool_and(tabfm_value({held})) FROM {self.future})"
        key = _sort_key(options.series_keys)
        return f"""
            __tabfm_stream AS MATERIALIZED (
                SELECT tabfm_value(tabfm_series(
                    {quote_text(request.to_json())}, {schema_of(self.history)}, {future_schema},
                    {ContextSql(request, self.history).statement}, current_setting('TimeZone')
                ))
            ),
            __tabfm_series AS MATERIALIZED (
                SELECT {key} AS key, {_sort_key(options.partition_by or ())} AS partition,
                    first(struct_pack({", ".join(keys) or "unused := 0"})) AS keys,
                    replace_type(first({time}), NULL, NULL::VARCHAR) AS like_time,
                    bool_and(tabfm_value(
                        tabfm_hold_history({handle}, {key}, tabfm_row(struct_pack({row})))
                    )) AS held,
                    row_number() OVER (ORDER BY {key} ASC) - 1 AS number
                FROM (FROM {self.history} UNION ALL BY NAME SELECT {nulls} WHERE false)
                WHERE {" AND ".join(tests)}
                GROUP BY 1, 2
            ),
            __tabfm_found AS MATERIALIZED (
                SELECT unnest(tabfm_value({request.function.udf}(
                    {handle}, series, {future_held}
                ))) AS found
                FROM (
                    SELECT list({{
                        key: key, partition: partition, keys: tabfm_keys(keys),
                        name: keys::VARCHAR, held: held
                    }} ORDER BY number ASC) AS series
                    FROM __tabfm_series
                )
            )"""

    def _with_history(self, forecasts: str) -> str:
        options = self.request.options
        keys = "".join(f"{quote_name(name)}, " for name in options.series_keys)
        time, label = quote_name(options.time_col or ""), quote_name(options.label_col)
        return f"""
            SELECT {keys} 'history' AS time_series_type,
                tabfm_timestamp({time}) AS time_series_timestamp,
                TRY_CAST({label} AS DOUBLE) AS time_series_data
            FROM {self.history}
            UNION ALL BY NAME
            SELECT 'forecast' AS time_series_type, * RENAME (
                forecast_timestamp AS time_series_timestamp, forecast_value AS time_series_data
            )
            FROM ({forecasts})"""


def _sort_key(names: tuple[str, ...]) -> str:
    """A BLOB that is equal where GROUP BY finds the columns equal, and sorts as they do."""
    parts = "".join(f", {quote_name(name)}, 'ASC NULLS LAST'" for name in names)
    return f"create_sort_key({parts[2:]})" if names else "''::BLOB"


def _forecast_columns(options: Options) -> dict[str, str]:
    name = f"predicted_{options.label_col}"
    columns = {options.time_col or "": _TIME.format("found"), name: "found.mean"}
    columns |= {f"{name}_lower": "found.lower", f"{name}_upper": "found.upper"}
    if options.quantiles:
        columns[f"{name}_quantiles"] = "map_from_entries(found.quantiles)"
    return columns | {"forecast_status": "found.forecast_status"}


def _bigquery_columns(options: Options) -> dict[str, str]:
    return {
        "forecast_timestamp": f"tabfm_timestamp({_TIME.format('found')})",
        "forecast_value": "found.mean",
        "confidence_level": f"{options.coverage or FORECAST_COVERAGE}::DOUBLE",
        "prediction_interval_lower_bound": "found.lower",
        "prediction_interval_upper_bound": "found.upper",
        "ai_forecast_status": "if(found.mean IS NULL, found.forecast_status, '')",
    }


def _backtest_columns() -> dict[str, str]:
    names = [name for name in BACKTEST.columns if name not in ("position", "model", "series")]
    typed = (
        f"list_transform(found.forecasts, lambda f: struct_update(f, time := {_TIME.format('f')}))"
    )
    return {name: f"found.{quote_name(name)}" for name in names} | {"forecasts": typed}
