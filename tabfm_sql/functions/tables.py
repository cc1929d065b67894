"""The UDFs that read a context and answer with a small table."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tabfm_sql import activity
from tabfm_sql.errors import DataError, LimitError, NothingToLearnError
from tabfm_sql.evaluation.importance import importances
from tabfm_sql.evaluation.validation import Trial, cross_validation, evaluate
from tabfm_sql.features.roles import LEFT_OUT
from tabfm_sql.functions.arrow import to_frame
from tabfm_sql.functions.context import Context, read_context
from tabfm_sql.functions.schema import Schema
from tabfm_sql.limits import MAX_TEST_ROWS
from tabfm_sql.names import fold, quote_name, suggest
from tabfm_sql.prediction.call import Pools
from tabfm_sql.prediction.inspection import Reading, inspect_column
from tabfm_sql.support.pool import SUPPORT_COLUMNS, Pool, Rows
from tabfm_sql.support.selection import choose_support

Table = list[tuple[object, ...]]


def _pools(context: Context) -> Pools:
    return Pools(context.rows, context.request.options)


def features(*arguments: pa.Array) -> Table:
    """With partition_by, the rows of all partitions are read together."""
    context = read_context(*arguments)
    options = context.request.options
    pool = _pools(context).together()
    pool = choose_support(pool, context.request.models[0].max_context, options.seed).pool
    classes = f", {len(pool.labels.classes):,} classes" if pool.labels.classes else ""
    apart = {fold(name): Reading("partition", "") for name in options.partition_by or ()}
    apart |= dict.fromkeys(SUPPORT_COLUMNS, Reading(LEFT_OUT, "from AI_SUPPORT"))
    apart[fold(options.label_col)] = Reading("label", pool.task + classes)
    if options.time_col in options.not_features:
        apart[fold(options.time_col or "")] = Reading("time", "list it in features to use it")
    table: Table = []
    for name, sql_type in zip(context.schema.names, context.schema.types.values(), strict=True):
        parts = [] if fold(name) in apart else pool.frame.named(name)
        for part in parts:
            shown = part.sql if len(part.path) > 1 else name
            table.append((shown, part.sql_type, *inspect_column(part, pool)))
        if not parts:
            reading = apart.get(fold(name), Reading(LEFT_OUT, "by features or exclude"))
            table.append((name, sql_type, *reading))
    return table


def support(*arguments: pa.Array) -> Table:
    context = read_context(*arguments)
    pools, table = _pools(context), []
    for key, pool in pools:
        with pools.naming(key):
            chosen = choose_support(pool, context.request.models[0].max_context, pool.options.seed)
        rows = chosen.pool.rows
        picks = zip((rows.position + 1).tolist(), rows.weight, chosen.group.tolist(), strict=True)
        table += [(*pick, chosen.strategy) for pick in picks]
    return list(table)


def importance(*arguments: pa.Array) -> Table:
    context = read_context(*arguments)
    pools = _pools(context)
    table: Table = []
    for key, pool in pools:
        with pools.naming(key, skip=NothingToLearnError):
            table += [
                (pools.show(key), *row) for row in importances(context.request.models[0], pool)
            ]
    return table


def evaluation(*arguments: pa.Array) -> list[dict[str, object]]:
    context = read_context(*arguments[:3])
    pools = _pools(context)
    test = _read_test(context, *arguments[3:]) if arguments[3:] else None
    tested = pools.route(test.frame) if test else {}
    table: list[dict[str, object]] = []
    for key, pool in pools:
        with pools.naming(key, skip=NothingToLearnError):
            if test is None:
                trials = cross_validation(pool)
            else:
                trials = _against(pool, test.take(tested.pop(key, np.zeros(0, np.int64))))
            for name, model in zip(
                context.request.model_names, context.request.models, strict=True
            ):
                found = vars(evaluate(model, trials))
                known = {"model": name, "partition": pools.show(key), "task": pool.task}
                table.append(
                    known | found | found["scores"] | {"pictures": json.dumps(found["pictures"])}
                )
    if left := sum(map(len, tested.values())):
        activity.tell(
            f"{left:,} test rows are in partitions without a context, and are not scored."
        )
    return table


def _read_test(context: Context, schema: pa.Array, rows: pa.Array) -> Rows:
    described, options = Schema("test table", schema[0].as_py()), context.request.options
    for name in (options.label_col, *(options.partition_by or ())):
        if name not in described:
            raise DataError(
                f"The test table has no column {quote_name(name)}. {suggest(name, described.names)}"
            )
    frame = to_frame(rows.flatten(), described)
    if frame.rows > MAX_TEST_ROWS:
        raise LimitError(
            f"The test table is over the limit of {MAX_TEST_ROWS:,} rows. "
            "Test on a sample, as in 'FROM t USING SAMPLE 100000'."
        )
    return Rows(frame, np.arange(frame.rows), np.ones(frame.rows), np.zeros(frame.rows))


def _against(pool: Pool, rows: Rows) -> list[Trial]:
    test = Pool.read(rows, replace(pool.options, task=pool.task), known_task=True)
    if test is None:
        raise NothingToLearnError("The test table has no row with a label. Give it some.")
    is_comparable = test.label.sql_type == pool.label.sql_type or not pool.labels.classes
    if not is_comparable and not {*pool.labels.classes} & {*test.labels.classes}:
        raise test.label.refuse(
            f"is {test.label.sql_type} in the test table but {pool.label.sql_type} in the context, "
            "and they share no class",
            "Cast one side so that both mean the same",
        )
    return [Trial(pool, test)]
