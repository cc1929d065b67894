"""One table of events in SQL: the names of its CTEs and features, and its columns by kind.

The planner sees no schema. So `tabfm_by_kind` renames a column to `amount.number` or `status.text`,
and COLUMNS picks by that ending.
"""

from __future__ import annotations

from dataclasses import dataclass

from tabfm_sql.features.roles import ID_NAME
from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.udf.events.arguments import EventTable
from tabfm_sql.udf.events.periods import AS_OF, DAY, Periods

ENTITY, TIME, PERIOD, STEP = (f"__tabfm_{name}" for name in ("entity", "time", "period", "step"))
ANCHOR = "__tabfm_anchor"  # a column of each kind, which keeps a set of COLUMNS from being empty
CELL = "__tabfm_cell_"  # keeps the events' columns apart from ours
NUMBERS, TEXTS = (f"COLUMNS('(?s)^{CELL}(.*)[.]{kind}$')" for kind in ("number", "text"))
EACH = r"\1"  # in a feature's name, the name of each column that these pick
SAME_NAME = r"'\0'"


@dataclass(frozen=True)
class TableSql:
    table: EventTable
    rows: str  # the CTE of its events, with ENTITY, TIME and PERIOD. Its other CTEs begin so too
    key: str
    periods: Periods

    @property
    def typed(self) -> str:
        """The events. Their `place` orders them by time, and by content within one moment."""
        unread = ", ".join(quote_text(name.lower()) for name in (self.key, self.table.time_col))
        is_read = f"""starts_with(c, '{ANCHOR}') OR NOT (
            lower(c) IN ({unread}) OR starts_with(c, '__tabfm_')
            OR regexp_matches(c, {quote_text(ID_NAME.pattern)})
        )"""
        return f"""(
            SELECT entity, time, period, {self.periods.is_late("time", "period")} AS is_late,
                (epoch_us({AS_OF}) - epoch_us(time) - 1) // {DAY} AS day,
                epoch_us(time)::HUGEINT * {2**63} + (hash(cells) >> 1) AS place,
                unnest(cells, recursive := true, keep_parent_names := true)
            FROM (
                SELECT entity, time, period, {AS_OF}, struct_pack(*COLUMNS('^{CELL}')) AS cells
                FROM (
                    SELECT {ENTITY} AS entity, {TIME} AS time, {PERIOD} AS period, {AS_OF},
                        tabfm_by_kind(COLUMNS(lambda c: {is_read})) AS '{CELL}\\0'
                    FROM (
                        SELECT *, NULL::DOUBLE AS {ANCHOR}_1, NULL::VARCHAR AS {ANCHOR}_2
                        FROM {self.rows}
                    )
                )
            )
        )"""

    def named(self, sql: str, feature: str) -> str:
        return f"{sql} AS {quote_name(f'{self.table.name}.{feature}')}"


def before_each_cutoff(by_period: str, after: str) -> str:
    """Each entity's cutoffs, each with the rows of ``by_period`` that lie before it."""
    return f"""(
        SELECT c.*, p.* EXCLUDE (entity)
        FROM (SELECT entity, step, cutoff FROM {delayed("__tabfm_cutoffs", after)}) c
        LEFT JOIN {delayed(by_period, after)} p ON p.entity = c.entity AND p.period >= c.step
    )"""


def delayed(cte: str, after: str) -> str:
    """The rows of ``cte``, once the CTE ``after`` is complete.

    DuckDB would otherwise build all large joins and aggregates at once, and run out of memory
    where each alone can spill.
    """
    return f"(FROM {cte} WHERE (SELECT count(*) FROM {after}) > 0)"
