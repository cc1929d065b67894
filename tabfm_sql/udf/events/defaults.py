"""The options that other functions take by default for a context that AI_EXAMPLES made.

An entity's later rows hold its earlier labels, so folds that mix the cutoffs would flatter.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from tabfm_sql.context.pool import Pool
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.data.schema import Schema
from tabfm_sql.errors import ArgumentError
from tabfm_sql.features.groups import value_codes
from tabfm_sql.features.roles import is_id
from tabfm_sql.names import fold
from tabfm_sql.udf.events.arguments import CUTOFF, IS_QUERY
from tabfm_sql.udf.events.checks import TIME_TYPE


def with_defaults_for_examples(pool: Pool, schema: Schema) -> Pool:
    """Examples are validated forward by their cutoff, and without their key. Other pools stay."""
    options = pool.options
    is_examples = re.fullmatch(TIME_TYPE, schema.types.get(CUTOFF, "")) and (
        IS_QUERY in schema or any(name.endswith(".recency_days") for name in schema.names)
    )
    if not is_examples or fold(options.time_col or CUTOFF) != CUTOFF:
        return pool
    if options.as_of and not options.horizon:
        raise ArgumentError(
            "The context is from AI_EXAMPLES, whose labels are known only a horizon after their "
            "cutoff. With as_of, give the horizon that they were made with too."
        )
    if not options.time_col:
        pool = _forward_by_cutoff(pool)
    return _without_key(pool, schema) if options.group_by is None else pool


def _forward_by_cutoff(pool: Pool) -> Pool:
    """Cutoffs lie a horizon apart, so each one's labels are known by the next."""
    if not (found := pool.frame.named(CUTOFF)):
        raise ArgumentError(
            "The context is from AI_EXAMPLES, so it must be validated forward in time. "
            f"With features or exclude, write time_col := '{CUTOFF}'."
        )
    options = pool.options
    days = np.asarray(found[0].values.to_numpy(zero_copy_only=False)) / 86_400
    if len(np.unique(days)) < 2 or np.isnan(days).any() or CUTOFF in map(fold, options.not_null):
        return pool
    return replace(pool, time=days, known_at=days, options=replace(options, time_col=CUTOFF))


def _without_key(pool: Pool, schema: Schema) -> Pool:
    """The key is the first column, or one named like an id, that never repeats within a cutoff."""
    options, frame = replace(pool.options, group_by=()), pool.frame
    cutoffs = value_codes(frame.named(CUTOFF)[0])

    def is_key(column: Column) -> bool:
        is_first = column.name == schema.names[0] and column.kind in (Kind.INTEGER, Kind.TEXT)
        if len(column.path) > 1 or not (is_first or is_id(column)):
            return False
        return len(np.unique(value_codes(column) * (cutoffs.max() + 1) + cutoffs)) == frame.rows

    named = {*map(fold, [*(options.features or ()), *(options.categorical or ())])}
    key = next(filter(is_key, pool.features), None) if frame.rows else None
    if key and key.key[0] not in named:
        frame = Frame((each for each in frame.columns.values() if each is not key), frame.rows)
        options = replace(options, exclude=(*(options.exclude or ()), key.name))
    return replace(pool, frame=frame, options=options)
