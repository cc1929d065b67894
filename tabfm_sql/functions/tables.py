"""The UDFs that read a context and answer with a small table."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tabfm_sql import activity
from tabfm_sql.errors import DataError, LimitError
from tabfm_sql.evaluation.importance import importances
from tabfm_sql.evaluation.validation import against, cross_validation, evaluate
from tabfm_sql.features.roles import LEFT_OUT
from tabfm_sql.functions.arrow import to_frame
from tabfm_sql.functions.context import Context, read_context
from tabfm_sql.functions.schema import Schema
from tabfm_sql.limits import MAX_TEST_ROWS
from tabfm_sql.names import fold, quote_name, suggest
from tabfm_sql.prediction.call import Pools
from tabfm_sql.prediction.inspection import Reading, inspect_column
from tabfm_sql.support.partitions import Key
from tabfm_sql.support.pool import SUPPORT_COLUMNS, Pool, Rows
from tabfm_sql.support.selection import choose_support

Row = tuple[object, ...]


def features(*arguments: pa.Array) -> list[Row]:
    context = read_context(*arguments)
    pools, options = Pools(context.rows, context.request.options), context.request.options
    apart = {fold(name): Reading("partition", "") for name in options.partition_by or ()}
    apart |= dict.fromkeys(SUPPORT_COLUMNS, Reading(LEFT_OUT, "from AI_SUPPORT"))
    if options.time_col in options.not_features:
        apart[fold(options.time_col or "")] = Reading("time", "list it in features to use it")

    def describe(key: Key, pool: Pool) -> Iterator[Row]:
        pool = choose_support(pool, context.request.models[0], options.seed).pool
        classes = f", {len(pool.labels.classes):,} classes" if pool.labels.classes else ""
        apart[fold(options.label_col)] = Reading("label", pool.task + classes)
        for name, sql_type in zip(context.schema.names, context.schema.types.values(), strict=True):
            parts = [] if fold(name) in apart else pool.frame.named(name)
            for part in parts:
                shown = part.sql if len(part.path) > 1 else name
                yield pools.show(key), shown, part.sql_type, *inspect_column(part, pool)
            if not parts:
                reading = apart.get(fold(name), Reading(LEFT_OUT, "by features or exclude"))
                yield pools.show(key), name, sql_type, *reading

    return pools.each(describe)


def support(*arguments: pa.Array) -> list[Row]:
    context = read_context(*arguments)
    pools = Pools(context.rows, context.request.options)

    def point_at(key: Key, pool: Pool) -> Iterator[Row]:
        chosen = choose_support(pool, context.request.models[0], pool.options.seed)
        rows, rest = chosen.pool.rows, (chosen.strategy, pools.show(key))
        picks = zip((rows.position + 1).tolist(), rows.weight, chosen.group.tolist(), strict=True)
        return ((*pick, *rest) for pick in picks)

    return pools.each(point_at)


def importance(*arguments: pa.Array) -> list[Row]:
    context = read_context(*arguments)
    pools, model = Pools(context.rows, context.request.options), context.request.models[0]
    return pools.each(
        lambda key, pool: [(pools.show(key), *row) for row in importances(model, pool)]
    )


def evaluation(*arguments: pa.Array) -> list[dict[str, object]]:
    context = read_context(*arguments[:2])
    request = context.request
    pools = Pools(context.rows, request.options)
    test = _read_test(context, *arguments[2:]) if arguments[2:] else None
    if test:
        test.frame.require(pools.key_columns, "test table")
    tested = pools.route(test.frame) if test else {}

    def score(key: Key, pool: Pool) -> Iterator[dict[str, object]]:
        if test is None:
            trials = cross_validation(pool)
        else:
            trials = [against(pool, test.take(tested.pop(key, np.zeros(0, np.int64))))]
        for name, model in zip(request.model_names, request.models, strict=True):
            found = vars(evaluate(model, trials))
            known = {"model": name, "partition": pools.show(key), "task": pool.task}
            yield known | found | found["scores"] | {"pictures": json.dumps(found["pictures"])}

    table = pools.each(score)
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
