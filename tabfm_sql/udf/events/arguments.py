"""The arguments that say what to predict from which tables, read and checked at bind time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import duckdb

from tabfm_sql.errors import ArgumentError, LimitError
from tabfm_sql.limits import MAX_EVENT_TABLES
from tabfm_sql.options import UNSET, Options
from tabfm_sql.udf.events.periods import Periods
from tabfm_sql.udf.parser import parse_select
from tabfm_sql.udf.relations import read_relation

CUTOFF, TARGET, IS_QUERY = "cutoff", "target", "is_query"
_REQUIRED = {
    "key": "'customer_id'",
    "time_col": "'ordered_at'",
    "target": "'count(*) = 0'",
    "horizon": "INTERVAL 90 DAYS",
}


class EventTable(NamedTuple):
    name: str  # with which its features' names begin
    time_col: str
    sql: str


@dataclass(frozen=True)
class Arguments:
    entities: str  # as SQL
    tables: list[EventTable]
    key: str
    target: str
    periods: Periods
    options: Options  # as they hold for the examples, whose time_col is the cutoff

    @classmethod
    def read(cls, relations: dict[str, Any], given: dict[str, Any], caller: str) -> Arguments:
        for name, example in _REQUIRED.items():
            if given[name] in (None, UNSET):
                raise ArgumentError(f"{name} is missing. Write, for example, {name} := {example}.")
        options = Options.parse(given | {"time_col": CUTOFF, "label_col": TARGET})
        assert options.key and options.target and options.horizon
        if options.is_as_of_a_number:
            raise ArgumentError("as_of must be a date or a timestamp, such as DATE '2025-07-01'.")
        entities = read_relation(relations["entities"], "entities", caller)
        tables: list[EventTable] = []
        for text, time_col in _with_time_cols(relations["events"], given["time_col"]):
            events = read_relation(text, "events", caller, None, time_col, entities, [options.key])
            name = _unused(_name_of(text), {table.name for table in tables})
            tables.append(EventTable(name, time_col, events.sql()))
        periods = Periods.of(options.horizon)
        return cls(entities.sql(), tables, options.key, options.target, periods, options)


def _with_time_cols(events: Any, time_col: Any) -> list[tuple[Any, str]]:
    texts = events if isinstance(events, list) else [events]
    if not texts:
        raise ArgumentError("events is an empty list. Name a table, as in ['orders'].")
    if len(texts) > MAX_EVENT_TABLES:
        raise LimitError(f"events has {len(texts)} relations, and the limit is {MAX_EVENT_TABLES}.")
    names = time_col if isinstance(time_col, list) else [time_col] * len(texts)
    if len(names) != len(texts) or not all(name and isinstance(name, str) for name in names):
        raise ArgumentError(
            f"time_col must be one column name, or a list of {len(texts)}: one for each of events."
        )
    return list(zip(texts, names, strict=True))


def _name_of(relation: str) -> str:
    """That of the table or the file, or for a SELECT that of the first one that it reads."""
    try:
        name = next(_tables_in(parse_select(relation)), "events")
    except duckdb.Error:
        name = relation
    if re.search(r"(?i)[/\\]|\.(csv|tsv|txt|parquet|json|jsonl|ndjson)(\.gz|\.zst)?$", name):
        parts = (part.partition(".")[0] for part in reversed(PurePath(name).parts))
        name = next((part for part in parts if part.strip("*")), "")
    return re.sub(r"\W+", "_", name.rpartition(".")[2]).strip("_").lower() or "events"


def _tables_in(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE":
            yield node["table_name"]
        node = [node["from_table"]] if "from_table" in node else list(node.values())
    for part in node if isinstance(node, list) else ():
        yield from _tables_in(part)


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)
