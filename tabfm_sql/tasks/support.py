"""AI_SUPPORT: the context rows that a model would read."""

from __future__ import annotations

from collections.abc import Iterator

from tabfm_sql.context.partitions import Key
from tabfm_sql.context.pool import GROUP, PARTITION, STRATEGY, WEIGHT, Pool
from tabfm_sql.context.selection import choose_support
from tabfm_sql.tasks.call import Call, Row


def run(call: Call) -> list[Row]:
    def point_at(key: Key, pool: Pool) -> Iterator[Row]:
        support = choose_support(pool, call.model, call.options.seed)
        shared = {STRATEGY: support.strategy, PARTITION: call.partitions.show(key)}
        per_row = (support.pool.position + 1, support.pool.weight, support.group)
        for position, weight, group in zip(*(part.tolist() for part in per_row), strict=True):
            yield {"position": position, WEIGHT: weight, GROUP: group, **shared}

    return call.partitions.each(point_at)
