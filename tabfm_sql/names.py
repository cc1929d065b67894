"""Names and text as SQL compares and writes them."""

from __future__ import annotations

import difflib
import string
from collections.abc import Iterable

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """Names are equal, as in DuckDB, when they differ only in the case of ASCII letters."""
    return name.translate(_LOWER)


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
