"""Dates that arrive as text: '2024-03-14', '14 Mar 2024', '03/14/2024 9:30 PM'."""

from __future__ import annotations

import re
from datetime import UTC
from typing import NamedTuple

from dateutil import parser

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (?: \d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}
      | (?P<digits> \d{{1,2}}([-/.])\d{{1,2}}\3\d{{4}} | \d{{1,2}}/\d{{1,2}}/\d\d
                  | \d\d([-.])\d\d\4\d\d )
      | {_DAY}\.?[-/\s]*{_MONTH}[-/,\s]*(?:\d{{4}}|(?<!\d)\d\d)
      | {_MONTH}[-/\s]*{_DAY}[-/,\s]+\d{{4}}
      | (?P<month>{_MONTH}[-\s]\d{{4}})
      | (?P<iso_month>(?:19|20)\d\d-(?:0[1-9]|1[0-2])$) )
    (?: [t,\s]\s*\d{{1,2}}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?
        \s*(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)? )?
    """,
    re.VERBOSE | re.IGNORECASE,
)


_HINT = re.compile(rf"\d:\d\d|\b{_MONTH}\W*\d|^\d\d?-\d\d?-\d\d$", re.IGNORECASE)


class _Calendar(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """As strptime reads two digits. The default would depend on today's date."""
        if year >= 100 or century_specified:
            return year
        return year + (1900 if year >= 69 else 2000)


_PARSER = parser.parser(_Calendar())


class WrittenDate(NamedTuple):
    """Seconds since 1970, read in each order. None where that reading is impossible."""

    day_first: float | None
    month_first: float | None

    @property
    def is_ambiguous(self) -> bool:
        return None not in self and self.day_first != self.month_first


def parse_date(text: str) -> WrittenDate | None:
    """None unless ``text`` has the shape of a date. '31/31/2024' has it, but neither reading."""
    text = text.strip()
    match = _DATE.fullmatch(text) if len(text) <= 60 else None
    if match is None:
        return None
    if not match["digits"]:
        seconds = _seconds("1 " * bool(match["month"]) + text + "-01" * bool(match["iso_month"]))
        return WrittenDate(seconds, seconds)
    first, second, year = re.split("[-/.]", match["digits"])
    year, time = _Calendar().convertyear(int(year)), text[match.end("digits") :]
    return WrittenDate(
        _seconds(f"{year:04}-{second}-{first}{time}", day=int(first)),
        _seconds(f"{year:04}-{first}-{second}{time}", day=int(second)),
    )


def may_be_year_first(dates: dict[str, WrittenDate]) -> bool:
    """Whether cells such as '24/03/14' all fit with the year first, and lie closer together so."""
    parts = [re.match(r"\s*(\d\d)([-/.])(\d\d)\2(\d\d)\b", text) for text in dates]
    other = [_seconds(f"20{p[1]}-{p[3]}-{p[4]}", day=int(p[4])) if p else None for p in parts]
    fitting = [seconds for seconds in other if seconds is not None]
    usual = [date.day_first or date.month_first or 0 for date in dates.values()]
    return len(fitting) == len(dates) and max(fitting) - min(fitting) < max(usual) - min(usual)


def resembles_date(text: str) -> bool:
    """Whether ``text`` is a date or a time of day in any spelling, clear or not."""
    if len(text) > 60 or not _HINT.search(text):
        return False
    return _seconds(re.sub(r" [A-Z]{3,5}$", "", text.strip())) is not None


def _seconds(text: str, day: int | None = None) -> float | None:
    try:
        moment = _PARSER.parse(text, tzinfos=lambda _, offset: offset)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
    # dateutil swaps day and month where only that gives a date.
    return seconds if day in (None, moment.day) else None
