"""The features of the events' times and numbers.

Events are aggregated once into periods, and each cutoff then adds up the periods before it.
"""

from __future__ import annotations

from tabfm_sql.udf.events.periods import DAY, LONG, Periods, Window
from tabfm_sql.udf.events.table_sql import (
    EACH,
    ENTITY,
    NUMBERS,
    SAME_NAME,
    STEP,
    TableSql,
    before_each_cutoff,
)

_EVER = Window("", "true")


def periods_cte(table: TableSql) -> str:
    """The days are counted apart, since DISTINCT would have every column held for a second pass."""
    return f"""
        {table.rows}_periods AS MATERIALIZED (
            FROM (
                SELECT entity, period, is_late, count(*) AS events,
                    min(time) AS first_time, max(time) AS last_time,
                    {{
                        count: count({NUMBERS}), sum: sum(tabfm_exact({NUMBERS})),
                        min: min({NUMBERS}), max: max({NUMBERS}), last: arg_max({NUMBERS}, place)
                    }} AS {SAME_NAME}
                FROM {table.typed} GROUP BY entity, period, is_late
            ) JOIN (
                SELECT entity, period, is_late, count(DISTINCT day) AS days
                FROM {table.typed} GROUP BY entity, period, is_late
            ) USING (entity, period, is_late)
        )"""


def totals_sql(table: TableSql, after: str) -> str:
    """A row for each entity and cutoff."""
    features = (table.named(sql, name) for name, sql in _aggregates(table.periods).items())
    return f"""
        SELECT entity AS {ENTITY}, step AS {STEP}, {", ".join(features)}
        FROM {before_each_cutoff(f"{table.rows}_periods", after)} GROUP BY entity, step, cutoff"""


def _aggregates(periods: Periods) -> dict[str, str]:
    """By their names."""
    windows = periods.windows
    last, long = periods.last(1), periods.last(LONG)
    count, amount, low, high = (f"{NUMBERS}['{p}']" for p in ("count", "sum", "min", "max"))

    def total(value: str, window: Window, like: str = "DOUBLE") -> str:
        return f"coalesce(sum(if({window.holds}, {value}, NULL)), 0)::{like}"

    def trend(value: str) -> str:
        """The last period's share of the long window."""
        return f"{total(value, last)} / nullif({total(value, long)}, 0)"

    def mean(window: Window) -> str:
        return f"{total(amount, window)} / nullif({total(count, window)}, 0)"

    def days_since(time: str) -> str:
        return f"((epoch_us(cutoff) - epoch_us({time})) / {DAY})"

    recency, age = days_since("max(last_time)"), days_since("min(first_time)")
    found = {"recency_days": recency, "age_days": age}
    found |= {f"count{w.suffix}": total("events", w, "BIGINT") for w in (*windows, _EVER)}
    found |= {"count_per_day": f"sum(events) / greatest({age}, 1)", "count_trend": trend("events")}
    if periods.is_whole_days:
        found |= {f"active_days{w.suffix}": total("days", w, "BIGINT") for w in windows}
        gap = f"({age} - {recency}) / nullif(sum(days) - 1, 0)"
        found |= {"mean_gap_days": gap, "recency_in_gaps": f"{recency} / nullif({gap}, 0)"}
    found |= {f"{EACH}.sum{w.suffix}": total(amount, w) for w in (last, long, _EVER)}
    return found | {
        f"{EACH}.sum_per_day": f"{total(amount, _EVER)} / greatest({age}, 1)",
        f"{EACH}.sum_trend": trend(amount),
        f"{EACH}.mean": mean(_EVER),
        f"{EACH}.mean_trend": f"{mean(last)} - {mean(_EVER)}",
        f"{EACH}.min": f"min({low})",
        f"{EACH}.max": f"max({high})",
        f"{EACH}.last": f"arg_max({NUMBERS}['last'], last_time)",
    }
