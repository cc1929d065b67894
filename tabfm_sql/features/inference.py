"""Whether a text column holds numbers or dates, as a CSV reader often leaves them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import pyarrow.compute as pc

from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import DataError
from tabfm_sql.features.readers import InstantReader, NumberReader, counts_of
from tabfm_sql.features.text import dates as text_dates
from tabfm_sql.features.text import numbers as text_numbers
from tabfm_sql.features.text.casts import refuse_dates, refuse_numbers, unclear_mark
from tabfm_sql.features.text.spelling import holds_no_value, means_missing, plain
from tabfm_sql.names import quote_text

InferredReader = NumberReader | InstantReader | None

NEARLY_ALL = 0.9
FEW_VALUES = 20  # up to this many, '1', '2', '3+' or '36 months' lose nothing as categories

_AMOUNT = re.compile(r"(\D{0,6}?)[-+]?\d[\d.,' ]*[.,]\d+([^\d.,]\D{0,7}\d?|)")


def infer_reader(column: Column) -> InferredReader:
    """The reader for what the text stands for, or None if it is plain text.

    Raises where the cells are numbers or dates but can be read in more than one way.
    """
    if column.frozen_reader:
        return column.frozen_reader[0]
    counts = counts_of(column.values)
    filled = {text: count for text, count in counts.items() if not means_missing(text)}
    if filled and all(plain(text) in ("true", "false") for text in filled):
        return NumberReader("BOOLEAN")
    # Among many different values, even a frequent remark such as 'TBD' is only a gap.
    valued = {text: count for text, count in filled.items() if not holds_no_value(text)}
    if len(valued) > FEW_VALUES and sum(valued.values()) > sum(filled.values()) / 2:
        filled = valued
    if dates := _parse_nearly_all(filled, text_dates.parse_date):
        return _date_reader(column, dates)
    if numbers := _parse_nearly_all(filled, text_numbers.parse_number):
        return _number_reader(column, numbers, [text for text in counts if text not in numbers])
    if len(filled) > FEW_VALUES:
        _refuse_other_spellings(column, filled)
    return None


def freeze_reader(column: Column) -> Column:
    """The column, such that any part of its rows is read as all of them are."""
    if column.kind is not Kind.TEXT:
        return column
    try:
        return replace(column, frozen_reader=(infer_reader(column),))
    except DataError:  # raised again if the column is ever read this way
        return column


def deciding_row(column: Column) -> int | None:
    """The stray cell, if any, without which a sample of these numbers would be taken for codes."""
    if column.kind is not Kind.TEXT:
        return None
    is_stray = pc.invert(pc.match_substring_regex(column.values, r"^\s*-?\d+\s*$"))
    strays = pc.sum(is_stray).as_py() or 0
    return pc.index(is_stray, True).as_py() if 0 < strays < len(is_stray) / 10 else None


def _parse_nearly_all[T](counts: dict[str, int], parse: Callable[[str], T | None]) -> dict[str, T]:
    spare = (1 - NEARLY_ALL) * sum(counts.values()) + 1e-9
    parsed = {}
    for text, count in counts.items():
        if (value := parse(text)) is not None:
            parsed[text] = value
        elif (spare := spare - count) < 0:
            return {}
    return parsed


def _date_reader(column: Column, dates: dict[str, text_dates.WrittenDate]) -> InstantReader | None:
    if sum(date == (None, None) for date in dates.values()) > len(dates) / 2:
        return None  # codes of a date's shape, such as the sort code '20-45-77'
    day_first = any(date.month_first is None and date.day_first for date in dates.values())
    month_first = any(date.day_first is None and date.month_first for date in dates.values())
    if text_dates.may_be_year_first(dates):
        shown = quote_text(next(iter(dates)))
        raise refuse_dates(
            column, f"holds dates such as {shown}, whose year could be either end", "ymd"
        )
    return InstantReader(column.sql_type, day_first if day_first != month_first else None)


def _number_reader(
    column: Column, numbers: dict[str, text_numbers.Written], strays: list[str]
) -> NumberReader | None:
    cells = numbers.values()
    units = sorted({cell.unit for cell in cells} - {""})
    odd = [text for text in strays if not holds_no_value(text)]
    whole = all(cell.with_point is not None and cell.with_point % 1 == 0 for cell in cells)
    padded = any(text.strip()[:1] == "0" and text.strip()[1:2].isdigit() for text in numbers)
    if whole and (padded or (all(cell.is_bare_whole for cell in cells) and not strays)):
        return None  # codes, such as '00501' or store_id::VARCHAR
    worded = any(cell.has_word for cell in cells)
    if whole and (odd or worded) and len(numbers) <= FEW_VALUES:
        return None
    if whole and worded and len(units) > 2:
        return None  # codes with a letter, such as '1st' or the seat '12A'
    measures = {cell.unit.lower() for cell in cells if cell.has_word} - {
        *text_numbers.SCALES,
        "cr",
        "dr",
    }
    if measures and (len(units) > 1 or any(re.search(r"\d.*[^\W\d]", text) for text in odd)):
        return None  # sizes in mixed units, such as '12 OZ' and '1.5 LB'
    if any(not cell.unit and cell.with_point != 0 for cell in cells):
        odd += [text for text, cell in numbers.items() if not text_numbers.is_optional(cell.unit)]
    if odd or len(units) > 1:
        cause = quote_text(odd[0][:40]) if odd else "the units " + " and ".join(units[:3])
        raise refuse_numbers(column, f"is text that is nearly all numbers, but also holds {cause}")
    point = any(cell.with_comma is None for cell in cells)
    comma = any(cell.with_point is None for cell in cells)
    mark = None if point == comma else "." if point else ","
    # Only '1.234' in every cell is read as DuckDB would: beside '180' or a currency, it is unclear.
    if mark is None and (point or units or any(cell.is_bare_whole for cell in cells)):
        for text in (text for text, cell in numbers.items() if cell.is_ambiguous):
            raise unclear_mark(column, text)
    return NumberReader(column.sql_type, mark=mark, unit=units[0] if units else "")


def _refuse_other_spellings(column: Column, counts: dict[str, int]) -> None:
    """Amounts or times in a form that is not read here must not pass for categories."""
    amounts = _parse_nearly_all(counts, lambda text: _AMOUNT.fullmatch(text.strip()))
    around = Counter(match.groups() for match in amounts.values())
    if around and max(around.values()) >= NEARLY_ALL * len(amounts):
        shown = quote_text(next(iter(amounts)))
        raise refuse_numbers(column, f"holds numbers with text around them, such as {shown}")
    some = dict(list(counts.items())[:: len(counts) // 200 + 1])
    if times := _parse_nearly_all(some, lambda text: text_dates.resembles_date(text) or None):
        shown = quote_text(next(iter(times)))
        raise refuse_dates(column, f"holds dates or times in an unclear form, such as {shown}")
