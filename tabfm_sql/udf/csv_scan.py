"""Reads a local CSV through as a statement is bound, to find its header and its columns' types."""

from __future__ import annotations

import csv
import glob
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.errors import ArgumentError, DataError
from tabfm_sql.features.text.spelling import means_missing
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.files import Stamp, file_stamp
from tabfm_sql.runtime.progress import notify
from tabfm_sql.udf.csv_types import TEXT, ColumnType

DELIMITERS = ",;\t|"
BATCH_ROWS = 100_000
TITLE_LINES = 20  # at most, above the header
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@dataclass(frozen=True)
class CsvFile:
    """A path or a glob, and how to read it. These are the arguments of `tabfm_read_csv`."""

    path: str
    label_col: str | None = None  # rows without it have no say in the types
    time_col: str | None = None
    as_text: tuple[str, ...] = ()
    encoding: str | None = None
    null_padding: bool = False

    @property
    def paths(self) -> list[Path]:
        """The local files that it names."""
        path = Path(self.path).expanduser()
        found = sorted(map(Path, glob.glob(str(path), recursive=True))) or [path]
        return [each for each in found if each.is_file()]


@dataclass(frozen=True)
class CsvScan:
    arguments: str  # of read_csv
    columns: dict[str, ColumnType] = field(default_factory=dict)
    # Lines among the rows that are headers, each as its cells by column.
    headers: tuple[dict[str, str], ...] = ()
    copy: TemporaryDirectory[str] | None = None  # which is deleted with this object

    def distinct_dates(self, name: str) -> list[str]:
        """A column's different cells, all with the same time of day."""
        cell = quote_name(name)
        for pattern, same in ((r"\d+:\d\d", "01:01"), (r"01:01:\d\d(\.?)\d*", r"01:01:01\1\1")):
            cell = f"regexp_replace({cell}, '{pattern}', '{same}')"
        cell = f"replace({cell}, '01:01:01..', '01:01:01.1')"
        with _connect() as con:
            rows = con.sql(f"SELECT DISTINCT {cell} FROM {_as_text(self.arguments)}").fetchall()
        return sorted(text for (text,) in rows if text and text != name)


def scan_csv(file: CsvFile) -> CsvScan:
    """The file is read again only if it has changed."""
    return _scan(file, tuple((path, file_stamp(path)) for path in file.paths))


@lru_cache(maxsize=64)
def _scan(file: CsvFile, stamps: tuple[tuple[Path, Stamp], ...]) -> CsvScan:
    paths = [path for path, _ in stamps]
    if not file.encoding and (scan := _try_to_scan(file, paths))[0]:
        return scan[0]
    copy = TemporaryDirectory(prefix="tabfm-sql-")
    copies = [_tidy_copy(path, Path(copy.name, str(n)), file) for n, path in enumerate(paths)]
    found, cause = _try_to_scan(file, copies)
    if found is None:
        raise _unreadable(file, copies, cause)
    return replace(found, copy=copy)


def _connect() -> duckdb.DuckDBPyConnection:
    """The caller's connection is busy with the statement."""
    con = duckdb.connect(config={"autoinstall_known_extensions": False})
    con.execute("SET enable_progress_bar = false").fetchall()
    return con


def _as_text(arguments: str) -> str:
    return f"read_csv({arguments}, all_varchar = true)"


def _try_to_scan(file: CsvFile, paths: list[Path]) -> tuple[CsvScan | None, str]:
    """The scan, or else why DuckDB cannot read the files."""
    listed = [quote_text(glob.escape(str(path))) for path in paths]
    padding = ", null_padding = true" * file.null_padding
    arguments = f"[{', '.join(listed)}]{padding}"
    try:
        with _connect() as con:
            sniffed = (
                con.sql(f"FROM sniff_csv({listed[0]}{padding})").to_arrow_table().to_pylist()[0]
            )
            start, usual = sniffed["SkipRows"], ""
            if len(paths) == 1:
                arguments += f", delim = {quote_text(sniffed['Delimiter'])}"
            # The first quoted cell may come after the rows that DuckDB has looked at.
            if sniffed["Quote"] == "(empty)":
                usual += """, quote = '"', escape = '"'"""
            # And it would take a row that starts with #N/A for a comment.
            if has_comments := sniffed["Comment"] != "(empty)":
                usual += ", comment = ''"
            with suppress(duckdb.Error, OSError):
                scan = _scan_with(con, arguments + usual, start, file.label_col)
                if not has_comments or [*scan.columns] == [c["name"] for c in sniffed["Columns"]]:
                    return scan, ""
            return _scan_with(con, arguments, start, file.label_col), ""
    except (duckdb.Error, OSError, pa.ArrowInvalid, UnicodeDecodeError) as error:
        return None, str(error).partition("\n\n")[0][:300]


def _scan_with(
    con: duckdb.DuckDBPyConnection, arguments: str, start: int, label: str | None
) -> CsvScan:
    """``start`` is the number of lines that DuckDB would skip by itself."""
    guessed, skip = con.sql(f"FROM read_csv({arguments})"), 0
    if any(re.fullmatch(r"column\d+", name) for name in guessed.columns):  # a cell with no name
        while titles := _count_titles(con, f"{arguments}, skip = {start + skip}", label):
            skip += titles
        if skip:
            arguments += f", skip = {start + skip}, header = true"
            guessed = con.sql(f"FROM read_csv({arguments})")
    names = guessed.columns
    if len(names) == 1 and re.search(f"[{DELIMITERS}]", names[0]):
        raise duckdb.InvalidInputException("Its lines do not split into the same columns.")
    if not skip:
        has_header = not all(re.fullmatch(r"column\d+", name) for name in names)
        arguments += f", header = {has_header}"
    columns = {name: ColumnType(str(t)) for name, t in zip(names, guessed.types, strict=True)}
    label = next((name for name in names if fold(name) == fold(label or "")), None)
    return CsvScan(
        arguments, columns, _narrow(con.sql(f"FROM {_as_text(arguments)}"), columns, label)
    )


def _count_titles(con: duckdb.DuckDBPyConnection, arguments: str, label: str | None) -> int:
    """How many lines above the header fill only the first few cells, as a sheet's title does."""
    lines = con.sql(f"FROM {_as_text(arguments + ', header = false')} LIMIT {TITLE_LINES}")
    rows = [[(cell or "").strip() for cell in row] for row in lines.fetchall()]
    width = max((at + 1 for row in rows for at, cell in enumerate(row) if cell), default=0)
    for count, row in enumerate(rows):
        filled = [fold(cell) for cell in row if cell]
        if any(row[max(width // 2, 1) :]) or fold(label or "") in filled:
            is_header = sum(bool(re.match(r"[^\W\d]", cell)) for cell in filled) > width / 2
            return count if is_header or fold(label or "") in filled else 0
    return 0


def _narrow(
    rows: duckdb.DuckDBPyRelation, columns: dict[str, ColumnType], label: str | None
) -> tuple[dict[str, str], ...]:
    """Shows each column all its cells. Returns the further header lines that are among them."""
    # Past the first two, leave out the names that DuckDB may have made up for blanks and twins.
    names = [n for at, n in enumerate(columns) if at < 2 or not re.search(r"(^column|_)\d+$", n)]
    repeated = {name: name for name in names}
    headers: list[dict[str, str]] = []
    units = None
    for number, batch in enumerate(rows.to_arrow_reader(BATCH_ROWS)):
        check_cancelled()
        if number == 0 and label:
            units = _second_header(batch, repeated)
        for header in filter(None, (repeated if len(repeated) > 1 else None, units)):
            if (is_header := _header_lines(batch, header)).true_count:
                batch = batch.filter(pc.invert(is_header))
                headers += [header] * (header not in headers)
        unused = None
        if label and batch[label].null_count:
            unused = batch.filter(batch[label].is_null())
            batch = batch.filter(batch[label].is_valid())
        for name, column in columns.items():
            if column.is_open and pa.types.is_string(batch[name].type):
                column.narrow(batch[name], None if unused is None else unused[name])
    return tuple(headers)


def _second_header(batch: pa.RecordBatch, repeated: dict[str, str]) -> dict[str, str] | None:
    """A first row, such as one of units, that has a word above each column of numbers or dates."""
    words = {}
    for name, cells in zip(batch.column_names, batch[:TITLE_LINES].columns, strict=True):
        if not pa.types.is_string(cells.type) or means_missing(cells[0].as_py() or ""):
            continue
        column = ColumnType(TEXT)
        column.narrow(cells[1:])
        if column.fitting not in (TEXT, "BOOLEAN"):
            if cells[0].as_py().strip(" -+.,$€£<>")[:1].isdigit():
                return None
            words[name] = cells[0].as_py()
    if len(words) < 2 or words.items() <= repeated.items():
        return None
    # Units stand once under each header. Words that come more often are values, such as 'ND'.
    if _header_lines(batch, words).true_count != 1 + _header_lines(batch, repeated).true_count:
        return None
    notify(f"The line under the header is skipped as one of units: {', '.join(words.values())}.")
    return words


def _header_lines(batch: pa.RecordBatch, header: dict[str, str]) -> pa.BooleanArray:
    """The rows that have all these cells, unless each of the cells is a value in other rows too."""
    found, counts = pa.repeat(True, len(batch)), []
    for name, text in header.items():
        is_equal = pc.equal(batch[name].cast(pa.string()), text).fill_null(False)
        found = pc.and_(found, is_equal)
        counts.append(is_equal.true_count)
        if not found.true_count:
            break
    return pc.and_(found, found.true_count in counts)


def _tidy_copy(path: Path, folder: Path, file: CsvFile) -> Path:
    """The file in UTF-8, with one kind of line end and no lines of spaces."""
    from charset_normalizer import from_bytes  # slow to import

    with pa.input_stream(str(path)) as stream:  # which decompresses
        data = stream.read()
    encoding = file.encoding
    if encoding is None:
        best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=0.5).best()
        if best is None:
            raise DataError(f"{file.path} is not UTF-8, UTF-16 or Windows-1252. {_to_encode(file)}")
        encoding = best.encoding
        if encoding == "cp1252":
            notify(f"{path.name} is not UTF-8, and is read as Windows-1252. {_to_encode(file)}")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except LookupError:
        raise ArgumentError(f"encoding must be a name such as 'cp1250', not {encoding}.") from None
    except UnicodeError:
        raise DataError(f"{file.path} is not text in {encoding}. {_to_encode(file)}") from None
    # Quoted cells are matched first, so that the lines inside them stay.
    text = re.sub(r'(?m)("[^"]*")|^ +$', r"\1", text.removeprefix("\ufeff"))
    folder.mkdir()
    (copy := folder / "rows.csv").write_text(text, "utf-8", newline="")
    return copy


def _to_encode(file: CsvFile) -> str:
    return (
        "To name its encoding, pass "
        f"$$FROM tabfm_read_csv({quote_text(file.path)}, encoding := 'cp1250')$$, "
        "with 'cp1251', 'shift_jis', 'mac_roman' or another in place of 'cp1250'."
    )


def _unreadable(file: CsvFile, copies: list[Path], cause: str) -> DataError:
    """Names the first line that has another number of fields than most, if there is one."""
    for copy in copies:
        lines = copy.read_text("utf-8").split("\n")
        delimiter = max(DELIMITERS, key=lambda d: sum(d in line for line in lines[:100]))
        reader, widths = csv.reader(lines, delimiter=delimiter), {}
        try:
            for row in filter(None, reader):
                widths[reader.line_num] = len(row)
        except csv.Error:
            break
        [(usual, _)] = Counter(widths.values()).most_common(1) or [(0, 0)]
        start = next((number for number, width in widths.items() if width == usual), 0)
        odd = [number for number, width in widths.items() if width != usual and number > start]
        if odd:
            line = max(odd, key=lambda number: widths[number] > usual)
            padded = f"$$FROM tabfm_read_csv({quote_text(file.path)}, null_padding := true)$$"
            fix = "Put quotes around each cell that holds the delimiter or a quote"
            if widths[line] < usual and not file.null_padding:
                fix = f"Mend or delete it, or pass {padded} to fill short lines with NULL"
            return DataError(
                f"Line {line:,} of {file.path} has {widths[line]} field(s) where most lines have "
                f"{usual}: {quote_text(lines[line - 1][:80])}. {fix}."
            )
    return DataError(f"{file.path} cannot be read as a CSV. Check its quotes. {cause}")
