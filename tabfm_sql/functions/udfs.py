"""The list of UDFs that every door registers."""

from __future__ import annotations

import pyarrow as pa

from tabfm_sql.functions.udf import TEXT, Udf

FLAG, WHOLE, REAL = pa.bool_(), pa.int64(), pa.float64()


def _table(**columns: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct(columns))


SCORED = pa.struct({"class": TEXT, "probs": pa.map_(TEXT, REAL), "amount": REAL})

UDFS = (
    # DuckDB folds a UDF at bind time only if it is not volatile.
    Udf("tabfm_plan", "planner.plan", TEXT, volatile=False),
    Udf("tabfm_fit", "predict.fit", TEXT),
    Udf("tabfm_score", "predict.score", SCORED),
    Udf(
        "tabfm_features",
        "features.features",
        _table(column_name=TEXT, column_type=TEXT, role=TEXT, detail=TEXT, possible_leak=FLAG),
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
        ),
    ),
)
