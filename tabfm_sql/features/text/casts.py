"""SQL that turns a column's text into numbers or dates, written to fit the cells that it has."""

from __future__ import annotations

import re

from tabfm_sql.data.frame import Column
from tabfm_sql.errors import DataError, Fix
from tabfm_sql.features.text.dates import parse_date
from tabfm_sql.features.text.numbers import SCALES, parse_number
from tabfm_sql.features.text.spelling import holds_no_value
from tabfm_sql.names import quote_name, quote_text

_DIGITS = r"[0-9](?:[0-9.,'’\pZ]*[0-9])?(?:[eE][-+]?[0-9]+)?"  # noqa: RUF001
_NEGATIVE = r"^[^0-9]*[-−(]|-\s*$"  # noqa: RUF001
_SUFFIX = "[0-9] ?([a-zA-Z]+|%)[) ]*$"
_MONTHS = "january|february|march|april|june|july|august|september|october|november|december"
_DATE_PARTS = re.compile(
    rf"""(?P<time>\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half>\s*[ap]m)?
        (?P<offset>\s*[-+]\d\d(?::?\d\d)?)?)
    | (?P<B>{_MONTHS}) | (?P<b>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)
    | (?P<A>(?:mon|tues|wednes|thurs|fri|satur|sun)day) | (?P<a>mon|tue|wed|thu|fri|sat|sun)
    | (?P<Y>\d{{4}}) | (?P<number>\d\d?) | %""",
    re.VERBOSE | re.IGNORECASE,
)


def _cells(column: Column) -> list[str]:
    texts = column.values.drop_null().unique().to_pylist()
    return sorted(text.strip() for text in texts if not holds_no_value(text))


def refuse_numbers(column: Column, cause: str, mark: str | None = None) -> DataError:
    """``mark`` is the decimal mark, if the cells may not show it."""
    cells = _cells(column)
    value = number_cast(column, mark)
    around = {re.sub(r"\d([\d.,'’\s]*\d)?|^[-+−(]|[-)]$|\s", "", t).strip("-.") for t in cells}  # noqa: RUF001
    added = None
    if len(around) > 1 and any(text and text.lower() not in SCALES for text in around):
        # What stands beside the number, such as a currency or '<', is kept in a column of its own.
        rest = f"trim(regexp_replace({column.sql}::VARCHAR, {quote_text(_DIGITS)}, ''), ' -')"
        added = f"{rest} AS {quote_name(column.name + '_unit')}"
    return column.refuse(
        cause,
        f"Convert it, as in {value}. {to_keep_codes(column)}",
        Fix(column.name, value, added),
    )


def unclear_mark(column: Column, text: str) -> DataError:
    """The fix takes a mark before three digits to separate thousands, which is the likelier."""
    cells = [number for number in map(parse_number, _cells(column)) if number]
    if any(n.with_comma is None for n in cells) and any(n.with_point is None for n in cells):
        return refuse_numbers(column, "has both a point and a comma as its decimal mark")
    mark, other = (".", ",") if "," in text else (",", ".")
    if any(number.with_comma is None or number.with_point is None for number in cells):
        mark, other = (".", ",") if any(n.with_comma is None for n in cells) else (",", ".")
    value = number_cast(column, mark)
    return column.refuse(
        f"holds {quote_text(text[:40])}, whose decimal mark is unclear",
        f"Write {value} if the decimal mark is '{mark}', "
        f"or {number_cast(column, other)} if it is '{other}'",
        Fix(column.name, value),
    )


def number_cast(column: Column, mark: str | None = None) -> str:
    """Keeps signs, exponents, and scales such as 'k' and '%'."""
    cells = _cells(column)
    found = (re.search(r"\d([\d.,]*\d)?", text) for text in cells)
    numbers = [number for match in found if match and (number := parse_number(match[0]))]
    point = any(number.with_comma is None for number in numbers)
    comma = any(number.with_point is None for number in numbers)
    # A point in front starts a fraction, as in '$.50', unless it ends a word, as in 'Rs.50'.
    front = "" if any(re.search(r"[^\W\d][.,]\d", text) for text in cells) else "[.,]?"
    digits = f"regexp_extract({column.sql}, {quote_text(front + _DIGITS)})"
    if mark is None and point and comma:  # then a cell's last mark is its decimal one
        digits = rf"regexp_replace({digits}, '[.,]([0-9]*)$', ':\1')"
        mark = ":"
    mark = mark or ("," if comma else ".")
    digits = f"regexp_replace({digits}, '[^-0-9eE{mark}]', '', 'g')"
    digits = digits if mark == "." else f"replace({digits}, '{mark}', '.')"
    value = f"TRY_CAST({digits} AS DOUBLE) * if(regexp_matches({column.sql}, '{_NEGATIVE}'), -1, 1)"
    suffixes = {match[1].lower() if (match := re.search(_SUFFIX, text)) else "" for text in cells}
    if suffixes & {*SCALES} and suffixes != {"m"}:  # in every cell, that is as likely metres
        cases = " ".join(f"WHEN '{suffix}' THEN {scale:g}" for suffix, scale in SCALES.items())
        value += f" * CASE lower(regexp_extract({column.sql}, '{_SUFFIX}', 1)) {cases} ELSE 1 END"
    return value


def refuse_dates(column: Column, cause: str, order: str | None = None) -> DataError:
    """Without an ``order``, the fix takes the one that more cells show, or else day first."""
    dates = [date for date in map(parse_date, _cells(column)) if date]
    lead = sum((date.month_first is None) - (date.day_first is None) for date in dates)
    order = order or ("mdy" if lead < 0 else "dmy")
    value, other = date_cast(column, order), date_cast(column, "mdy" if order == "dmy" else "dmy")
    first = {"d": "day", "m": "month", "y": "year"}
    fix = f"Write {value}"
    if other != value:
        fix += f" if the {first[order[0]]} comes first, or {other} if the "
        fix += f"{first['m' if order == 'dmy' else 'd']} does"
    return column.refuse(cause, f"{fix}. {to_keep_codes(column)}", Fix(column.name, value))


def date_cast(column: Column, order: str) -> str:
    """``order`` is 'dmy', 'mdy' or 'ymd'. A cell that does not fit it is read the other way."""
    cells = _cells(column)
    formats = dict.fromkeys(_date_format(text, order) for text in cells)
    for text in cells if order != "ymd" else ():
        date = parse_date(text)
        if date and date[order == "mdy"] is None and date[order != "mdy"] is not None:
            formats[_date_format(text, "mdy" if order == "dmy" else "dmy")] = None
    # Two digits would also pass for a whole year, so those formats go first.
    listed = ", ".join(map(quote_text, sorted(formats, key=lambda form: "%Y" in form)))
    value = f"try_strptime(trim({column.sql}), [{listed}])"
    return value if any("%M" in form for form in formats) else f"{value}::DATE"


def _date_format(text: str, order: str) -> str:
    """The strptime format of one cell."""
    parts = [match.lastgroup for match in _DATE_PARTS.finditer(text)]
    if {"b", "B"} & {*parts}:
        is_year = parts.count("number") == 1 and "Y" not in parts and re.search(r"[-'/]\d\d$", text)
        order = "y" if is_year else "dy"
    elif "Y" in parts:
        is_month_first = parts[0] == "Y" or parts.count("number") == 1
        order = "md" if is_month_first else order.replace("y", "")
    numbers = iter(order)

    def code(match: re.Match[str]) -> str:
        if match["time"]:
            time = ("%I:%M" if match["half"] else "%H:%M") + ":%S" * bool(match["seconds"])
            time += ".%n" * bool(match["fraction"]) + re.sub(r"\w+", "%p", match["half"] or "")
            return time + re.sub(r"\S+", "%z", match["offset"] or "")
        return "%" + (next(numbers, "d") if match["number"] else match.lastgroup or "%")

    return _DATE_PARTS.sub(code, text)


def to_keep_codes(column: Column) -> str:
    return f"If they are codes, write categorical := [{quote_text(column.name)}]"
