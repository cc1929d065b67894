"""The SQL that reads a context once and hands it to a UDF. context_stream.py is its other end."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tabfm_sql.context.pool import SUPPORT_COLUMNS
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import Options
from tabfm_sql.udf.request import Request

_OURS = ("__tabfm_hashes", "__tabfm_draw")
_PASSED = "__tabfm_passed"


@dataclass(frozen=True)
class ContextSql:
    request: Request
    relation: str

    @property
    def statement(self) -> str:
        """Names the connection and the statement that is running on it."""
        caller = quote_text(self.request.caller)
        return f"[{caller} || current_connection_id(), current_query_id()::VARCHAR]"

    @property
    def ctes(self) -> str:
        """Defines __tabfm_rows: the usable rows, or a sample of them if there are very many."""
        options = self.request.options
        return f"""
            __tabfm_stream AS MATERIALIZED (
                SELECT tabfm_value(tabfm_stream(
                    {quote_text(self.request.to_json())}, {schema_of(self.relation)},
                    {self.statement}, version()
                ))
            ),
            __tabfm_rows AS NOT MATERIALIZED (
                SELECT *, {{
                    {row_and_keys(options, _OURS)}, hashes: __tabfm_hashes, draw: __tabfm_draw.value
                }} AS {_PASSED}
                FROM (
                    -- In a projection, the UDF sees only rows that every filter has passed.
                    SELECT *, tabfm_admit(
                        (FROM __tabfm_stream), __tabfm_hashes, {_hash_of_each_cell(options)}
                    ) AS __tabfm_draw
                    FROM (
                        SELECT *, {_hashes(options)} AS __tabfm_hashes
                        FROM {with_named_columns(self.relation, options)}
                        WHERE {_is_usable(options)}
                    )
                )
                WHERE coalesce(__tabfm_draw.value, error(__tabfm_draw.error)) < 1
            )"""

    @property
    def passed(self) -> str:
        """What a UDF gets of one of __tabfm_rows."""
        return _PASSED

    @property
    def whole(self) -> str:
        """One of __tabfm_rows, with the columns that the user gave it."""
        return f"struct_pack(*COLUMNS(* EXCLUDE ({_listed([*_OURS, _PASSED, *SUPPORT_COLUMNS])})))"

    def arguments(self, rows: str | None = None) -> str:
        """Without a list of ``rows``, they go over in batches, and an empty list gives their type.

        A list of structs takes DuckDB several times the time and memory.
        """
        held = f"tabfm_value(tabfm_hold((FROM __tabfm_stream), {_PASSED}))"
        rows = rows or f"list({_PASSED}) FILTER (NOT {held})"
        return f"(FROM __tabfm_stream), {rows}"


def schema_of(relation: str) -> str:
    """Only DESCRIBE shows a name that occurs twice; everywhere else it is already renamed."""
    return f"(SELECT list([column_name, column_type]) FROM (DESCRIBE {relation}))"


def with_named_columns(relation: str, options: Options) -> str:
    """Lets a relation that lacks a column bind, so that a UDF can say what is wrong."""
    names = [*options.always_read, *(options.features or ()), *(options.exclude or ())]
    nulls = _listed([*names, *SUPPORT_COLUMNS], "NULL AS {}")
    return f"(FROM {relation} UNION ALL BY NAME SELECT {nulls} WHERE false)"


def row_and_keys(options: Options, never: Iterable[str] = ()) -> str:
    """Two fields of a struct: the columns of a labelled row that a UDF may see, and its key."""
    columns = _features_and(options, [*options.always_read, *SUPPORT_COLUMNS], never)
    keys = f"tabfm_keys(struct_pack({_listed(options.partition_by or ())}))"
    return (
        f"row: tabfm_row(struct_pack(*{columns})), keys: {keys if options.partition_by else 'NULL'}"
    )


def _choose(options: Options, also: list[str], never: Iterable[str]) -> tuple[set[str], set[str]]:
    """The folded names to read, or none to read all; and those never to read."""
    left_out = {*map(fold, options.exclude or ())} - {*map(fold, also)} | {*map(fold, never)}
    listed = {*map(fold, [*options.features, *also])} if options.features else set()
    return listed - left_out, left_out


def _features_and(options: Options, also: list[str], never: Iterable[str]) -> str:
    """A COLUMNS expression. It has no lambda, which takes seconds to bind on thousands of them."""
    listed, left_out = _choose(options, also, never)
    if listed:
        return f"COLUMNS([{', '.join(map(quote_text, sorted(listed)))}])"
    return f"COLUMNS(* EXCLUDE ({_listed(left_out)}))" if left_out else "COLUMNS(*)"


def _listed(names: Iterable[str], form: str = "{}") -> str:
    return ", ".join(form.format(quote_name(name)) for name in sorted({*map(fold, names)}))


def label_sql(options: Options) -> str:
    """Without a label, a constant, which leaves every row usable and in one stratum."""
    return quote_name(options.label_col) if options.has_label else "0::DOUBLE"


def _is_usable(options: Options) -> str:
    label = label_sql(options)
    tests = [f"{quote_name(name)} IS NOT NULL" for name in options.not_null]
    tests.append(f"tabfm_by_label({label}, true, NOT isnan({label}::DOUBLE), true)")
    if options.time_col:
        tests.append(f"abs({_days(options)}) < 1e100")
        tests += before_as_of(options) if options.as_of else ()
    return " AND ".join(tests)


def before_as_of(options: Options) -> list[str]:
    """A row's time is before as_of, and its label was known by then."""
    name, cut = options.time_col or "", options.as_of or ""
    if options.is_as_of_a_number:
        known = [f"{_known_at(options)} <= {cut}"] if options.horizon else []
        return [f"{_days(options)} < {cut}", *known]
    if cut.startswith("'"):
        typed = f"replace_type({quote_name(name)}, NULL, NULL::VARCHAR)"
        cut = f"tabfm_time(if({_time(name)} IS NULL, NULL, cast_to_type({cut}, {typed})))"
    known = [f"{_label_time(options)} <= {cut}"] if options.horizon else []
    return [f"{_time(name)} < {cut}", *known]


def _label_time(options: Options) -> str:
    """When the label became known, for a time_col of dates or timestamps."""
    horizon = options.horizon or ""
    if not horizon.startswith("INTERVAL"):
        # A numeric time_col may have a horizon, in nanoseconds say, that no INTERVAL can hold.
        horizon = f"to_seconds(least({horizon}::DOUBLE * 86400, 1e12))"
    return f"{_time(options.time_col or '')} + {horizon}"


def _known_at(options: Options) -> str:
    """The same in days, for any time_col."""
    horizon = "0" if (options.horizon or "").startswith("INTERVAL") else options.horizon
    return f"coalesce(epoch({_label_time(options)}) / 86400, {_days(options)} + {horizon})"


def _time(name: str) -> str:
    return f"tabfm_time(replace_type({quote_name(name)}, NULL, NULL::VARCHAR))"


def _days(options: Options) -> str:
    """A time_col of plain numbers counts as it is."""
    if not options.time_col:
        return "0::DOUBLE"
    time = quote_name(options.time_col)
    return f"coalesce(epoch({_time(options.time_col)}) / 86400, TRY_CAST({time} AS DOUBLE))"


def _contents(options: Options, *never: str) -> str:
    """The columns that tell the rows of a partition apart."""
    others = [*never, *(options.partition_by or ()), *SUPPORT_COLUMNS]
    return _features_and(options, options.always_read, others)


def content_names(options: Options, names: Iterable[str]) -> list[str]:
    """The folded names that `_contents` picks, of a relation that has these."""
    others = [*(options.partition_by or ()), *SUPPORT_COLUMNS]
    listed, left_out = _choose(options, options.always_read, others)
    return [
        name for name in map(fold, names) if (name in listed if listed else name not in left_out)
    ]


def _hash_of_each_cell(options: Options) -> str:
    """Python combines them in an order of its own, which is quicker to bind than SQL that does."""
    return f"[UNPACK(tabfm_hash({_contents(options, _OURS[0])}))]"


def _hashes(options: Options) -> str:
    keys, nothing, contents = options.partition_by or (), "0::UBIGINT", _contents(options)
    label = label_sql(options)
    by_task = {CLASSIFICATION: f"hash({label})", REGRESSION: nothing}
    by_type = f"tabfm_by_label({label}, hash({label}), {nothing}, hash({label}))"
    return f"""{{
        row: hash(*{contents}),
        partition: {f"hash({_listed(keys)})" if keys else nothing},
        label: {by_task.get(options.task or "", by_type)},
        days: {_days(options)},
        known_at: {_known_at(options) if options.horizon else "0::DOUBLE"},
        text_bytes: coalesce(list_sum([UNPACK(tabfm_text_bytes({contents}))]), 0)::BIGINT
    }}"""
