"""The SQL that makes the examples: each entity at each cutoff, with its label and its features."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from tabfm_sql.data.target import CLASSIFICATION
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import Options
from tabfm_sql.udf.context_sql import schema_of
from tabfm_sql.udf.events.arguments import CUTOFF, IS_QUERY, TARGET, Arguments, EventTable
from tabfm_sql.udf.events.periods import AS_OF, LONG, LONGEST
from tabfm_sql.udf.events.shares_sql import shares_sql, text_ctes, unread_texts_sql
from tabfm_sql.udf.events.table_sql import ANCHOR, ENTITY, PERIOD, STEP, TIME, TableSql, delayed
from tabfm_sql.udf.events.target import target_sql
from tabfm_sql.udf.events.totals_sql import periods_cte, totals_sql

REVIEWED_ENTITIES = 1000
# For each table of events, whether its times are whole dates.
_HAS_DATES = "[each.has_dates FOR each IN spans]"


@dataclass(frozen=True)
class ExamplesSql:
    arguments: Arguments

    @property
    def ctes(self) -> str:
        """Defines what `examples`, `context` and `query` read."""
        given = self.arguments
        tables = [
            TableSql(table, f"__tabfm_events_{at}", given.key, given.periods)
            for at, table in enumerate(given.tables)
        ]
        entities = _having(given.entities, given.key)
        # Only aggregates read the placed events, so DuckDB streams them to all of those at once.
        ctes = [
            f"""__tabfm_entities AS MATERIALIZED (
                SELECT *, row_number() OVER () AS {ENTITY} FROM {entities}
            )""",
            f"__tabfm_checked AS MATERIALIZED ({self._check()})",
            *(f"{each.rows}_read AS MATERIALIZED ({self._read(each.table)})" for each in tables),
            f"__tabfm_spans AS MATERIALIZED ({self._spans(tables)})",
            f"__tabfm_clock AS MATERIALIZED ({self._clock()})",
            f"""__tabfm_keys AS MATERIALIZED (
                SELECT {quote_name(given.key)} AS __tabfm_key, {ENTITY}, __tabfm_clock.*
                FROM __tabfm_entities, __tabfm_clock
            )""",
            *(f"{each.rows} AS MATERIALIZED ({self._placed(each)})" for each in tables),
            self._outcomes(tables[0]),
            *map(periods_cte, tables),
            *map(text_ctes, tables),
            f"__tabfm_history AS MATERIALIZED ({self._history()})",
            f"__tabfm_cutoffs AS MATERIALIZED ({self._cutoffs(tables)})",
            *_with_features(tables),
            f"__tabfm_reviewed AS MATERIALIZED ({self._review(tables)})",
        ]
        return ",\n".join(ctes)

    @property
    def examples(self) -> str:
        excluded = map(quote_name, {*map(fold, self.arguments.options.exclude or ())})
        return self._select(sorted(excluded), "true", f"ORDER BY {STEP} DESC, {ENTITY} ASC")

    @property
    def context(self) -> str:
        return self._select([IS_QUERY], f"NOT {IS_QUERY}")

    @property
    def query(self) -> str:
        return self._select([IS_QUERY, TARGET], IS_QUERY, f"ORDER BY {ENTITY} ASC")

    @property
    def options(self) -> Options:
        """For predicting `query` from `context`. An entity's history stands in for its key."""
        given, options = self.arguments, self.arguments.options
        exclude = options.exclude or ()
        if fold(given.key) not in map(fold, [*(options.features or ()), *options.not_null]):
            exclude += (given.key,)
        return replace(options, exclude=exclude or None, group_by=(), as_of=None)

    def without_features(self, scored: str) -> str:
        prefixes = "|".join(table.name for table in self.arguments.tables)
        return f"""
            SELECT COLUMNS(lambda c: NOT regexp_matches(c, '^(({prefixes})[.]|{CUTOFF}$)'))
            FROM ({scored})"""

    def _select(self, left_out: list[str], condition: str, order: str = "") -> str:
        return f"""(
            SELECT * EXCLUDE ({", ".join([ENTITY, STEP, *left_out])}) FROM __tabfm_examples
            WHERE {condition} AND (FROM __tabfm_reviewed) {order}
        )"""

    @property
    def _as_of(self) -> str | None:
        """As SQL. Text has a zone only if it names one."""
        as_of = self.arguments.options.as_of
        if not as_of or not as_of.startswith("'"):
            return as_of
        has_zone = any(sign in as_of.partition(":")[2] for sign in "+-ZU")
        return f"TIMESTAMP{'TZ' * has_zone} {as_of}"

    def _read(self, table: EventTable) -> str:
        """The events before as_of, with their times as the session's clock shows them."""
        time = f"tabfm_time(replace_type({quote_name(table.time_col)}, NULL, NULL::VARCHAR))"
        tests = ["(FROM __tabfm_checked) > 0", f"isfinite({TIME})"]
        if self._as_of:  # these two differ in the hour that comes twice when clocks go back
            tests += [f"{time} < {self._as_of}", f"{TIME} < {self._as_of}::TIMESTAMP"]
        return f"""
            SELECT *, {time}::TIMESTAMP AS {TIME}
            FROM {_having(table.sql, self.arguments.key, table.time_col)}
            WHERE {" AND ".join(tests)}"""

    def _check(self) -> str:
        """One row, with the number of cutoffs that is wanted, unless a relation is refused."""
        given, key = self.arguments, quote_name(self.arguments.key)
        schemas = ", ".join(map(schema_of, [given.entities, *(t.sql for t in given.tables)]))
        repeated = f"SELECT {key} FROM __tabfm_entities GROUP BY {key} HAVING count(*) > 1"
        return f"""
            SELECT tabfm_value(tabfm_check_relations(
                {self._described}, [{schemas}], (SELECT count(*) FROM __tabfm_entities),
                (SELECT min({key}::VARCHAR) FROM ({repeated}))
            )) AS __tabfm_wanted"""

    def _spans(self, tables: list[TableSql]) -> str:
        span = f"""{{
            first: min({TIME}), last: max({TIME}), events: count(*),
            has_dates: bool_and({TIME} = {TIME}::DATE)
        }}"""
        return f"SELECT [{', '.join(f'(SELECT {span} FROM {f.rows}_read)' for f in tables)}] spans"

    def _clock(self) -> str:
        """One row, with as_of. By default that is just after the last event, or after its date."""
        last = "list_max([each.last FOR each IN spans])"
        end = f"{last} + INTERVAL 1 MICROSECOND"
        if self.arguments.periods.is_whole_days:
            end = f"if(true IN {_HAS_DATES}, {last}::DATE + INTERVAL 1 DAY, {end})"
        as_of = self._as_of or f"(SELECT {end} FROM __tabfm_spans)"
        return f"SELECT {as_of}::TIMESTAMP AS {AS_OF}, __tabfm_wanted FROM __tabfm_checked"

    def _history(self) -> str:
        """One row, with as_of and the number of past cutoffs, unless the history is too short."""
        periods = self.arguments.periods
        start = "date_trunc('day', span.first)" if periods.is_whole_days else "span.first"
        return f"""
            SELECT {AS_OF}, least(__tabfm_wanted, tabfm_value(tabfm_check_history(
                {self._described},
                {{
                    as_of: {AS_OF}::VARCHAR, first: span.first::VARCHAR, last: span.last::VARCHAR,
                    periods: {periods.period_of(f"({start} - INTERVAL 1 MICROSECOND)")},
                    usual_gap: epoch(span.last - span.first) / span.events,
                    last_gap: epoch({AS_OF} - span.last),
                    is_future: {AS_OF} > now() + INTERVAL 1 DAY,
                    has_dates: {_HAS_DATES}, is_midnight: {AS_OF} = {AS_OF}::DATE
                }}
            ))) AS __tabfm_steps
            FROM __tabfm_clock, (SELECT spans, spans[1] AS span FROM __tabfm_spans)"""

    def _placed(self, table: TableSql) -> str:
        """Events with their entity and period. Those before every window share one period."""
        period = f"least({self.arguments.periods.period_of(TIME)}, __tabfm_wanted + {LONGEST})"
        return f"""
            SELECT * EXCLUDE (__tabfm_key, __tabfm_wanted), {period} AS {PERIOD}
            FROM {table.rows}_read
            JOIN __tabfm_keys ON {quote_name(self.arguments.key)} = __tabfm_key"""

    def _outcomes(self, first: TableSql) -> str:
        """Defines the target of each entity's periods that have events, and that of the others."""
        periods, target = self.arguments.periods, target_sql(self.arguments.target, TIME)
        name = quote_name(first.table.name)
        # A month after 28 February ends before the next cutoff, if that is on 31 March.
        window_end = f"{periods.cutoff(f'{PERIOD} + 1')} + {periods.span()}"
        return f"""
            __tabfm_outcomes(entity, step, found, is_found) AS MATERIALIZED (
                SELECT {ENTITY}, {PERIOD}, {target}, true
                FROM {first.rows} AS {name} WHERE {TIME} < {window_end} GROUP BY {ENTITY}, {PERIOD}
            ),
            __tabfm_no_events(of_none) AS (
                SELECT {target} FROM {first.rows} AS {name} WHERE false
            )"""

    def _cutoffs(self, tables: list[TableSql]) -> str:
        """Each entity at as_of and at the cutoffs after its first event, with its past targets."""
        given, periods, first = self.arguments, self.arguments.periods, tables[0]
        label = "outcome"
        if given.options.task != CLASSIFICATION:  # so that no later call takes counts for codes
            label = "tabfm_by_label(outcome, outcome, outcome::DOUBLE, outcome::DOUBLE)"
        oldest = " UNION ALL ".join(
            f"SELECT entity, period FROM {each.rows}_periods" for each in tables
        )
        means = ", ".join(
            f"""avg(past) OVER (backwards ROWS {count - 1} PRECEDING)
                AS {quote_name(f"{first.table.name}.target.mean_{periods.name(count)}")}"""
            for count in (LONG, LONGEST)
        )
        return f"""
            SELECT entity, step, {periods.cutoff("step")} AS cutoff,
                lead({label}) OVER backwards AS target,
                past::DOUBLE AS {quote_name(f"{first.table.name}.target.last_{periods.name()}")},
                {means}
            FROM (
                SELECT entity, step, tabfm_without_nan(if(is_found, found, of_none)) AS outcome,
                    if(is_active, tabfm_exact(TRY_CAST(outcome AS DOUBLE)), NULL) AS past
                FROM (
                    SELECT entity, unnest(range(coalesce(max(period), 0) + 1)) AS step,
                        max(period) IS NOT NULL AS is_active
                    FROM ({oldest} UNION ALL SELECT {ENTITY}, NULL FROM __tabfm_entities)
                    GROUP BY entity
                )
                LEFT JOIN __tabfm_outcomes USING (entity, step), __tabfm_no_events
            ), __tabfm_history
            WINDOW backwards AS (PARTITION BY entity ORDER BY step DESC)
            QUALIFY step <= __tabfm_steps"""

    def _review(self, tables: list[TableSql]) -> str:
        """One row, true, once a UDF has seen the examples' counts and some entities' rows."""
        given, key = self.arguments, quote_name(self.arguments.key)
        prefixes = "|".join(table.name for table in given.tables)
        recencies = [quote_name(f"{table.name}.recency_days") for table in given.tables]
        unread = " UNION ALL ".join(map(unread_texts_sql, tables))
        rows = f"""(
            SELECT COLUMNS(lambda c: NOT starts_with(c, '__tabfm_') AND (
                NOT regexp_matches(c, '^({prefixes})[.]')
                OR regexp_matches(c, '[.](recency_days|count|sum|mean)$')
            ))
            FROM __tabfm_examples
            WHERE {ENTITY} IN (
                SELECT {ENTITY} FROM __tabfm_examples WHERE {STEP} = 1
                ORDER BY hash({key}) LIMIT {REVIEWED_ENTITIES}
            )
        )"""
        return f"""
            SELECT tabfm_value(tabfm_examples(
                {self._described},
                {{
                    examples: count(*) FILTER (NOT {IS_QUERY}),
                    labelled: count({TARGET}),
                    without_events: count(*) FILTER (coalesce({", ".join(recencies)}) IS NULL),
                    with_events: [{", ".join(f"count({each})" for each in recencies)}]
                }},
                (SELECT list({{name: name, values: commonest}}) FROM ({unread})),
                {schema_of(rows)},
                (SELECT list(tabfm_row(struct_pack(*COLUMNS(*)))) FROM {rows})
            ))
            FROM __tabfm_examples"""

    @property
    def _described(self) -> str:
        """What the UDFs of checks.py need to know of the call."""
        given = self.arguments
        time_cols = {table.name: table.time_col for table in given.tables}
        return quote_text(json.dumps([time_cols, given.options.given()]))


def _with_features(tables: list[TableSql]) -> Iterator[str]:
    """CTEs that add one group of features after another. The last has the examples."""
    so_far = "__tabfm_labelled"
    yield f"""{so_far} AS MATERIALIZED (
        FROM __tabfm_entities JOIN (
            SELECT entity AS {ENTITY}, step AS {STEP}, cutoff AS {CUTOFF}, target AS {TARGET},
                step = 0 AS {IS_QUERY}, * EXCLUDE (entity, step, cutoff, target)
            FROM __tabfm_cutoffs
        ) USING ({ENTITY})
    )"""
    for at, (table, features_sql) in enumerate(product(tables, (totals_sql, shares_sql))):
        features, joined = f"__tabfm_features_{at}", f"__tabfm_joined_{at}"
        yield f"""
            {features} AS MATERIALIZED (
                SELECT COLUMNS(lambda c: NOT contains(c, '.{ANCHOR}'))
                FROM ({features_sql(table, so_far)})
            ),
            {joined} AS MATERIALIZED (
                FROM {delayed(so_far, features)}
                JOIN {delayed(features, features)} USING ({ENTITY}, {STEP})
            )"""
        so_far = joined
    yield f"__tabfm_examples AS MATERIALIZED (FROM {so_far})"


def _having(relation: str, *columns: str) -> str:
    """Lets a relation that lacks a column bind, so that a UDF can say what is wrong."""
    nulls = ", ".join(f"NULL AS {quote_name(name)}" for name in sorted({*map(fold, columns)}))
    return f"(FROM {relation} UNION ALL BY NAME SELECT {nulls} WHERE false)"
