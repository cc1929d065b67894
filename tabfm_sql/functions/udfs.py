"""The list of UDFs that every door registers."""

from __future__ import annotations

import pyarrow as pa

from tabfm_sql.functions.udf import TEXT, Udf

FLAG, WHOLE, REAL = pa.bool_(), pa.int64(), pa.float64()


def _table(**columns: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct(columns))


PROVENANCE = pa.struct(
    {
        "model": TEXT,
        "weights_sha256": TEXT,
        "support_sha256": TEXT,
        "support_rows": WHOLE,
        "strategy": TEXT,
        "options": TEXT,
        "version": TEXT,
        "scores": _table(model=TEXT, error=REAL, weight=REAL, context=WHOLE),
    }
)
SCORED = pa.struct(
    {
        "class": TEXT,
        # Not yet a MAP, whose keys DuckDB would check on arrival, and again when they are cast.
        "probs": _table(label=TEXT, prob=REAL),
        "in_set": pa.list_(TEXT),
        "amount": REAL,
        "lower": REAL,
        "upper": REAL,
        "reasons": _table(feature=TEXT, effect=REAL),
        "provenance": PROVENANCE,
    }
)
_OF_CLASSES = "precision recall accuracy f1_score log_loss roc_auc calibration_error"
_OF_AMOUNTS = (
    "mean_absolute_error mean_squared_error median_absolute_error r2_score explained_variance"
)
METRICS = dict.fromkeys(f"{_OF_CLASSES} {_OF_AMOUNTS}".split(), REAL)
_PERCENTILES = pa.struct({"p5": REAL, "p50": REAL, "p95": REAL})

UDFS = (
    # DuckDB folds a UDF at bind time only if it is not volatile.
    Udf("tabfm_plan", "planner.plan", TEXT, volatile=False),
    Udf("tabfm_stream", "context.stream", WHOLE),
    Udf("tabfm_admit", "context.admit", FLAG, watched=False),
    Udf("tabfm_fit", "predict.fit", WHOLE),
    Udf("tabfm_score", "predict.score", SCORED),
    Udf(
        "tabfm_evaluate",
        "tables.evaluation",
        _table(
            model=TEXT,
            partition=TEXT,
            task=TEXT,
            rows=WHOLE,
            seconds=REAL,
            **METRICS,
            baseline=pa.struct(METRICS),
            spread=pa.struct(dict.fromkeys(METRICS, _PERCENTILES)),
            pictures=TEXT,
        ),
    ),
    Udf(
        "tabfm_importance",
        "tables.importance",
        _table(partition=TEXT, feature=TEXT, importance=REAL, importance_std=REAL),
    ),
    Udf(
        "tabfm_support",
        "tables.support",
        _table(position=WHOLE, weight=REAL, context=WHOLE, strategy=TEXT, partition=TEXT),
    ),
    Udf(
        "tabfm_features",
        "tables.features",
        _table(
            partition=TEXT,
            column_name=TEXT,
            column_type=TEXT,
            role=TEXT,
            detail=TEXT,
            possible_leak=FLAG,
        ),
    ),
    Udf(
        "tabfm_models",
        "models.models",
        _table(
            name=TEXT,
            license=TEXT,
            commercial_use=FLAG,
            size_bytes=WHOLE,
            max_context=WHOLE,
            downloaded=FLAG,
            loaded=FLAG,
            device=TEXT,
            installed=FLAG,
        ),
    ),
)
