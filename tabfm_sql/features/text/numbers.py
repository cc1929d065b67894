"""Numbers that arrive as text: '12', '1,234.50', '12,5', '$12', '(40)', '7%'."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

SCALES = {"%": 0.01, "k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}  # as in '2.8k'

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN)"
_WRITTEN = re.compile(
    rf"""(?P<open>\()? (?P<sign>[-+])? \s* (?P<before>{_CURRENCY})? \s* (?P<late_sign>[-(])?
    (?P<digits> [.,]?[0-9](?:[0-9.,'\s]*[0-9])?\.? ) (?P<exponent>[eE][-+]?[0-9]+)?
    (?: \s*(?P<after>%|{_CURRENCY}) | \s*(?P<word>[^\W\d_]{{1,8}}) )?
    (?P<close>[-)])?""",
    re.VERBOSE,
)
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<by>[{groups}'\s])(?:[0-9]{{2,3}}(?P=by))*[0-9]{{3}})"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, groups in ((".", ","), (",", "."))
}
_SIGNS = str.maketrans({"\u2212": "-", "\u2019": "'"})


class Written(NamedTuple):
    """One cell, read with each of the two decimal marks. None where that reading is impossible."""

    with_point: float | None
    with_comma: float | None
    unit: str  # a currency, '%', a word such as 'kg', or nothing
    is_bare_whole: bool  # digits alone, as a code would be written

    @property
    def is_ambiguous(self) -> bool:
        return None not in self[:2] and self.with_point != self.with_comma

    @property
    def has_word(self) -> bool:
        return self.unit.isalpha() and not is_optional(self.unit)


def tidy(text: str) -> str:
    """With full-width digits, typographic signs and odd spaces as their ASCII forms."""
    return unicodedata.normalize("NFKC", text).strip().translate(_SIGNS)


def parse_number(text: str) -> Written | None:
    text = tidy(text)
    match = _WRITTEN.fullmatch(text) if len(text) <= 80 else None
    if match is None or ("(" in text) != (")" in text) or "--" in text:
        return None
    unit = match["before"] or match["after"] or match["word"] or ""
    negative = {match["open"], match["sign"], match["late_sign"], match["close"]} & {"-", "("}
    exponent = int((match["exponent"] or "e0")[1:]) - (2 if unit == "%" else 0)

    def value(mark: str) -> float | None:
        digits = _DIGITS[mark].fullmatch(match["digits"])
        if digits is None:
            return None
        whole = re.sub(r"\D", "", digits["whole"])
        return float(f"{'-' if negative else ''}0{whole}.{digits['fraction'] or ''}e{exponent}")

    written = Written(value("."), value(","), unit, text.removeprefix("-").isdigit())
    if written[:2] == (None, None) or (match["before"] and match["word"]):  # such as '$5k'
        return None
    return written


def is_optional(unit: str | None) -> bool:
    """Whether a number means the same without ``unit``, as with '$' but not with 'k' or '%'."""
    return not unit or bool(re.fullmatch(_CURRENCY, unit))
