"""The SQL that reads a CSV as it was saved, and the query's file as the context's was."""

from __future__ import annotations

from dataclasses import fields, replace

import pyarrow as pa

from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import ArgumentError, DataError
from tabfm_sql.features.inference import infer_reader
from tabfm_sql.features.readers import InstantReader
from tabfm_sql.features.text.casts import date_cast
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import sql_value
from tabfm_sql.udf.access import has_external_access
from tabfm_sql.udf.csv_scan import CsvFile, CsvScan, scan_csv
from tabfm_sql.udf.csv_types import TEXT, ColumnType


class CsvSql:
    def __init__(self, file: CsvFile, context: CsvSql | None = None) -> None:
        self._scan: CsvScan = scan_csv(file)
        self._as_text = {*map(fold, file.as_text)}
        self._label = fold(file.label_col or "")
        known, columns = context.types if context else {}, self._scan.columns
        self.types: dict[str, str] = {
            fold(name): self._type(name, column, known.get(fold(name)))
            for name, column in columns.items()
        }
        texts = [name for name in columns if self.types[fold(name)] == TEXT]
        by_context = (name for name in texts if self._type(name, columns[name], None) != TEXT)
        self.day_first: bool | None = context.day_first if context else None  # in the time_col
        self._time: dict[str, str] = {}
        self._refusal = None  # held back, so that its advice can name `call`
        try:
            for name in (name for name in texts if fold(name) == fold(file.time_col or "")):
                self._time = self._time_cast(name)
        except DataError as error:
            self._refusal, error.is_of_context = error, context is None
        self.file = replace(
            file,
            as_text=(*file.as_text, *by_context),
            time_col=file.time_col if self._time else None,
        )

    @property
    def call(self) -> str:
        """What a user writes to read the same rows."""
        arguments = [quote_text(self.file.path)]
        for option in fields(self.file)[1:]:
            if value := getattr(self.file, option.name):
                arguments.append(f"{option.name} := {sql_value(value)}")
        return f"tabfm_read_csv({', '.join(arguments)})"

    def sql(self) -> str:
        """Only the columns that DuckDB would misread get an expression, which is slow to bind."""
        if self._refusal:
            raise self._refusal
        types, casts = {}, dict(self._time)
        for name, column in self._scan.columns.items():
            wanted, cell = self.types[fold(name)], f"trim({quote_name(name)})"
            if wanted == TEXT and column.is_padded:
                casts.setdefault(name, f"nullif({cell}, '')")
            if wanted == column.guess and not (column.has_gaps or self._scan.headers):
                continue
            types[name] = TEXT
            if wanted != TEXT:
                cell = _in_iso_form(cell) if wanted.startswith(("DATE", "TIMESTAMP")) else cell
                casts[name] = f"TRY_CAST({cell} AS {wanted})"
        given = ", ".join(f"{quote_text(name)}: '{TEXT}'" for name in types)
        replaced = ", ".join(f"{cast} AS {quote_name(name)}" for name, cast in casts.items())
        rows = f"read_csv({self._scan.arguments}{f', types = {{{given}}}' if given else ''})"
        kept = " AND ".join(
            f"({', '.join(map(quote_name, header))}) IS DISTINCT FROM "
            f"({', '.join(map(quote_text, header.values()))})"
            for header in self._scan.headers
        )
        rows = f"(FROM {rows} WHERE {kept})" if kept else rows
        return f"SELECT * {f'REPLACE ({replaced})' if replaced else ''} FROM {rows}"

    def _type(self, name: str, column: ColumnType, in_context: str | None) -> str:
        """Cells that could mean two things stay text, unless the context's column settles it."""
        if fold(name) in self._as_text:
            return TEXT
        if fold(name) == self._label and column.may_have_third_answer:
            return TEXT
        if in_context == column.fitting:
            return in_context
        if in_context is not None and column.may_be_thousands:
            return TEXT
        if in_context == TEXT and (column.fitting in ("BOOLEAN", "TIME") or column.has_gaps):
            return TEXT
        return TEXT if column.is_unclear else column.fitting

    def _time_cast(self, name: str) -> dict[str, str]:
        """SQL compares a time_col with as_of, so its text must become dates before that."""
        cells = pa.array(self._scan.distinct_dates(name), pa.large_string())
        column = Column((name,), TEXT, Kind.TEXT, cells)
        read = infer_reader(column)
        if not isinstance(read, InstantReader):
            return {}
        self.day_first = self.day_first if read.day_first is None else read.day_first
        replace(read, day_first=self.day_first)(column)  # refuses a date that is still unclear
        return {name: date_cast(column, "mdy" if self.day_first is False else "dmy")}


def _in_iso_form(cell: str) -> str:
    """A cast takes fewer spellings of a date or a timestamp than `ColumnType` does."""
    cell = f"upper({cell})"
    for pattern, iso in (
        (r"^(\d{4})[-/.](\d+)[-/.]", r"\1-\2-"),
        (r"([ T]\d+:\d\d)([^:]|$)", r"\1:00\2"),
        (r" ?(Z|UTC)$", "Z"),
        (r" ([-+][\d:]+)$", r"\1"),
    ):
        cell = f"regexp_replace({cell}, '{pattern}', '{iso}')"
    return cell


def guessing_no_dates(path: str) -> str:
    """For a file that only DuckDB can or may read. Dates that are not ISO 8601 stay text."""
    return f"read_csv({quote_text(path)}, dateformat = '%Y-%m-%d')"


def plan(arguments: pa.Array, caller: pa.Array) -> str:
    """The SQL that runs in the place of `tabfm_read_csv`."""
    given = arguments[0].as_py()
    as_text = given.pop("as_text") or []
    as_text = as_text if isinstance(as_text, list) else [as_text]
    null_padding = bool(given.pop("null_padding"))
    if not given["path"] or not all(isinstance(v, str | None) for v in (*given.values(), *as_text)):
        raise ArgumentError("tabfm_read_csv takes its path, its names and its encoding as text.")
    file = CsvFile(**given, as_text=tuple(filter(None, as_text)), null_padding=null_padding)
    if not has_external_access(caller[0].as_py()) or not file.paths:
        raise ArgumentError(
            f"tabfm_read_csv needs a local file and enable_external_access, and cannot read "
            f"{quote_text(file.path)}. Check the path, or write {guessing_no_dates(file.path)}."
        )
    return CsvSql(file).sql()
