"""AI_ANOMALIES: each row with how odd it is, and why."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from tabfm_sql.cleaning.detector import MIN_ROWS, Detector
from tabfm_sql.cleaning.sample import Keep, Sample
from tabfm_sql.data.frame import Frame
from tabfm_sql.data.schema import Schema
from tabfm_sql.tasks.call import Call, Row, ScoreBatch
from tabfm_sql.tasks.cleaning import by_partition


def run(call: Call, query: Schema) -> ScoreBatch:
    return by_partition(call, _verdicts, is_for_anomalies=True)


def _verdicts(sample: Sample, frame: Frame, keep: Keep, notify: Callable[[str], None]) -> Row:
    if not (detector := keep("detector", lambda: Detector(sample))):
        where = "a partition" if sample.options.partition_by else "the table"
        notify(f"{where} has no column of {MIN_ROWS} numbers or categories, so it gets no scores.")
        return {}
    verdicts = detector(frame)
    return {
        "anomaly_score": pa.array(verdicts.score, from_pandas=True),
        "is_anomaly": pa.array(verdicts.is_anomaly),
        "anomaly_column": verdicts.column,
        "expected_value": verdicts.expected,
    }
