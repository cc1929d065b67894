"""How people write 'nothing', 'yes' and 'no' in a text column."""

from __future__ import annotations

import unicodedata

SHEET_ERRORS = {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
MISSING = frozenset(
    {"", "-", "--", "\u2013", "\u2014", ".", "?", "\\n", "n/a", "n.a.", "na", "<na>", "nan", "nat"}
    | {"nil", "none", "null", "(null)", "(blank)", "missing", "unknown"}
    | {"0000-00-00", "0000-00-00 00:00:00"}
    | SHEET_ERRORS
)
_INVISIBLE = str.maketrans("", "", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
TRUTH = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(
    ("false", "f", "no", "n"), 0.0
)


def plain(text: str) -> str:
    """``text`` without the differences that a reader would not see as another word."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).casefold().split())


def means_missing(text: str) -> bool:
    """Whether ``text``, in a column of numbers or dates, stands for an empty cell."""
    return text.strip().lower() in MISSING


def holds_no_value(text: str) -> bool:
    """Whether ``text``, among numbers or dates, is a remark and not a mistyped one of them."""
    return means_missing(text) or not any(map(str.isdigit, text))
