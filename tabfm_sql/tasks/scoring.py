"""Adds predictions to batches of query rows, for AI_PREDICT and AI_SCORE alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from tabfm_sql import settings
from tabfm_sql.context.partitions import Key, Partitions
from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.schema import Schema
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import DataError, Fix, raise_together
from tabfm_sql.features.encoders import Category
from tabfm_sql.features.leaks import leak_warning
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.routing import Regime, Routing
from tabfm_sql.names import quote_name, quote_text, suggest
from tabfm_sql.runtime.batching import together
from tabfm_sql.runtime.progress import add_rows, notify
from tabfm_sql.runtime.threads import parallel_map
from tabfm_sql.tasks.call import ReadBatch, Row

PARTITIONS_AT_ONCE = 16  # of one batch, on a cluster
MIN_UNSEEN_ROWS = 2  # one row with a new category is nothing to remark on


class PartitionModel(Protocol):
    """A `Fitter`, or what AI_FIT stored of one."""

    routing: Routing

    def fitted(self, regime: Regime) -> FittedModel: ...

    def provenance(self, regime: Regime) -> dict[str, Any]: ...


class Scoring:
    def __init__(
        self,
        partitions: Partitions,
        model_of: Callable[[Key], PartitionModel | str | None],
        query: Schema,
        is_small: Callable[[Key], bool],
        duckdb_version: str | None = None,
    ) -> None:
        """In place of a model, ``model_of`` may give the reason why a partition has none.

        ``is_small`` says whether a partition has a network's context that may share its passes.
        ``duckdb_version`` is given where the models are fitted now, and not read from a table.
        """
        self._partitions, self._model_of, self._query = partitions, model_of, query
        self._is_small = is_small
        self._of_this_fit = {"duckdb_version": duckdb_version} if duckdb_version else {}
        self._settled: set[Hashable] = set()  # the topics on which there is no more to say
        self._columns = WeakKeyDictionary[Routing, list[Column]]()
        self._require(partitions.key_columns, "partition_by lists")

    def score(self, read: ReadBatch) -> Iterable[tuple[Ints, Row]]:
        partitions = self._partitions
        routes = partitions.route(read(partitions.key_columns))

        def score_partition(key: Key) -> list[tuple[Ints, Row]]:
            model, rows, scored = self._model_of(key), routes[key], []
            if model is None or isinstance(model, str):
                self.notify(key, model and f"{model} It gets no result.")
                return []
            routing = model.routing
            frame = read(self.columns_to_read(routing))
            frame = frame if len(rows) == frame.rows else frame.take(rows)
            self._notify_of_unseen(key, routing, frame)
            with partitions.naming(key), _every_cause(routing, frame):
                for regime, at in routing.route(frame).items():
                    fitted = model.fitted(regime)
                    self.notify("leak", fitted.leaks and leak_warning(fitted.leaks))
                    prediction = fitted.predict(frame if len(at) == frame.rows else frame.take(at))
                    columns = _columns(fitted, prediction, routing.names)
                    if partitions.options.provenance:
                        columns["provenance"] = model.provenance(regime) | self._of_this_fit
                    scored.append((rows[at], columns))
            add_rows(len(rows))
            return scored

        if len(routes) > 1 and settings.cluster():
            return chain.from_iterable(parallel_map(score_partition, [*routes], PARTITIONS_AT_ONCE))
        small = {key: None for key in routes if self._is_small(key)}
        alone = [score_partition(key) for key in routes if key not in small]
        return chain(*alone, *together(score_partition, [*small]))

    def columns_to_read(self, routing: Routing) -> list[Column]:
        """Refuses a query that lacks one of them."""
        if (columns := self._columns.get(routing)) is None:
            columns = routing.columns_for(self._query.__contains__)
            if routing.entities and routing.has_group_by:
                self._require(routing.entities.columns, "group_by lists")
            self._require(columns, "is a feature of the context", bool(self._of_this_fit))
            self._columns[routing] = columns
        return columns

    def _require(self, columns: Iterable[Column], why: str, is_optional: bool = False) -> None:
        names = dict.fromkeys(column.name for column in columns)
        missing = [name for name in names if name not in self._query]
        errors, may_exclude = [], is_optional and len(missing) < len(names)
        for name in missing:
            way_out = f", or write exclude := [{quote_text(name)}]" if may_exclude else ""
            message = f"The query has no column {quote_name(name)}, which {why}. Add it{way_out}. "
            fixes = [Fix(name, exclude=True)] * may_exclude
            errors.append(DataError(message + suggest(name, self._query.names), fixes))
        raise_together(errors, is_of_context=False)

    def _notify_of_unseen(self, partition: Key, routing: Routing, query: Frame) -> None:
        """Of a column that the query seems to code in another way, as 'A' for 'Annual'."""
        if query.rows < MIN_UNSEEN_ROWS:
            return
        for key, (sql, known) in routing.examples.items():
            cells, encoder = query.columns.get(key), routing.encoders[key]
            if cells is None or cells.is_empty or ("seen", partition, key) in self._settled:
                continue
            if isinstance(encoder, Category) and encoder.read.has_seen_none(cells):
                self.notify(
                    ("unseen", key),
                    f"in {query.rows:,} query rows, no value of {sql} occurs in the context, so it "
                    "tells the model nothing. The query has "
                    f"{quote_text(str(cells.values.drop_null()[0])[:40])}, and the context "
                    f"{quote_text(known)}. Spell both sides alike.",
                )
            else:
                self._settled.add(("seen", partition, key))

    def notify(self, topic: Hashable, notice: object) -> None:
        """Once for each topic."""
        if notice and topic not in self._settled:
            self._settled.add(topic)
            notify(str(notice))


@contextmanager
def _every_cause(routing: Routing, query: Frame) -> Iterator[None]:
    """Where one column of the query is refused, so are all others that would be next."""
    try:
        yield
    except DataError:
        errors = []
        for key, encode in routing.encoders.items():
            try:
                if key in query.columns:
                    encode(query.columns[key])
            except DataError as error:
                errors.append(error)
        raise_together(errors, is_of_context=False)
        raise


def _columns(fitted: FittedModel, prediction: Prediction, features: list[str]) -> Row:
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
    if fitted.uncertainty and prediction.quantiles is not None:
        levels = fitted.uncertainty.levels
        columns["quantiles"] = _pairs(["level", "value"], levels, prediction.quantiles)
    if prediction.reasons is not None:
        reasons = np.zeros((len(values), len(features)))  # a new entity's key has no effect
        reasons[:, [features.index(name) for name in fitted.plan.names]] = prediction.reasons
        order = np.argsort(-np.abs(reasons), axis=1, kind="stable")
        columns["reasons"] = _pairs(["feature", "effect"], features, reasons, order)
        columns["base_value"] = pa.array(prediction.base_value)
    return columns


def _pairs(
    fields: list[str], keys: Sequence[Any], values: Floats, order: Ints | None = None
) -> pa.Array:
    """For each row, a list of every key with its value, in that row's ``order`` if one is given."""
    offsets = np.arange(len(values) + 1, dtype=np.int32) * len(keys)
    if order is None:
        repeated = _repeated(tuple(keys), len(values))
    else:
        repeated = pa.array(keys, pa.string()).take(order.ravel())
        values = np.take_along_axis(values, order, axis=1)
    pairs = pa.StructArray.from_arrays([repeated, values.ravel()], fields)
    return pa.ListArray.from_arrays(offsets, pairs)


@lru_cache(maxsize=2)
def _repeated(keys: tuple[Any, ...], rows: int) -> pa.Array:
    """Every full batch needs the same."""
    return pa.array(keys).take(np.tile(np.arange(len(keys)), rows))


def _sets(classes: list[str], probs: Floats, in_set: Flags) -> pa.Array:
    """Each row's classes, the most probable first."""
    order = np.argsort(-probs, axis=1, kind="stable")
    offsets = pa.array(np.r_[0, np.cumsum(in_set.sum(1))], pa.int32())
    members = order[np.take_along_axis(in_set, order, axis=1)]
    return pa.ListArray.from_arrays(offsets, pa.array(classes).take(members))
