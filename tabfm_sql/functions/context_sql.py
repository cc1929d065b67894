"""The SQL that reads a context once and hands it to a UDF. context.py is its other end."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tabfm_sql.features.labels import CLASSIFICATION, REGRESSION
from tabfm_sql.functions.request import Request
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import Options
from tabfm_sql.support.pool import SUPPORT_COLUMNS, WEIGHT

_OURS = ("__tabfm_marks", "__tabfm_keep")


@dataclass(frozen=True)
class ContextSql:
    request: Request
    relation: str
    caller: str

    @property
    def statement(self) -> str:
        """Names the connection and the statement that is running on it."""
        return (
            f"[{quote_text(self.caller)} || current_connection_id(), current_query_id()::VARCHAR]"
        )

    @property
    def ctes(self) -> str:
        """Defines __tabfm_rows: the usable rows, or a sample of them if there are very many."""
        options = self.request.options
        return f"""
            __tabfm_stream AS MATERIALIZED (
                SELECT tabfm_value(tabfm_stream(
                    {quote_text(self.request.to_json())}, {schema_of(self.relation)},
                    {self.statement}
                ))
            ),
            __tabfm_rows AS NOT MATERIALIZED (
                FROM (
                    -- In a projection, the UDF sees only rows that every filter has passed.
                    SELECT *, tabfm_admit((FROM __tabfm_stream), __tabfm_marks) AS __tabfm_keep
                    FROM (
                        SELECT *, {_marks(options)} AS __tabfm_marks
                        FROM {with_named_columns(self.relation, options)}
                        WHERE {_is_usable(options)}
                    )
                )
                WHERE coalesce(__tabfm_keep.value, error(__tabfm_keep.error))
                    OR {WEIGHT} IS NOT NULL
            )"""

    @property
    def passed(self) -> str:
        """What a UDF gets of one of __tabfm_rows."""
        return f"{{row: {row_of(self.request.options, _OURS)}, marks: __tabfm_marks}}"

    @property
    def whole(self) -> str:
        """One of __tabfm_rows, with the columns that the user gave it."""
        return f"struct_pack(*COLUMNS(* EXCLUDE ({_listed([*_OURS, *SUPPORT_COLUMNS])})))"

    def arguments(self, rows: str | None = None) -> str:
        rows = rows or f"list({self.passed})"
        return f"(FROM __tabfm_stream), {rows}"


def schema_of(relation: str) -> str:
    """Only DESCRIBE shows a name that occurs twice; everywhere else it is already renamed."""
    return f"(SELECT list([column_name, column_type]) FROM (DESCRIBE {relation}))"


def with_named_columns(relation: str, options: Options) -> str:
    """Lets a relation that lacks a column bind, so that a UDF can say what is wrong."""
    names = [*options.not_null, *(options.features or ()), *(options.exclude or ())]
    nulls = _listed([*names, *SUPPORT_COLUMNS], "NULL AS {}")
    return f"(FROM {relation} UNION ALL BY NAME SELECT {nulls} WHERE false)"


def row_of(options: Options, never: Iterable[str] = ()) -> str:
    """A struct of the columns of a labelled row that the options let a UDF see."""
    columns = _features_and(options, [*options.not_null, *SUPPORT_COLUMNS], never)
    return f"tabfm_row(struct_pack({columns}))"


def _features_and(options: Options, also: list[str], never: Iterable[str]) -> str:
    """No lambda picks the columns, since binding one takes seconds on thousands of them."""
    left_out = {*map(fold, options.exclude or ())} - {*map(fold, also)} | {*map(fold, never)}
    if options.features:
        return _listed({*map(fold, [*options.features, *also])} - left_out)
    return f"*COLUMNS(* EXCLUDE ({_listed(left_out)}))" if left_out else "*COLUMNS(*)"


def _listed(names: Iterable[str], form: str = "{}") -> str:
    return ", ".join(form.format(quote_name(name)) for name in sorted({*map(fold, names)}))


def _is_usable(options: Options) -> str:
    label = quote_name(options.label_col)
    tests = [f"{quote_name(name)} IS NOT NULL" for name in options.not_null]
    tests.append(f"tabfm_by_label({label}, true, NOT isnan({label}::DOUBLE), true)")
    if options.time_col:
        tests.append(f"abs({_days(options)}) < 1e100")
        if options.as_of and options.as_of.startswith("TIMESTAMP"):
            tests.append(f"{_time(options.time_col)} < {options.as_of}")
        elif options.as_of:
            tests.append(f"{_days(options)} < {options.as_of}")
    return " AND ".join(tests)


def _time(name: str) -> str:
    return f"tabfm_time(replace_type({quote_name(name)}, NULL, NULL::VARCHAR))"


def _days(options: Options) -> str:
    """A time_col of plain numbers counts as it is."""
    if not options.time_col:
        return "0::DOUBLE"
    time = quote_name(options.time_col)
    return f"coalesce(epoch({_time(options.time_col)}) / 86400, TRY_CAST({time} AS DOUBLE))"


def _marks(options: Options) -> str:
    keys, nothing = options.partition_by or (), "0::UBIGINT"
    contents = _features_and(options, options.not_null, [*keys, *SUPPORT_COLUMNS])
    label = quote_name(options.label_col)
    by_task = {CLASSIFICATION: f"hash({label})", REGRESSION: nothing}
    by_type = f"tabfm_by_label({label}, hash({label}), {nothing}, hash({label}))"
    return f"""{{
        row: hash({contents}),
        partition: {f"hash({_listed(keys)})" if keys else nothing},
        label: {by_task.get(options.task or "", by_type)},
        days: {_days(options)}
    }}"""
