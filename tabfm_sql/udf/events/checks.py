"""The UDFs that check entities and events before the examples are made, and the examples after."""

from __future__ import annotations

import json
import re

import pyarrow as pa

from tabfm_sql.data.schema import Schema
from tabfm_sql.errors import DataError, NothingToLearnError
from tabfm_sql.features.hindsight import hindsight_warnings
from tabfm_sql.features.text.numbers import parse_number
from tabfm_sql.names import fold, quote_name, quote_text, suggest
from tabfm_sql.options import Options
from tabfm_sql.runtime.progress import notify, set_stage
from tabfm_sql.udf.arrow import to_frame
from tabfm_sql.udf.events.arguments import CUTOFF, IS_QUERY, TARGET
from tabfm_sql.udf.events.periods import DAY, SECOND, Periods

# There are as many cutoffs as give about this many examples, within these bounds.
EXAMPLES, MIN_CUTOFFS, MAX_CUTOFFS = 100_000, 4, 100
# Events seem to be missing after a silence of this many of their usual gaps, and of a quarter of
# the horizon, which counts as one day at least and this many at most.
STALE_DAYS, STALE_GAPS = 4, 20
_KEY_KINDS = {
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM|FLOAT|DOUBLE|DECIMAL\(.*\)",
    "text": r"(?s)VARCHAR|ENUM\(.*\)",
}
TIME_TYPE = r"DATE|TIMESTAMP(TZ)?(_N?M?S)?( WITH TIME ZONE)?"


def check_relations(
    described: pa.Array, schemas: pa.Array, count: pa.Array, repeated: pa.Array
) -> int:
    """Returns how many cutoffs suit that ``count`` of entities."""
    time_cols, options = _read(described)
    of_entities, *of_events = schemas[0].as_py()
    entities, key = Schema("relation of entities", of_entities), options.key or ""
    _check_entities(entities, key, list(time_cols))
    for (name, time_col), columns in zip(time_cols.items(), of_events, strict=True):
        _check_events(Schema(f"event table {name}", columns), entities, key, time_col)
    if (value := repeated[0].as_py()) is not None:
        raise DataError(
            f"entities has several rows with {quote_name(key)} = {value[:60]}, and needs one for "
            f"each entity. Keep one, as in SELECT DISTINCT ON ({quote_name(key)}) * FROM ..."
        )
    set_stage("aggregating the events")
    return int(min(max(EXAMPLES // max(count[0].as_py(), 1), MIN_CUTOFFS), MAX_CUTOFFS))


def check_history(described: pa.Array, history: pa.Array) -> int:
    """Returns how many cutoffs the first event table's ``history`` has room for."""
    (first, *_), options = _read(described)
    found = history[0].as_py()
    if found["first"] is None:
        before = f" before as_of, {found['as_of']}" if options.as_of else ""
        raise NothingToLearnError(f"{first} has no event with a time{before}.")
    periods = Periods.of(options.horizon or "")
    horizon = periods.name()
    if found["periods"] < 2:
        raise NothingToLearnError(
            f"The history is shorter than two horizons of {horizon}: {first} begins at "
            f"{found['first']}, and as_of is {found['as_of']}. An example needs one horizon for "
            "its features and the next for its label. Shorten horizon, or pass older events."
        )
    if found["periods"] < 3 and options.holds_rows_out:
        raise NothingToLearnError(
            f"coverage, quantiles and calibrate need a history of three horizons of {horizon}, to "
            f"test on a later cutoff, but {first} begins at {found['first']}. Leave them out, "
            "shorten horizon, or pass older events."
        )
    allowed = min(max(periods.quarter, DAY), STALE_DAYS * DAY) / SECOND
    if found["last_gap"] > max(allowed, STALE_GAPS * found["usual_gap"]):
        notify(
            f"the last event of {first} is at {found['last']}, long before as_of, "
            f"{found['as_of']}. If later ones are only missing, every entity seems to have "
            "stopped: set as_of to the end of the complete data."
        )
    if {True, False} <= {*found["has_dates"]} and not (
        found["is_midnight"] and periods.is_whole_days
    ):
        notify(
            "some events have only a date, and the cutoffs are not at midnight. Those later on a "
            "cutoff's day then count as before it, which is a leak. Give as_of as a date, and "
            "horizon in whole days."
        )
    if found["is_future"] and not options.as_of:
        notify(f"the events end in the future, at {found['as_of']}. If that is a stray, set as_of.")
    return int(found["periods"] - 1)


def review(
    described: pa.Array, counts: pa.Array, texts: pa.Array, schema: pa.Array, rows: pa.Array
) -> bool:
    """``texts`` are the unread text columns, and ``rows`` all the examples of some entities."""
    time_cols, options = _read(described)
    examples, labelled, without_events, with_events = counts[0].as_py().values()
    key = options.key or ""
    if not examples:
        raise NothingToLearnError(
            "No entity has an event before a past cutoff, so there is nothing to learn from. Check "
            f"that entities has rows, and that {quote_name(key)} has the same values as in events."
        )
    for at, name in enumerate(time_cols):
        if not with_events[at]:
            cause = (
                f"{name} has no event of any entity before as_of. Check that it has rows, and "
                f"that {quote_name(key)} has the same values as in entities."
            )
            if at == 0:  # every label would be that of no events
                raise NothingToLearnError(cause)
            notify(cause)
    if not labelled:
        raise NothingToLearnError(
            f"target is NULL in all {examples:,} examples. Check its columns and its FILTER."
        )
    if labelled < examples:
        notify(
            f"target is NULL in {examples - labelled:,} of {examples:,} examples, which are not "
            "learnt from. So a prediction assumes that the entity has such events. To count "
            "the others too, give them a value with coalesce."
        )
    if without_events:
        notify(
            f"{without_events:,} entities have no event before as_of. Every example has one, so "
            "their predictions are less sure than the others."
        )
    for name, values in sorted(tuple(each.values()) for each in texts[0].as_py() or ()):
        numbers = [number for number in map(parse_number, values) if number]
        if len(numbers) > len(values) / 2 and not all(each.is_bare_whole for each in numbers):
            notify(
                f"{name} is text such as {quote_text(values[0][:40])}, so it is not added up and "
                "gives no feature. Cast it to a number in a SELECT."
            )
    frame = to_frame(rows.flatten(), Schema("examples", schema[0].as_py()))
    unread = {CUTOFF, TARGET, IS_QUERY, *map(fold, [key, *(options.exclude or ())])}
    listed = {*map(fold, options.features or ())}
    columns = [column for column in frame.columns.values() if column.key[0] not in unread]
    history = [column for column in columns if _is_feature(column.name, list(time_cols))]
    own = [c for c in columns if c not in history and (not listed or c.key[0] in listed)]
    [cutoff], [target] = frame.named(CUTOFF), frame.named(TARGET)[:1]
    for warning in hindsight_warnings(own, history, cutoff, target):
        notify(warning)
    return True


def _read(described: pa.Array) -> tuple[dict[str, str], Options]:
    """Each event table's time_col, and the options."""
    time_cols, given = json.loads(described[0].as_py())
    return time_cols, Options.parse(given)


def _is_feature(name: str, tables: list[str]) -> bool:
    return fold(name).startswith(tuple(f"{table}." for table in tables))


def _check_entities(entities: Schema, key: str, tables: list[str]) -> None:
    _type_of(entities, key, "key")
    for name in entities.names:
        if fold(name) in (CUTOFF, TARGET, IS_QUERY) or _is_feature(name, tables):
            raise DataError(
                f"entities has a column {quote_name(name)}, and the examples need that name. "
                f"Rename it, or write SELECT * EXCLUDE ({quote_name(name)})."
            )


def _check_events(events: Schema, entities: Schema, key: str, time_col: str) -> None:
    own, of_entities = _type_of(events, key, "key"), entities.types[fold(key)]
    if _kind_of_key(own) != _kind_of_key(of_entities):
        raise DataError(
            f"The key {quote_name(key)} is {own[:60]} in the {events.side}, but {of_entities[:60]} "
            f"in entities. Cast one side, as in SELECT * REPLACE ({quote_name(key)}::VARCHAR AS "
            f"{quote_name(key)}) FROM ..."
        )
    if not re.fullmatch(TIME_TYPE, own := _type_of(events, time_col, "time_col")):
        time = quote_name(time_col)
        raise DataError(
            f"The time_col {time} is {own[:60]} in the {events.side}. Make it a date or a "
            f"timestamp, as in {time}::TIMESTAMP for text such as '2025-01-31', strptime({time}, "
            f"'%d/%m/%Y') for '31/01/2025', or to_timestamp({time}) for seconds since 1970."
        )


def _type_of(schema: Schema, name: str, option: str) -> str:
    if name not in schema:
        way_out = (
            "give a list with a name for each" if option == "time_col" else "rename it with AS"
        )
        raise DataError(
            f"{option} is {quote_text(name)}, which is not a column of the {schema.side}. If the "
            f"tables call it differently, {way_out}. {suggest(name, schema.names)}"
        )
    return schema.types[fold(name)]


def _kind_of_key(sql_type: str) -> str:
    kinds = (kind for kind, pattern in _KEY_KINDS.items() if re.fullmatch(pattern, sql_type))
    return next(kinds, sql_type)
