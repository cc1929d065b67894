"""The report on AI_BACKTEST, with pictures of some series and of their next steps."""

from __future__ import annotations

from collections import Counter
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.options import Options
from tabfm_sql.reporting import charts
from tabfm_sql.reporting.page import Report, Row, amount, check_options, render
from tabfm_sql.reporting.verdict import backtest_verdict
from tabfm_sql.udf.functions import BACKTEST, FORECAST, Function

DRAWN_SERIES, LISTED_SERIES = 6, 50
ERROR = "mean_absolute_error"
_MEANS = (ERROR, "mean_absolute_scaled_error", "bias", "coverage", "interval_width")
_STATUSES = {
    "no forecast": "could not be read",
    "no backtest": "could not be tested",
    "short": "had a short history",
    "gaps": "had many steps without a value",
    "ended early": "ended before the others",
    "own frequency": "had another frequency than the others",
}


def backtest_report(
    con: duckdb.DuckDBPyConnection,
    models: list[str],
    history: str,
    future: str | None,
    options: dict[str, Any],
) -> Report:
    future = options.pop("future", future)
    check_options(BACKTEST, options)

    def run(function: Function, model: str | list[str]) -> pa.Table:
        given = {name: value for name, value in options.items() if name in function.options}
        given |= {"future": future} if future else {}
        sql = f"FROM {function.name}(?, ?{''.join(f', {name} := ?' for name in given)})"
        return con.sql(sql, params=[model, history, *given.values()]).to_arrow_table()

    found, parsed = run(BACKTEST, models), Options.parse(BACKTEST.defaults | options)
    count, keys = len(found) // len(models), parsed.series_keys
    tables = [found.slice(at * count, count) for at in range(len(models))]
    rows = [table.drop_columns("forecasts").to_pylist() for table in tables]
    for number, row in enumerate(rows[0]):
        row |= {"__number": number, "__name": _name(row, keys) or parsed.label_col}
    summaries = [_summary(own) for own in rows if any(row["rows"] for row in own)]
    for summary in summaries:
        summary["verdict"] = backtest_verdict(summary, parsed.coverage or 0)
    # Those with the largest errors first, since they matter most to the total.
    tested = sorted((row for row in rows[0] if row["rows"]), key=lambda row: -row[ERROR])
    # Without the covariates' coming values there is a backtest, but no forecast.
    has_forecast = tested and (future or not parsed.features)
    ahead = _by_series(run(FORECAST, models[0]), keys) if has_forecast else {}
    return render(
        "backtest.html",
        options,
        history=history,
        summaries=summaries,
        warnings=_warnings(rows[0]),
        series=tested[:LISTED_SERIES],
        tested=len(tested),
        has_forecast=has_forecast,
        coverage=parsed.coverage,
        drawn=[
            charts.of_series(
                row["__name"],
                f"Off by {amount(row[ERROR])} on average, and the baseline by "
                f"{amount(row['baseline'][ERROR])}.",
                tables[0]["forecasts"][row["__number"]].as_py(),
                ahead[_name(row, keys)].to_pylist() if ahead else [],
            )
            for row in tested[:DRAWN_SERIES]
        ],
        by_step=[charts.errors_by_step(_errors_by_step(models, tables))] if tested else [],
    )


def _name(row: Row, keys: tuple[str, ...]) -> str:
    return ", ".join(f"{key} {row[key]}" for key in keys)


def _summary(rows: list[Row]) -> Row:
    """Of one model, over all the steps that were tested."""
    rows = [row for row in rows if row["rows"]]

    def means(parts: list[Row]) -> Row:
        weights = [row["rows"] for row in rows]
        values = {name: np.array([part.get(name) for part in parts], float) for name in _MEANS}
        return {
            name: float(np.ma.average(np.ma.masked_invalid(each), weights=weights))
            if np.isfinite(each).any()
            else None
            for name, each in values.items()
        }

    return means(rows) | {
        "model": rows[0]["model"],
        "baseline": means([row["baseline"] for row in rows]),
        "series": len(rows),
        "wins": sum(row[ERROR] < row["baseline"][ERROR] for row in rows),
        "rows": sum(row["rows"] for row in rows),
        "folds": max(row["folds"] for row in rows),
        "seasons": {row["season"] for row in rows},
    }


def _warnings(rows: list[Row]) -> list[str]:
    """One for each kind of status, with the first series that has it."""
    counts, first = Counter[str](), dict[str, str]()
    for row in rows:
        for note in row["forecast_status"].split("; "):
            kind, _, detail = note.partition(": ")
            counts[kind] += 1
            first.setdefault(kind, f"For {row['__name']}: {detail}")
    return [
        f"{counts[kind]:,} of {len(rows):,} series {words}. {first[kind]}."
        for kind, words in _STATUSES.items()
        if counts[kind]
    ]


def _by_series(ahead: pa.Table, keys: tuple[str, ...]) -> dict[str, pa.Table]:
    """AI_FORECAST's rows come in the order of the keys, which are its first columns."""
    points = ahead.select(range(len(keys), len(keys) + 4))
    points = points.rename_columns(["time", "predicted", "lower", "upper"])
    sizes = Counter(_name(row, keys) for row in ahead.select(keys).to_pylist())
    starts = np.cumsum([0, *sizes.values()])
    return {name: points.slice(starts[at], sizes[name]) for at, name in enumerate(sizes)}


def _errors_by_step(models: list[str], tables: list[pa.Table]) -> list[tuple[str, np.ndarray]]:
    """Each model's mean absolute error at each step ahead, and last the baseline's."""

    def errors(table: pa.Table, name: str) -> np.ndarray:
        points = pc.list_flatten(table["forecasts"])
        step, actual, predicted = (
            pc.struct_field(points, each).to_numpy() for each in ("step", "actual", name)
        )
        with np.errstate(invalid="ignore"):
            return np.bincount(step - 1, np.abs(predicted - actual)) / np.bincount(step - 1)

    found = [(name, errors(table, "predicted")) for name, table in zip(models, tables, strict=True)]
    return [*found, ("baseline", errors(tables[0], "baseline"))]
