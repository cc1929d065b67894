"""AI_PREDICT: each query row with its prediction."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np
import pyarrow as pa

from tabfm_sql import settings
from tabfm_sql.context.partitions import Key
from tabfm_sql.context.selection import ALL, Support
from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.schema import Schema
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import DataError, Fix, NothingToLearnError, raise_together
from tabfm_sql.features.encoders import Category
from tabfm_sql.features.leaks import leak_warning
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.partitioned import PartitionFitters
from tabfm_sql.fitted.provenance import provenance
from tabfm_sql.names import quote_name, quote_text, suggest
from tabfm_sql.runtime.progress import add_rows, notify
from tabfm_sql.runtime.threads import parallel_map
from tabfm_sql.tasks.call import Call, ReadBatch, Row, ScoreBatch

PARTITIONS_AT_ONCE = 16  # of one batch, on a cluster
MIN_UNSEEN_ROWS = 2  # one row with a new category is nothing to remark on


def run(call: Call, query: Schema) -> ScoreBatch:
    return _Scoring(call, query).score


class _Scoring:
    def __init__(self, call: Call, query: Schema) -> None:
        self._call, self._query = call, query
        self._notified: set[Hashable] = set()  # the topics that the user has heard of
        self._fitters = PartitionFitters(call.model, call.partitions)
        self._require(call.partitions.key_columns, "partition_by lists")
        self._check_some_partition_is_usable()

    def score(self, read: ReadBatch) -> Iterable[tuple[Ints, Row]]:
        partitions, options = self._call.partitions, self._call.options
        routes = partitions.route(read(partitions.key_columns))

        def score_partition(key: Key) -> list[tuple[Ints, Row]]:
            fitter, rows, scored = self._fitters[key], routes[key], []
            if not isinstance(fitter, Fitter):
                self._notify(key, fitter and f"{fitter} It gets no result.")
                return []
            frame = read(self._columns_to_read(fitter))
            frame = frame.take(rows) if key else frame
            self._notify("support", self._support_notice(fitter.support, key))
            self._notify_of_unseen(fitter, frame)
            with partitions.naming(key), _every_cause(fitter, frame):
                for regime, at in fitter.route(frame).items():
                    fitted = fitter.fitted(regime)
                    self._notify("leak", fitted.leaks and leak_warning(fitted.leaks))
                    prediction = fitted.predict(frame if len(at) == frame.rows else frame.take(at))
                    columns = _columns(fitted, prediction, fitter.names)
                    if options.provenance:
                        record = provenance(fitter.model, fitted, fitter.support, options)
                        columns["provenance"] = record | {
                            "duckdb_version": self._call.duckdb_version
                        }
                    scored.append((rows[at], columns))
            add_rows(len(rows))
            return scored

        threads = PARTITIONS_AT_ONCE if settings.cluster() else 1
        return chain.from_iterable(parallel_map(score_partition, list(routes), threads))

    def _check_some_partition_is_usable(self) -> None:
        reasons = []
        for key in self._call.partitions.keys:
            try:
                fitter = self._fitters[key]
            except DataError:
                if not key:
                    raise
                return  # it is raised again if a query row reaches that partition
            if isinstance(fitter, Fitter):
                if not key:
                    self._columns_to_read(fitter)
                return
            reasons += [fitter] if fitter else []
        if reasons:
            raise NothingToLearnError(reasons[0])

    def _columns_to_read(self, fitter: Fitter) -> list[Column]:
        columns = fitter.columns_for(self._query.__contains__)
        if fitter.structure.entities and self._call.options.group_by:
            self._require(fitter.structure.entities.columns, "group_by lists")
        self._require(columns, "is a feature of the context", is_feature=True)
        return columns

    def _require(self, columns: Iterable[Column], why: str, is_feature: bool = False) -> None:
        names = dict.fromkeys(column.name for column in columns)
        missing = [name for name in names if name not in self._query]
        errors, may_exclude = [], is_feature and len(missing) < len(names)
        for name in missing:
            way_out = f", or write exclude := [{quote_text(name)}]" if may_exclude else ""
            message = f"The query has no column {quote_name(name)}, which {why}. Add it{way_out}. "
            fixes = [Fix(name, exclude=True)] * may_exclude
            errors.append(DataError(message + suggest(name, self._query.names), fixes))
        raise_together(errors, is_of_context=False)

    def _notify_of_unseen(self, fitter: Fitter, query: Frame) -> None:
        """Of a column that the query seems to code in another way, as 'A' for 'Annual'."""
        if query.rows < MIN_UNSEEN_ROWS:
            return
        for column, role in fitter.structure.roles.items():
            topic, cells = ("unseen", column.key), query.columns.get(column.key)
            if cells is None or topic in self._notified or column is fitter.structure.key:
                continue
            if isinstance(role.encoder, Category) and role.encoder.read.has_seen_none(cells):
                new, known = (
                    quote_text(str(c.values.drop_null()[0])[:40]) for c in (cells, column)
                )
                self._notify(
                    topic,
                    f"in {query.rows:,} query rows, no value of {column.sql} occurs in the "
                    f"context, so it tells the model nothing. The query has {new}, and the "
                    f"context {known}. Spell both sides alike.",
                )

    def _notify(self, topic: Hashable, notice: object) -> None:
        """Once for each topic."""
        if notice and topic not in self._notified:
            self._notified.add(topic)
            notify(str(notice))

    def _support_notice(self, support: Support, key: Key) -> str | None:
        if support.pool.is_stored or "support" in self._notified:
            return None
        if support.strategy == ALL:
            if not self._call.options.half_life or key:
                return None
            return (
                "half_life changes nothing here, since every labelled row fits in the context. "
                "Lower max_context to prefer recent rows."
            )
        where = f" in partition {self._call.partitions.show(key)}, and maybe others," if key else ""
        rows, of_pool = len(support.pool), round(support.pool.weight.sum())
        used = f"{rows:,} of about {of_pool:,}" if of_pool > rows else "all"
        return (
            f"the labelled rows{where} exceed max_context, so {used} are used, in "
            f"{support.group.max() + 1} context(s), by support := '{support.strategy}'. "
            "AI_SUPPORT shows them."
        )


@contextmanager
def _every_cause(fitter: Fitter, query: Frame) -> Iterator[None]:
    """Where one column of the query is refused, so are all others that would be next."""
    try:
        yield
    except DataError:
        errors = []
        for column, role in fitter.structure.roles.items():
            try:
                if role.encoder and column.key in query.columns:
                    role.encoder(query.columns[column.key])
            except DataError as error:
                errors.append(error)
        raise_together(errors, is_of_context=False)
        raise


def _columns(fitted: FittedModel, prediction: Prediction, features: list[str]) -> Row:
    values, classes = prediction.values, fitted.classes
    if classes:
        columns = {
            "class": pa.array(classes).take(values.argmax(1)),
            "probs": _pairs(["label", "prob"], pa.array(classes), values),
        }
    else:
        columns = {"mean": pa.array(values[:, 0])}
    if prediction.interval is not None:
        columns["lower"], columns["upper"] = map(pa.array, prediction.interval.T)
    if prediction.in_set is not None:
        columns["in_set"] = _sets(classes, values, prediction.in_set)
    if fitted.uncertainty and prediction.quantiles is not None:
        levels = pa.array(fitted.uncertainty.levels)
        columns["quantiles"] = _pairs(["level", "value"], levels, prediction.quantiles)
    if prediction.reasons is not None:
        reasons = np.zeros((len(values), len(features)))  # a new entity's key has no effect
        reasons[:, [features.index(name) for name in fitted.plan.names]] = prediction.reasons
        order = np.argsort(-np.abs(reasons), axis=1, kind="stable")
        names = pa.array(features, pa.string())
        columns["reasons"] = _pairs(["feature", "effect"], names, reasons, order)
        columns["base_value"] = pa.array(prediction.base_value)
    return columns


def _pairs(
    fields: list[str], keys: pa.Array, values: Floats, order: Ints | None = None
) -> pa.Array:
    """For each row, a list of every key with its value, in that row's ``order`` if one is given."""
    offsets = pa.array(np.arange(len(values) + 1) * len(keys), pa.int32())
    if order is None:
        order = np.tile(np.arange(len(keys)), len(values))
    else:
        values = np.take_along_axis(values, order, axis=1)
    pairs = pa.StructArray.from_arrays([keys.take(order.ravel()), values.ravel()], fields)
    return pa.ListArray.from_arrays(offsets, pairs)


def _sets(classes: list[str], probs: Floats, in_set: Flags) -> pa.Array:
    """Each row's classes, the most probable first."""
    order = np.argsort(-probs, axis=1, kind="stable")
    offsets = pa.array(np.r_[0, np.cumsum(in_set.sum(1))], pa.int32())
    members = order[np.take_along_axis(in_set, order, axis=1)]
    return pa.ListArray.from_arrays(offsets, pa.array(classes).take(members))
