"""AI_PREDICT: each query row with its prediction."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tabfm_sql import settings
from tabfm_sql.context.partitions import Key
from tabfm_sql.context.selection import ALL, SupportSummary
from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.frame import Column
from tabfm_sql.data.schema import Schema
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import DataError
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.partitioned import PartitionModels, Prepared
from tabfm_sql.fitted.provenance import provenance
from tabfm_sql.names import quote_name, quote_text, suggest
from tabfm_sql.runtime.progress import add_rows, notify
from tabfm_sql.runtime.threads import parallel_map
from tabfm_sql.tasks.call import Call, ReadBatch, Row, ScoreBatch

PARTITIONS_AT_ONCE = 16  # of one batch, on a cluster


def run(call: Call, query: Schema) -> ScoreBatch:
    return _Scoring(call, query).score


class _Scoring:
    def __init__(self, call: Call, query: Schema) -> None:
        self._call, self._query, self._has_notified = call, query, False
        self._models = PartitionModels(call.model, call.partitions)
        self._require(call.partitions.key_columns, "partition_by lists")
        if not call.options.partition_by:
            self._prepare(())

    def score(self, read: ReadBatch) -> Iterable[tuple[Ints, Row]]:
        partitions = self._call.partitions
        routes = partitions.route(read(partitions.key_columns))

        def score_partition(key: Key) -> tuple[Ints, Row]:
            rows, prepared = routes[key], self._prepare(key)
            if prepared is None:
                return rows, {}
            frame = read(prepared.fitted.plan.columns)
            with partitions.naming(key):
                fitted = self._models.complete(key, prepared)
                columns = _columns(fitted, fitted.predict(frame.take(rows) if key else frame))
                if (options := self._call.options).provenance:
                    record = provenance(self._call.model, fitted, prepared.summary, options)
                    columns["provenance"] = record | {"duckdb_version": self._call.duckdb_version}
            add_rows(len(rows))
            return rows, columns

        threads = PARTITIONS_AT_ONCE if settings.cluster() else 1
        return parallel_map(score_partition, list(routes), threads)

    def _prepare(self, key: Key) -> Prepared | None:
        prepared = self._models.prepare(key)
        if prepared:
            self._require(prepared.fitted.plan.columns, "is a feature of the context")
            if not self._has_notified and (notice := self._notice(prepared.summary, key)):
                self._has_notified = True
                notify(notice)
        return prepared

    def _require(self, columns: Iterable[Column], why: str) -> None:
        for name in (column.name for column in columns if column.name not in self._query):
            way_out = f", or write exclude := [{quote_text(name)}]" if "feature" in why else ""
            raise DataError(
                f"The query has no column {quote_name(name)}, which {why}. Add it{way_out}. "
                + suggest(name, self._query.names)
            )

    def _notice(self, support: SupportSummary, key: Key) -> str | None:
        """What the user should know about which rows are used."""
        if support.is_stored:
            return None
        if support.strategy == ALL:
            if not self._call.options.half_life or key:
                return None
            return (
                "half_life changes nothing here, since every labelled row fits in the context. "
                "Lower max_context to prefer recent rows."
            )
        where = f" in partition {self._call.partitions.show(key)}, and maybe others," if key else ""
        used = f"{support.rows:,} of about {support.pool_rows:,}"
        return (
            f"the labelled rows{where} exceed max_context, so "
            f"{used if support.pool_rows > support.rows else 'all'} are used, in "
            f"{support.contexts} context(s), by support := '{support.strategy}'. "
            "AI_SUPPORT shows them."
        )


def _columns(fitted: FittedModel, prediction: Prediction) -> Row:
    values, classes = prediction.values, fitted.classes
    if classes:
        columns = {
            "class": pa.array(classes).take(values.argmax(1)),
            "probs": _pairs(["label", "prob"], classes, values),
        }
    else:
        columns = {"mean": pa.array(values[:, 0])}
    if prediction.interval is not None:
        columns["lower"], columns["upper"] = map(pa.array, prediction.interval.T)
    if prediction.in_set is not None:
        columns["in_set"] = _sets(classes, values, prediction.in_set)
    if prediction.reasons is not None:
        columns["reasons"] = _pairs(["feature", "effect"], fitted.plan.names, prediction.reasons)
    return columns


def _pairs(names: list[str], keys: list[str], values: Floats) -> pa.Array:
    """For each row, a list of every key with its value."""
    offsets = pa.array(np.arange(len(values) + 1) * len(keys), pa.int32())
    repeated = pa.array(keys, pa.string()).take(np.tile(np.arange(len(keys)), len(values)))
    pairs = pa.StructArray.from_arrays([repeated, values.ravel()], names)
    return pa.ListArray.from_arrays(offsets, pairs)


def _sets(classes: list[str], probs: Floats, in_set: Flags) -> pa.Array:
    """Each row's classes, the most probable first."""
    order = np.argsort(-probs, axis=1, kind="stable")
    offsets = pa.array(np.r_[0, np.cumsum(in_set.sum(1))], pa.int32())
    members = order[np.take_along_axis(in_set, order, axis=1)]
    return pa.ListArray.from_arrays(offsets, pa.array(classes).take(members))
