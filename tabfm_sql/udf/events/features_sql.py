"""The SQL that sums up one table of events, for each entity at each cutoff.

Events are aggregated once into periods, and each cutoff then adds up the periods before it. The
planner sees no schema, so `tabfm_by_kind` renames a column to `amount.number` or `status.text`, and
COLUMNS picks by that ending.
"""

from __future__ import annotations

from dataclasses import dataclass

from tabfm_sql.features.roles import ID_NAME
from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.udf.events.arguments import EventTable
from tabfm_sql.udf.events.periods import AS_OF, DAY, LONG, Periods, Window

ENTITY, TIME, PERIOD, STEP = (f"__tabfm_{name}" for name in ("entity", "time", "period", "step"))
# The most values of a text column that get a share, and how many of its events they must cover.
MAX_CATEGORIES, MIN_COVERED = 12, 0.25

_CELL = "__tabfm_cell_"  # keeps the events' columns apart from ours
_NUMBERS, _TEXTS = (f"COLUMNS('(?s)^{_CELL}(.*)[.]{kind}$')" for kind in ("number", "text"))
_EACH = r"\1"  # in a feature's name, the name of each column that these pick
_EVER = Window("", "true")


@dataclass(frozen=True)
class FeaturesSql:
    """It reads `rows`, which has the events with ENTITY, TIME and PERIOD."""

    table: EventTable
    rows: str
    key: str
    periods: Periods

    @property
    def period_ctes(self) -> str:
        rows = self.rows
        return f"""
            {rows}_typed AS NOT MATERIALIZED ({self._typed()}),
            {rows}_periods AS MATERIALIZED ({self._by_period()}),
            {rows}_counts AS MATERIALIZED ({self._category_counts()}),
            {rows}_categories AS MATERIALIZED ({self._categories()})"""

    @property
    def cutoff_ctes(self) -> str:
        """These read __tabfm_cutoffs."""
        return f"""
            {self.rows}_totals AS ({self._by_cutoff()}),
            {self.rows}_features AS ({self._features()})"""

    @property
    def unread_texts(self) -> str:
        """Each text column that gives no feature, with its commonest values."""
        return f"""
            SELECT '{self.table.name}.' || name[{len(_CELL) + 1}:-{len(".text") + 1}] AS name, commonest
            FROM {self.rows}_categories WHERE NOT is_read"""

    def _typed(self) -> str:
        """The two anchors keep each set of COLUMNS from being empty."""
        left_out = ", ".join(map(quote_text, [self.key.lower(), self.table.time_col.lower()]))
        is_read = f"""c LIKE '__tabfm_anchor%' OR NOT (
            lower(c) IN ({left_out}) OR starts_with(c, '__tabfm_')
            OR regexp_matches(c, {quote_text(ID_NAME.pattern)})
        )"""
        return f"""
            SELECT entity, time, period, {self.periods.is_late("time", "period")} AS is_late,
                (epoch_us({AS_OF}) - epoch_us(time) - 1) // {DAY} AS day,
                epoch_us(time)::HUGEINT * {2**32} + (hash(cells) >> 32) AS place,
                unnest(cells, recursive := true, keep_parent_names := true)
            FROM (
                SELECT entity, time, period, {AS_OF},
                    struct_pack(*COLUMNS('^{_CELL}')) AS cells
                FROM (
                    SELECT {ENTITY} AS entity, {TIME} AS time, {PERIOD} AS period, {AS_OF},
                        tabfm_by_kind(COLUMNS(lambda c: {is_read})) AS '{_CELL}\\0'
                    FROM (
                        SELECT *, NULL::DOUBLE AS __tabfm_anchor, NULL::VARCHAR AS __tabfm_anchor_2
                        FROM {self.rows}
                    )
                )
            )"""

    def _by_period(self) -> str:
        """Of events at the same moment, their content says which is the last.

        The days are counted apart, since DISTINCT would have every column held for a second pass.
        """
        return f"""
            FROM (
                SELECT entity, period, is_late, count(*) AS events,
                    min(time) AS first_time, max(time) AS last_time,
                    arg_max({_TEXTS}, place) AS '\\0',
                    {{
                        count: count({_NUMBERS}), sum: sum(tabfm_exact({_NUMBERS})),
                        min: min({_NUMBERS}), max: max({_NUMBERS}), last: arg_max({_NUMBERS}, place)
                    }} AS '\\0'
                FROM {self.rows}_typed GROUP BY entity, period, is_late
            ) JOIN (
                SELECT entity, period, is_late, count(DISTINCT day) AS days
                FROM {self.rows}_typed GROUP BY entity, period, is_late
            ) USING (entity, period, is_late)"""

    def _by_cutoff(self) -> str:
        named = (f"{sql} AS {self._name(name)}" for name, sql in self._aggregates().items())
        return f"""
            SELECT entity, step, {", ".join(named)}, arg_max({_TEXTS}, last_time) AS '\\0'
            FROM {self._before_each_cutoff(f"{self.rows}_periods", "LEFT")}
            GROUP BY entity, step, cutoff"""

    def _aggregates(self) -> dict[str, str]:
        """By their names."""
        windows = self.periods.windows
        last, long = self.periods.last(1), self.periods.last(LONG)
        count, amount, low, high = (f"{_NUMBERS}['{p}']" for p in ("count", "sum", "min", "max"))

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
        if self.periods.is_whole_days:
            found |= {f"active_days{w.suffix}": total("days", w, "BIGINT") for w in windows}
            gap = f"({age} - {recency}) / nullif(sum(days) - 1, 0)"
            found |= {"mean_gap_days": gap, "recency_in_gaps": f"{recency} / nullif({gap}, 0)"}
        found |= {f"{_EACH}.sum{w.suffix}": total(amount, w) for w in (last, long, _EVER)}
        return found | {
            f"{_EACH}.sum_per_day": f"{total(amount, _EVER)} / greatest({age}, 1)",
            f"{_EACH}.sum_trend": trend(amount),
            f"{_EACH}.mean": mean(_EVER),
            f"{_EACH}.mean_trend": f"{mean(last)} - {mean(_EVER)}",
            f"{_EACH}.min": f"min({low})",
            f"{_EACH}.max": f"max({high})",
            f"{_EACH}.last": f"arg_max({_NUMBERS}['last'], last_time)",
        }

    def _category_counts(self) -> str:
        """Grouped before the UNPIVOT too, which by itself would have the events held for it."""
        return f"""
            SELECT entity, period, name, value, sum(events)::BIGINT AS events
            FROM (
                SELECT entity, period, {_TEXTS}, count(*) AS events
                FROM {self.rows}_typed GROUP BY ALL
            )
            UNPIVOT (value FOR name IN ({_TEXTS}))
            GROUP BY ALL"""

    def _categories(self) -> str:
        """The commonest values of each text column. It is not read if even those are rare."""
        return f"""
            SELECT name, [each.value FOR each IN commonest] AS commonest,
                -list_sum([each.fewer FOR each IN commonest]) >= {MIN_COVERED} * total AS is_read
            FROM (
                SELECT name, sum(events) AS total,
                    min({{fewer: -events, value: value}}, {MAX_CATEGORIES}) AS commonest
                FROM (SELECT name, value, sum(events) AS events FROM {self.rows}_counts GROUP BY ALL)
                GROUP BY name
            )"""

    def _shares(self) -> str:
        """For each entity and cutoff, a MAP from each text column to the shares of its values."""
        last = self.periods.last(1)
        counts = f"""(
            SELECT entity, period, name, if(value IN commonest, value, NULL) AS value,
                sum(events)::BIGINT AS events
            FROM {self.rows}_counts JOIN {self.rows}_categories USING (name)
            WHERE is_read GROUP BY ALL
        )"""

        def shares(events: str) -> str:
            listed = f"list({{v: value, n: {events}}}) FILTER (value IS NOT NULL AND {events} > 0)"
            return f"""if(sum({events}) > 0, map_from_entries(
                [(e.v, e.n / sum({events})) FOR e IN list_sort(coalesce({listed}, []))]
            ), NULL)"""

        return f"""
            SELECT entity, step, map(list(name), list({{ever: ever, late: late}})) AS shares
            FROM (
                SELECT entity, step, name, {shares("ever")} AS ever, {shares("late")} AS late
                FROM (
                    SELECT entity, step, name, value, sum(events)::BIGINT AS ever,
                        sum(if({last.holds}, events, 0))::BIGINT AS late
                    FROM {self._before_each_cutoff(counts)} GROUP BY ALL
                )
                GROUP BY entity, step, name
            )
            GROUP BY entity, step"""

    def _features(self) -> str:
        shares, last = f"shares[alias({_TEXTS})]", self.periods.last(1)
        return f"""
            SELECT entity AS {ENTITY}, step AS {STEP}, COLUMNS('^{self.table.name}[.]'),
                if({shares}.ever IS NULL, NULL, {_TEXTS}) AS {self._name(f"{_EACH}.last")},
                {shares}.ever AS {self._name(f"{_EACH}.shares")},
                {shares}.late AS {self._name(f"{_EACH}.shares{last.suffix}")}
            FROM {self.rows}_totals LEFT JOIN ({self._shares()}) USING (entity, step)"""

    def _before_each_cutoff(self, periods: str, join: str = "") -> str:
        return f"""(
            SELECT c.*, p.* EXCLUDE (entity)
            FROM (SELECT entity, step, cutoff FROM __tabfm_cutoffs) c
            {join} JOIN {periods} p ON p.entity = c.entity AND p.period >= c.step
        )"""

    def _name(self, feature: str) -> str:
        return quote_name(f"{self.table.name}.{feature}")
