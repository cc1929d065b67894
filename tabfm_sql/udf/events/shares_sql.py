"""The features of the events' text columns: the shares of their commonest values, and the last one.

Each of those values is counted in a slot of its own, since DuckDB cannot spill a list or a MAP that
an aggregate is building.
"""

from __future__ import annotations

from tabfm_sql.udf.events.table_sql import (
    CELL,
    EACH,
    ENTITY,
    SAME_NAME,
    STEP,
    TEXTS,
    TableSql,
    before_each_cutoff,
    delayed,
)

# The most values of a column that get a share, and how many of its events those must cover.
MAX_CATEGORIES, MIN_COVERED = 12, 0.25
_SLOTS = range(1, MAX_CATEGORIES + 1)
_VALUES = f"vocabulary[alias({TEXTS})]"


def text_ctes(table: TableSql) -> str:
    rows = table.rows
    counts = ", ".join(f"'{slot}': sum(if({TEXTS} = {slot}, events, 0))" for slot in _SLOTS)
    return f"""
        {rows}_texts AS MATERIALIZED (
            SELECT entity, period, {TEXTS}, count(*)::DOUBLE AS events, max(place) AS place
            FROM {table.typed} GROUP BY ALL
        ),
        {rows}_commonest AS MATERIALIZED (
            SELECT name, [each.value FOR each IN top] AS commonest,
                -list_sum([each.fewer FOR each IN top]) >= {MIN_COVERED} * total AS is_read
            FROM (
                SELECT name, sum(events) AS total,
                    min({{fewer: -events, value: value}}, {MAX_CATEGORIES}) AS top
                FROM (
                    SELECT name, value, sum(events) AS events
                    FROM {rows}_texts UNPIVOT (value FOR name IN ({TEXTS})) GROUP BY ALL
                )
                GROUP BY name
            )
        ),
        {rows}_vocabulary AS MATERIALIZED (
            SELECT map(list(name), list(list_sort(commonest))) AS vocabulary
            FROM {rows}_commonest WHERE is_read
        ),
        {rows}_slots AS MATERIALIZED (
            SELECT entity, period, {{
                {counts}, total: sum(if({TEXTS} IS NULL, 0, events)), last: arg_max({TEXTS}, place)
            }} AS {SAME_NAME}
            FROM (
                SELECT entity, period, events, place, if(
                    {TEXTS} IS NULL OR {_VALUES} IS NULL, NULL,
                    coalesce(list_position({_VALUES}, {TEXTS}), 0)
                ) AS {SAME_NAME}
                FROM {rows}_texts, {rows}_vocabulary
            )
            GROUP BY entity, period
        )"""


def shares_sql(table: TableSql, after: str) -> str:
    """A row for each entity and cutoff."""
    rows, last = table.rows, table.periods.last(1)
    sums = ", ".join(f"'{part}': sum({TEXTS}['{part}'])" for part in (*_SLOTS, "total"))
    counts = ", ".join(f"{TEXTS}['{slot}']" for slot in _SLOTS)
    shares = f"""if({TEXTS}['total'] > 0, map_from_entries(list_filter(
        list_zip({_VALUES}, [n / {TEXTS}['total'] FOR n IN [{counts}]]), lambda e: e[2] > 0
    )), NULL)"""
    keys = f"entity AS {ENTITY}, step AS {STEP}"
    return f"""
        FROM (
            SELECT {keys}, {table.named(f"{_VALUES}[{TEXTS}['last']]", f"{EACH}.last")},
                {table.named(shares, f"{EACH}.shares")}
            FROM (
                SELECT entity, step,
                    {{{sums}, last: arg_min({TEXTS}['last'], period)}} AS {SAME_NAME}
                FROM {before_each_cutoff(f"{rows}_slots", after)} GROUP BY entity, step
            ), {rows}_vocabulary
        ) LEFT JOIN (
            SELECT {keys}, {table.named(shares, f"{EACH}.shares{last.suffix}")}
            FROM (SELECT *, period AS step FROM {delayed(f"{rows}_slots", after)}),
                {rows}_vocabulary, __tabfm_history
            WHERE step <= __tabfm_steps
        ) USING ({ENTITY}, {STEP})"""


def unread_texts_sql(table: TableSql) -> str:
    """Each text column that gives no feature, with its commonest values."""
    return f"""
        SELECT '{table.table.name}.' || regexp_extract(name, '^{CELL}(.*)[.]', 1) AS name, commonest
        FROM {table.rows}_commonest WHERE NOT is_read"""
