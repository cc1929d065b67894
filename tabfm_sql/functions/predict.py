"""The two UDFs behind AI_PREDICT: one takes the context, the other each batch of query rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tabfm_sql import activity, settings
from tabfm_sql.arrays import Flags, Floats
from tabfm_sql.errors import DataError
from tabfm_sql.features.frame import Column, Frame
from tabfm_sql.functions.arrow import to_frame
from tabfm_sql.functions.context import read_context
from tabfm_sql.functions.handles import Handles
from tabfm_sql.functions.outputs import output_names
from tabfm_sql.functions.schema import Schema
from tabfm_sql.functions.udfs import SCORED
from tabfm_sql.names import quote_name, quote_text, suggest
from tabfm_sql.prediction.answers import Answerer
from tabfm_sql.prediction.call import Call, find_call
from tabfm_sql.support.partitions import Key
from tabfm_sql.support.selection import ALL

PARTITIONS_AT_ONCE = 16  # of one batch, on a cluster


@dataclass
class Statement:
    call: Call
    query: Schema
    has_told: bool = field(default=False, init=False)

    def answerer(self, key: Key) -> Answerer | None:
        answerer = self.call.answerer(key)
        if answerer:
            self.require(answerer.problem.columns, "is a feature of the context")
            self._tell_of_rows_left_out(answerer, key)
        return answerer

    def require(self, columns: Iterable[Column], why: str) -> None:
        for name in (column.name for column in columns if column.name not in self.query):
            way_out = f", or write exclude := [{quote_text(name)}]" if "feature" in why else ""
            raise DataError(
                f"The query has no column {quote_name(name)}, which {why}. Add it{way_out}. "
                + suggest(name, self.query.names)
            )

    def _tell_of_rows_left_out(self, answerer: Answerer, key: Key) -> None:
        support = answerer.problem.support
        if support.pool.is_stored or self.has_told:
            return
        if support.strategy == ALL:
            if support.pool.options.half_life and not key:
                self.has_told = True
                activity.tell(
                    "half_life changes nothing here, since every labelled row fits in the context. "
                    "Lower max_context to prefer recent rows."
                )
            return
        self.has_told = True
        where = f" in partition {self.call.pools.show(key)}, and maybe others," if key else ""
        pool_rows = round(support.pool.rows.weight.sum())
        used = (
            f"{len(support.pool):,} of about {pool_rows:,}"
            if pool_rows > len(support.pool)
            else "all"
        )
        activity.tell(
            f"the labelled rows{where} exceed max_context, so {used} are used, in "
            f"{support.group.max() + 1} context(s), by support := '{support.strategy}'. "
            "AI_SUPPORT shows them."
        )


_statements = Handles[Statement]()


def fit(stream: pa.Array, rows: pa.Array, query_schema: pa.Array, caller: pa.Array) -> int:
    context = read_context(stream, rows)
    options = context.request.options
    query = Schema("query", query_schema[0].as_py())
    for output in output_names(options):
        if output in query:
            raise DataError(
                f"The query already has a column {quote_name(output)}, which AI_PREDICT adds. "
                f"Rename it, or write SELECT * EXCLUDE ({quote_name(output)})."
            )
    statement = Statement(find_call(context.request.models[0], context.rows, options), query)
    statement.require(statement.call.pools.key_columns, "partition_by lists")
    if not options.partition_by:
        statement.answerer(())
    return _statements.hold(statement, *caller[0].as_py())


def score(handle: pa.Array, rows: pa.Array) -> pa.Array:
    statement = _statements[handle[0].as_py()]
    pools = statement.call.pools
    routes = pools.route(_read(rows, statement, pools.key_columns))
    found = [(key, answerer) for key in routes if (answerer := statement.answerer(key))]
    frame = _read(rows, statement, [c for _, answerer in found for c in answerer.problem.columns])

    def answer(partition: tuple[Key, Answerer]) -> pa.Array:
        key, answerer = partition
        with pools.naming(key):
            answers = _answer(answerer, frame.take(routes[key]) if key else frame)
        activity.scored(len(answers))
        return answers

    threads = PARTITIONS_AT_ONCE if settings.cluster() else 1
    # A row that no partition answers points at the NULL in front.
    parts = [pa.nulls(1, SCORED), *activity.side_by_side(answer, found, threads)]
    place, count = np.zeros(len(rows), np.int64), 1
    for at in (routes[key] for key, _ in found):
        place[at], count = np.arange(count, count + len(at)), count + len(at)
    return parts[1] if () in routes else pa.concat_arrays(parts).take(place)


def _read(rows: pa.Array, statement: Statement, columns: list[Column]) -> Frame:
    frame = to_frame(rows, statement.query, {str(column.key[0]) for column in columns})
    frame.require(columns, "query")
    return frame


def _answer(answerer: Answerer, query: Frame) -> pa.Array:
    answers, classes = answerer(query), answerer.problem.labels.classes
    predicted = answers.predicted
    if classes:
        found = {
            "class": pa.array(classes).take(predicted.argmax(1)),
            "probs": _pairs("probs", classes, predicted),
        }
    else:
        found = {"amount": pa.array(predicted[:, 0])}
    if answers.bounds is not None:
        found |= {"lower": pa.array(answers.bounds[:, 0]), "upper": pa.array(answers.bounds[:, 1])}
    if answers.in_set is not None:
        found["in_set"] = _sets(classes, predicted, answers.in_set)
    if answerer.explainer and answers.reasons is not None:
        found["reasons"] = _pairs("reasons", answerer.explainer.names, answers.reasons)
    if answerer.problem.options.provenance:
        record = pa.scalar(answerer.provenance, SCORED.field("provenance").type)
        found["provenance"] = pa.repeat(record, query.rows)
    arrays = [found[f.name] if f.name in found else pa.nulls(query.rows, f.type) for f in SCORED]
    return pa.StructArray.from_arrays(arrays, fields=list(SCORED))


def _pairs(output: str, keys: list[str], values: Floats) -> pa.Array:
    """For each row, a list of every key with its value."""
    offsets = pa.array(np.arange(len(values) + 1) * len(keys), pa.int32())
    repeated = pa.array(keys, pa.string()).take(np.tile(np.arange(len(keys)), len(values)))
    pair = SCORED.field(output).type.value_type
    pairs = pa.StructArray.from_arrays([repeated, values.ravel()], type=pair)
    return pa.ListArray.from_arrays(offsets, pairs)


def _sets(classes: list[str], probs: Floats, in_set: Flags) -> pa.Array:
    """Each row's classes, the most probable first."""
    order = np.argsort(-probs, axis=1, kind="stable")
    offsets = pa.array(np.r_[0, np.cumsum(in_set.sum(1))], pa.int32())
    members = order[np.take_along_axis(in_set, order, axis=1)]
    return pa.ListArray.from_arrays(offsets, pa.array(classes).take(members))
