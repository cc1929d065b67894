"""Errors written for the user. Each says what is wrong, where, and what to type."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class TabFMError(Exception):
    """Its message reaches SQL as it is, with no traceback."""


class ArgumentError(TabFMError):
    """An argument or a setting is not valid."""


class DataError(TabFMError):
    """A column or a label cannot be read as its owner meant it."""


class LimitError(TabFMError):
    """The input is past a stated limit, or does not fit in memory."""


class CheckpointError(TabFMError):
    """Weights are missing, damaged or not licensed."""


def quote_name(name: str) -> str:
    """``name`` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """``text`` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if one is near, and lists the first few."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    names = [quote_name(candidate[:60]) for candidate in by_lower.values()]
    found = "Found: " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else ".")
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"Did you mean {quote_name(by_lower[nearest[0]])}? {found}" if nearest else found
