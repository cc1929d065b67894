"""The SQL that makes the examples: each entity at each cutoff, with its label and its features."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from tabfm_sql.data.target import CLASSIFICATION
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import Options
from tabfm_sql.udf.context_sql import schema_of
from tabfm_sql.udf.events.arguments import CUTOFF, IS_QUERY, TARGET, Arguments, EventTable
from tabfm_sql.udf.events.features_sql import ENTITY, PERIOD, TIME, FeaturesSql
from tabfm_sql.udf.events.periods import AS_OF, LONG, LONGEST
from tabfm_sql.udf.events.target import target_sql

REVIEWED_ENTITIES = 1000
_STEP = "__tabfm_step"


@dataclass(frozen=True)
class ExamplesSql:
    arguments: Arguments

    @property
    def ctes(self) -> str:
        """Defines what `examples`, `context` and `query` read."""
        given = self.arguments
        features = [
            FeaturesSql(table, f"__tabfm_events_{at}", given.key, given.periods)
            for at, table in enumerate(given.tables)
        ]
        ctes = [
            f"""__tabfm_entities AS MATERIALIZED (
                SELECT *, row_number() OVER () AS {ENTITY} FROM {_having(given.entities, given.key)}
            )""",
            *(f"{each.rows}_read AS MATERIALIZED ({self._read(each.table)})" for each in features),
            f"__tabfm_history AS MATERIALIZED ({self._history(features)})",
            *(f"{each.rows} AS NOT MATERIALIZED ({self._placed(each)})" for each in features),
            f"__tabfm_cutoffs AS MATERIALIZED ({self._cutoffs(features)})",
            *(each.ctes for each in features),
            f"__tabfm_examples AS MATERIALIZED ({self._joined(features)})",
            f"__tabfm_reviewed AS MATERIALIZED ({self._review()})",
        ]
        return ",\n".join(ctes)

    @property
    def examples(self) -> str:
        excluded = map(quote_name, {*map(fold, self.arguments.options.exclude or ())})
        return self._select(sorted(excluded), "true", f"ORDER BY {_STEP} DESC, {ENTITY} ASC")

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
            SELECT * EXCLUDE ({", ".join([ENTITY, _STEP, *left_out])}) FROM __tabfm_examples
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
        tests = [f"isfinite({TIME})"]
        if self._as_of:  # these two differ in the hour that comes twice when clocks go back
            tests += [f"{time} < {self._as_of}", f"{TIME} < {self._as_of}::TIMESTAMP"]
        return f"""
            SELECT *, {time}::TIMESTAMP AS {TIME}
            FROM {_having(table.sql, self.arguments.key, table.time_col)}
            WHERE {" AND ".join(tests)}"""

    def _history(self, features: list[FeaturesSql]) -> str:
        """One row: as_of, and the number of past cutoffs. The UDF refuses what cannot be read."""
        given, key = self.arguments, quote_name(self.arguments.key)
        spans = ", ".join(
            f"(SELECT {{first: min({TIME}), last: max({TIME})}} FROM {each.rows}_read)"
            for each in features
        )
        end = "list_max([each.last FOR each IN spans])"
        # Times that are dates stand for their whole days.
        tick = f"if({end} = date_trunc('day', {end}), INTERVAL 1 DAY, INTERVAL 1 MICROSECOND)"
        as_of = self._as_of or f"{end} + {tick if given.periods.is_whole_days else 'to_microseconds(1)'}"
        start = "spans[1].first"
        start = f"date_trunc('day', {start})" if given.periods.is_whole_days else start
        schemas = ", ".join(map(schema_of, [given.entities, *(t.sql for t in given.tables)]))
        return f"""
            SELECT {AS_OF}, tabfm_value(tabfm_count_cutoffs({self._described}, [{schemas}], {{
                as_of: {AS_OF}::VARCHAR,
                first: spans[1].first::VARCHAR,
                last: spans[1].last::VARCHAR,
                periods: {given.periods.period_of(f"({start} - INTERVAL 1 MICROSECOND)")},
                is_stale: spans[1].last < {given.periods.cutoff("1")} + {given.periods.span()} / 2,
                entities: (SELECT count(*) FROM __tabfm_entities),
                repeated: (
                    SELECT min(key) FROM (
                        SELECT {key}::VARCHAR AS key FROM __tabfm_entities
                        GROUP BY {key} HAVING count(*) > 1
                    )
                )
            }})) AS __tabfm_steps
            FROM (SELECT spans, ({as_of})::TIMESTAMP AS {AS_OF} FROM (SELECT [{spans}] AS spans))"""

    def _placed(self, features: FeaturesSql) -> str:
        """Events with their entity and period. Those before every window share one period."""
        key = quote_name(self.arguments.key)
        period = f"least({self.arguments.periods.period_of(TIME)}, __tabfm_steps + {LONGEST})"
        return f"""
            SELECT * EXCLUDE (__tabfm_key), {period} AS {PERIOD}
            FROM {features.rows}_read JOIN (
                SELECT {key} AS __tabfm_key, {ENTITY}, __tabfm_history.*
                FROM __tabfm_entities, __tabfm_history
            ) ON {key} = __tabfm_key"""

    def _cutoffs(self, features: list[FeaturesSql]) -> str:
        """Each entity at as_of and at the cutoffs after its first event, with its past targets."""
        given, periods, first = self.arguments, self.arguments.periods, features[0]
        target, name = target_sql(given.target, TIME), quote_name(first.table.name)
        label = "outcome"
        if given.options.task != CLASSIFICATION:  # so that no later call takes counts for codes
            label = "tabfm_by_label(outcome, outcome, outcome::DOUBLE, outcome::DOUBLE)"
        oldest = " UNION ALL ".join(
            f"SELECT {ENTITY} AS entity, max({PERIOD}) AS period FROM {each.rows} GROUP BY ALL"
            for each in features
        )
        means = ", ".join(
            f"""avg(past) OVER (backwards ROWS {count - 1} PRECEDING)
                AS {quote_name(f"{first.table.name}.target.mean_{periods.name(count)}")}"""
            for count in (LONG, LONGEST)
        )
        # A month after 28 February ends before the next cutoff, if that is on 31 March.
        window_end = f"{periods.cutoff(f'{PERIOD} + 1')} + {periods.span()}"
        return f"""
            SELECT entity, step, {periods.cutoff("step")} AS cutoff,
                lead({label}) OVER backwards AS target,
                past::DOUBLE AS {quote_name(f"{first.table.name}.target.last_{periods.name()}")},
                {means}
            FROM (
                SELECT entity, step, if(is_found, found, of_none) AS outcome,
                    if(is_active, tabfm_exact(TRY_CAST(outcome AS DOUBLE)), NULL) AS past
                FROM (
                    SELECT entity, unnest(range(coalesce(max(period), 0) + 1)) AS step,
                        max(period) IS NOT NULL AS is_active
                    FROM ({oldest} UNION ALL SELECT {ENTITY}, NULL FROM __tabfm_entities)
                    GROUP BY entity
                )
                LEFT JOIN (
                    SELECT {ENTITY}, {PERIOD}, {target}, true
                    FROM {first.rows} AS {name} WHERE {TIME} < {window_end}
                    GROUP BY {ENTITY}, {PERIOD}
                ) windows(entity, step, found, is_found) USING (entity, step),
                (SELECT {target} FROM {first.rows} AS {name} WHERE false) no_events(of_none)
            ), __tabfm_history
            WINDOW backwards AS (PARTITION BY entity ORDER BY step DESC)
            QUALIFY step <= __tabfm_steps"""

    def _joined(self, features: list[FeaturesSql]) -> str:
        joins = " ".join(f"JOIN {each.rows}_features USING ({ENTITY}, {_STEP})" for each in features)
        return f"""
            SELECT COLUMNS(lambda c: NOT contains(c, '.__tabfm_anchor'))
            FROM __tabfm_entities JOIN (
                SELECT entity AS {ENTITY}, step AS {_STEP}, cutoff AS {CUTOFF}, target AS {TARGET},
                    step = 0 AS {IS_QUERY}, * EXCLUDE (entity, step, cutoff, target)
                FROM __tabfm_cutoffs
            ) USING ({ENTITY}) {joins}"""

    def _review(self) -> str:
        """One row, true, once a UDF has seen the examples' counts and some entities' rows."""
        given, key = self.arguments, quote_name(self.arguments.key)
        prefixes = "|".join(table.name for table in given.tables)
        recencies = ", ".join(quote_name(f"{table.name}.recency_days") for table in given.tables)
        rows = f"""(
            SELECT COLUMNS(lambda c: NOT starts_with(c, '__tabfm_') AND (
                NOT regexp_matches(c, '^({prefixes})[.]')
                OR regexp_matches(c, '[.](recency_days|count|sum|mean)$')
            ))
            FROM __tabfm_examples
            WHERE {ENTITY} IN (
                SELECT {ENTITY} FROM __tabfm_examples WHERE {_STEP} = 1
                ORDER BY hash({key}) LIMIT {REVIEWED_ENTITIES}
            )
        )"""
        return f"""
            SELECT tabfm_value(tabfm_examples(
                {self._described},
                {{
                    examples: count(*) FILTER (NOT {IS_QUERY}),
                    labelled: count({TARGET}),
                    without_events: count(*) FILTER (coalesce({recencies}) IS NULL)
                }},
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


def _having(relation: str, *columns: str) -> str:
    """Lets a relation that lacks a column bind, so that a UDF can say what is wrong."""
    nulls = ", ".join(f"NULL AS {quote_name(name)}" for name in sorted({*map(fold, columns)}))
    return f"(FROM {relation} UNION ALL BY NAME SELECT {nulls} WHERE false)"
