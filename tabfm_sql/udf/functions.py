"""Each SQL function, declared once. Its macro, its UDF and its place in the CLI follow from this.

Types are written as `str`, `bool`, `int`, `float` or `bytes`, `[T]` for a LIST and `{name: T}` for
a STRUCT, so that the shell can start without importing Arrow.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from tabfm_sql.options import FORECAST_COVERAGE, NO_LABEL


class Shape(Enum):
    """What a function returns, and so what `run` in its task's file takes and gives."""

    LISTING = "a table that needs no context: run() gives its rows"
    TABLE = "a small table: run(call), or run(call, test_table) with two relations, gives its rows"
    CONTEXT_ROWS = "rows of the context: run(call) gives each one's `position` and added columns"
    QUERY_ROWS = "each query row with added columns: run(call, query_schema) gives a ScoreBatch"
    EXAMPLES = "rows that SQL alone makes from entities and events: udf/events/, and no task"
    SCORED_ROWS = "the same from a fitted table: run(table, query_schema) gives a ScoreBatch"
    SERIES = "rows about the series of a history: run(series_call) gives them as Arrow structs"


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    task: str  # its file in tasks/
    shape: Shape
    columns: dict[str, Any]
    summary: str = ""  # for AI_HELP
    example: str = ""  # the arguments of a typical call, for AI_HELP
    relations: tuple[str, ...] = ("context_query",)  # a TABLE's second one is optional
    options: tuple[str, ...] = ()
    default_model: str | None = None  # with one, `model` is an option and not the first argument
    takes_several_models: bool = False
    partition_column: str | None = None  # which is there only with partition_by
    hidden_columns: tuple[str, ...] = ()  # which only the report reads
    # Then outputs.py names and types its columns after the label, or for a TABLE its `signature`.
    predicts_label: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)  # where they differ from an option's
    # Then its one relation is both the context and the query, and label_col has no default.
    is_unsupervised: bool = False

    @property
    def takes_model(self) -> bool:
        return self.shape not in (Shape.LISTING, Shape.EXAMPLES, Shape.SCORED_ROWS)

    @property
    def udf(self) -> str:
        return f"tabfm_{self.task}"


_COLUMNS = ("label_col", "features", "exclude", "categorical", "task")
_SUPPORT = ("seed", "max_context", "support", "partition_by", "time_col", "as_of", "half_life")
_FITTING = (*_COLUMNS, "n_ensembles", "ensemble", "precision", *_SUPPORT)
_LEARNING = ("candidates", "text_model")
_STRUCTURE = ("group_by", "horizon")

_OF_CLASSES = "precision recall accuracy f1_score log_loss roc_auc calibration_error"
_OF_NUMBERS = (
    "mean_absolute_error mean_squared_error median_absolute_error r2_score explained_variance"
)
_FIRST_METRICS = dict.fromkeys(f"{_OF_CLASSES} {_OF_NUMBERS}".split(), float)
METRICS = _FIRST_METRICS | {"average_precision": float}

PREDICT = Function(
    "AI_PREDICT",
    "predict",
    Shape.QUERY_ROWS,
    summary="Predicts a column for each query row, from labelled rows",
    example="'auto', 'history', 'customers', label_col := 'churned'",
    relations=("context_query", "query_table"),
    options=(
        *_FITTING,
        "calibrate",
        "coverage",
        "explain",
        "provenance",
        *_STRUCTURE,
        "quantiles",
        "positive",
        *_LEARNING,
    ),
    predicts_label=True,
    columns={
        "class": str,
        # Not yet a MAP, whose keys DuckDB would check on arrival, and again when they are cast.
        "probs": [{"label": str, "prob": float}],
        "in_set": [str],
        "mean": float,
        "lower": float,
        "upper": float,
        "quantiles": [{"level": float, "value": float}],
        "reasons": [{"feature": str, "effect": float}],
        "base_value": float,
        "provenance": {
            "model": str,
            "weights_sha256": str,
            "support_sha256": str,
            "support_rows": int,
            "strategy": str,
            "options": str,
            "version": str,
            "scores": [{"model": str, "error": float, "weight": float, "context": int}],
            "duckdb_version": str,
        },
    },
)
# For predictions without the other columns, whose NULLs would take a tenth of a fast model's time.
PLAIN_UDF = "tabfm_plain"
PLAIN_COLUMNS = {name: PREDICT.columns[name] for name in ("class", "probs", "mean")}
FIT = Function(
    "AI_FIT",
    "fit",
    Shape.TABLE,
    summary="Fits a model once, and returns it as a table for AI_SCORE",
    example="'auto', 'history', label_col := 'churned'",
    options=(*PREDICT.options, "distill"),
    predicts_label=True,
    columns={
        "part": int,
        "partition": str,
        "model": str,
        "label": str,
        "task": str,
        "features": [str],
        "rows": int,
        "options": str,
        "metric": str,
        "held_out_error": float,
        "held_out_rows": int,
        "distilled": bool,
        "distillation_gap": float,
        "holds_context_rows": bool,
        "license": str,
        "commercial_use": bool,
        "note": str,
        "version": str,
        "format": int,
        "fit_id": str,
        "state": bytes,
        "shared": bytes,
    },
)
SCORE = Function(
    "AI_SCORE",
    "score",
    Shape.SCORED_ROWS,
    summary="Predicts from the table that AI_FIT gave",
    example="'churn_model', 'customers'",
    relations=("fitted", "query_table"),
    predicts_label=True,
    columns=PREDICT.columns,
)
EXAMPLES = Function(
    "AI_EXAMPLES",
    "examples",
    Shape.EXAMPLES,
    summary="The labels and features that AI_PREDICT_NEXT learns from",
    example="'customers', 'orders', key := 'id', time_col := 'day', "
    "target := 'count(*) = 0', horizon := 90",
    relations=("entities", "events"),
    options=("key", "time_col", "target", "horizon", "as_of", "task", "exclude"),
    columns={},
)
PREDICT_NEXT = replace(
    PREDICT,
    name="AI_PREDICT_NEXT",
    summary="Predicts churn, spend or another aggregate of future events",
    example="'auto', 'customers', 'orders', key := 'id', time_col := 'day', "
    "target := 'count(*) = 0', horizon := 90",
    relations=EXAMPLES.relations,
    options=tuple(
        name
        for name in dict.fromkeys([*EXAMPLES.options, *PREDICT.options])
        if name not in ("label_col", "group_by")
    ),
)
EVALUATE = Function(
    "AI_EVALUATE",
    "evaluate",
    Shape.TABLE,
    summary="Tests one model or several on rows that they have not seen",
    example="'auto', 'history', label_col := 'churned'",
    relations=("context_query", "test_table"),
    options=(*_FITTING, "calibrate", "folds", "draws", *_STRUCTURE, "positive", *_LEARNING),
    takes_several_models=True,
    hidden_columns=("pictures",),
    columns={
        "model": str,
        "partition": str,
        "task": str,
        "rows": int,
        "seconds": float,
        **_FIRST_METRICS,
        "baseline": METRICS,
        "spread": {name: {"p5": float, "p50": float, "p95": float} for name in METRICS},
        "average_precision": float,
        "positive": str,
        "by_class": [
            {"class": str, "rows": int, "precision": float, "recall": float, "f1_score": float}
        ],
        "thresholds": [
            {
                "threshold": float,
                "precision": float,
                "recall": float,
                "lift": float,
                "rows_flagged": int,
            }
        ],
        "split": str,
        "known": {"rows": int, **METRICS},
        "warnings": [str],
        "pictures": str,
    },
)
IMPORTANCE = Function(
    "AI_IMPORTANCE",
    "importance",
    Shape.TABLE,
    summary="How much the predictions rely on each column",
    example="'auto', 'history', label_col := 'churned'",
    options=(*_FITTING, *_STRUCTURE, *_LEARNING),
    partition_column="partition",
    columns={"partition": str, "feature": str, "importance": float, "importance_std": float},
)
SUPPORT = Function(
    "AI_SUPPORT",
    "support",
    Shape.CONTEXT_ROWS,
    summary="The context rows that a model would read",
    example="'auto', 'history', label_col := 'churned'",
    options=(*_FITTING, *_STRUCTURE, *_LEARNING),
    partition_column="_support_partition",
    columns={
        "position": int,
        "_support_weight": float,
        "_support_group": int,
        "_support_strategy": str,
        "_support_partition": str,
    },
)
FEATURES = Function(
    "AI_FEATURES",
    "features",
    Shape.TABLE,
    summary="How each column is read, and whether it may be a leak",
    example="'history', label_col := 'churned'",
    options=(*_COLUMNS, *_SUPPORT, *_STRUCTURE),
    default_model="tabfm-mini",
    partition_column="partition",
    columns={
        "partition": str,
        "column_name": str,
        "column_type": str,
        "role": str,
        "detail": str,
        "possible_leak": bool,
    },
)
_SERIES = ("label_col", "time_col", "horizon", "series_by", "coverage", "frequency", "as_of")
_SERIES_FITTING = ("partition_by", "features", "exclude", "categorical", "max_context", "seed")
_SERIES_OPTIONS = (*_SERIES, *_SERIES_FITTING, "n_ensembles", "precision")
_FORECAST_ERRORS = {
    "mean_absolute_error": float,
    "root_mean_squared_error": float,
    "mean_absolute_scaled_error": float,
    "weighted_absolute_percentage_error": float,
    "bias": float,
}
FORECAST = Function(
    "AI_FORECAST",
    "forecast",
    Shape.SERIES,
    summary="Forecasts the next steps of many series, with intervals",
    example="'auto', 'sales', label_col := 'units', time_col := 'day', "
    "series_by := ['store'], horizon := 28",
    relations=("history", "future"),
    options=(*_SERIES_OPTIONS, "quantiles"),
    defaults={"coverage": FORECAST_COVERAGE},
    columns={
        "series": int,
        **dict.fromkeys(("time", "mean", "lower", "upper"), float),
        "quantiles": [{"key": float, "value": float}],
        "forecast_status": str,
    },
)
BACKTEST = Function(
    "AI_BACKTEST",
    "backtest",
    Shape.SERIES,
    summary="Tests forecasts on the latest steps of each series",
    example="'auto', 'sales', label_col := 'units', time_col := 'day', "
    "series_by := ['store'], horizon := 28",
    relations=FORECAST.relations,
    options=(*_SERIES_OPTIONS, "folds"),
    takes_several_models=True,
    defaults={"coverage": FORECAST_COVERAGE, "folds": 3},
    columns={
        "position": int,
        "model": str,
        "series": int,
        "folds": int,
        "rows": int,
        **_FORECAST_ERRORS,
        "coverage": float,
        "interval_width": float,
        "baseline": _FORECAST_ERRORS,
        "season": int,
        "forecast_status": str,
        "forecasts": [
            {"fold": int, "step": int}
            | dict.fromkeys(("time", "actual", "predicted", "lower", "upper", "baseline"), float)
        ],
    },
)
_CLEANING = (
    *("columns", "features", "exclude", "categorical", "partition_by"),
    *("n_ensembles", "precision", "seed", "max_context"),
)
IMPUTE = Function(
    "AI_IMPUTE",
    "impute",
    Shape.QUERY_ROWS,
    summary="Fills a table's gaps, each column from the others",
    example="'auto', 'customers'",
    relations=("table",),
    options=_CLEANING,
    is_unsupervised=True,
    columns={"imputed": [str], "cells": [str]},  # outputs.py puts each cell into its column
)
ANOMALIES = Function(
    "AI_ANOMALIES",
    "anomalies",
    Shape.QUERY_ROWS,
    summary="Finds odd rows, or odd points of series",
    example="'auto', 'customers'",
    relations=("table",),
    options=(*_CLEANING, "label_col", "time_col", "series_by", "frequency"),
    defaults={"label_col": NO_LABEL},
    is_unsupervised=True,
    columns={
        "anomaly_score": float,
        "is_anomaly": bool,
        "anomaly_column": str,
        "expected_value": str,
    },
)
MODELS = Function(
    "AI_MODELS",
    "models",
    Shape.LISTING,
    summary="Lists the models, with their licences",
    relations=(),
    columns={
        "name": str,
        "license": str,
        "commercial_use": bool,
        "size_bytes": int,
        "max_context": int,
        "downloaded": bool,
        "loaded": bool,
        "device": str,
        "installed": bool,
    },
)

FUNCTIONS = {each.name: each for each in list(globals().values()) if isinstance(each, Function)}
# It has no macro of its own. `step` counts a series' different times.
SERIES_ANOMALIES = Function(
    "AI_ANOMALIES of series",
    "series_anomalies",
    Shape.SERIES,
    relations=ANOMALIES.relations,
    columns={"series": int, "step": int, **ANOMALIES.columns},
)
