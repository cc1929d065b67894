"""The type that every cell of a CSV column fits. DuckDB guesses one from the first rows alone."""

from __future__ import annotations

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.features.text.spelling import MISSING

TEXT = "VARCHAR"

_WHOLE = r"-?(0|[1-9]\d{0,17})"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
# Only days that exist, since a cast would lose the others.
_MONTH_AND_DAY = (
    r"(0?[1-9]|1[0-2])[-/.](0?[1-9]|1\d|2[0-8])"
    r"|(0?[13-9]|1[0-2])[-/.](29|30)|(0?[13578]|1[02])[-/.]31"
)
_DATE = rf"(\d{{4}}[-/.]({_MONTH_AND_DAY})|{_LEAP_YEAR}[-/.]0?2[-/.]29)"
_TIME = r"(([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?|24:00(:00)?)"
# In order of preference. Any date here has its year first, and so can be read in only one way.
_PATTERNS = {
    "BOOLEAN": r"true|false|t|f|yes|no",
    "BIGINT": _WHOLE,
    "HUGEINT": r"-?(0|[1-9]\d{0,37})",
    "DOUBLE": r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|-?(inf|infinity|nan)",
    "DATE": _DATE,
    "TIME": _TIME,
    "TIMESTAMP": rf"{_DATE}([ t]{_TIME})?",
    "TIMESTAMP WITH TIME ZONE": rf"{_DATE}([ t]{_TIME} ?(z|utc|[-+]\d\d(:?\d\d)?)?)?",
}
_WIDER = {
    "BIGINT": ["HUGEINT", "DOUBLE"],
    "HUGEINT": ["DOUBLE"],
    "DATE": ["TIMESTAMP", "TIMESTAMP WITH TIME ZONE"],
    "TIMESTAMP": ["TIMESTAMP WITH TIME ZONE"],
}
_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}
# Words that could be an answer, as in yes, no and unknown, keep their column text.
_MISSING = pa.array(sorted(MISSING - {"missing", "nil", "none", "unknown"}))
_FIRST_CELLS = 32  # which rule most patterns out


class ColumnType:
    """Starts from DuckDB's guess, and narrows the candidates with each batch of cells."""

    def __init__(self, guess: str) -> None:
        self.guess = guess
        self._candidates = [*_PATTERNS] if guess == TEXT else [guess, *_WIDER.get(guess, ())]
        self.has_gaps = False  # cells such as 'NA', which the type cannot hold
        self._has_values = False
        self._may_be_grouped = True  # whether every cell is like '950' or '1.050'
        self._has_short_whole = False
        self._truths: set[str] = set()
        self.is_padded = (
            False  # whether a space follows the delimiter, as in 'a, b', bar quoted cells
        )

    @property
    def is_open(self) -> bool:
        """Whether further cells could change the type."""
        return bool(self._candidates) and self._candidates[0] in _PATTERNS

    @property
    def fitting(self) -> str:
        if not self._has_values:
            return self.guess
        return self._candidates[0] if self._candidates else TEXT

    @property
    def may_be_thousands(self) -> bool:
        """Whether each point could as well separate thousands, as in '1.050'."""
        return self.fitting == "DOUBLE" and self._may_be_grouped

    @property
    def is_unclear(self) -> bool:
        """Whether the cells cannot settle it: '1.050' beside '950', only 'F', or 'NO' and 'NA'."""
        if self.fitting == "BOOLEAN":
            return self._truths in ({"t"}, {"f"}) or (self.has_gaps and self._truths == {"no"})
        return self.may_be_thousands and self._has_short_whole

    @property
    def may_have_third_answer(self) -> bool:
        """Whether a word such as 'N/A' stands beside 'Yes' or 'No'."""
        return self.fitting == "BOOLEAN" and self.has_gaps and bool(self._truths & {"yes", "no"})

    def narrow(self, cells: pa.Array, ignored: pa.Array | None = None) -> None:
        """The ``ignored`` cells, from rows that are not used, need not fit."""
        cells = cells.drop_null()
        if self.guess == TEXT:
            self.is_padded = pc.starts_with(cells, " ").true_count > len(cells) / 2
        if self.is_open and not self._fits(cells):
            values = _without_gaps(cells)
            self.has_gaps |= len(values) < len(cells)
            cells = values
            while self._candidates and not self._fits(cells):
                self._candidates.pop(0)
        if not self.is_open:
            self._has_values = True
            return
        self.has_gaps |= ignored is not None and not self._fits(ignored.drop_null())
        self._has_values |= len(cells) > 0
        if self._candidates[0] == "BOOLEAN":
            self._truths |= {text.strip().lower() for text in cells.unique().to_pylist()}
        elif self._may_be_grouped:
            self._note_grouping(cells)

    def _note_grouping(self, cells: pa.Array) -> None:
        cells = cells.filter(pc.not_equal(cells, "0"))  # which is written so among fractions too
        is_short = (pc.max(pc.binary_length(cells)).as_py() or 0) <= 3
        if is_short and self._candidates[0] == "BIGINT":  # which saves matching a pattern
            self._has_short_whole |= len(cells) > 0
        elif _all_match(cells, r"-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})"):
            self._has_short_whole |= not pc.all(pc.match_substring(cells, "."), min_count=0).as_py()
        else:
            self._may_be_grouped = False

    def _fits(self, cells: pa.Array) -> bool:
        candidate = self._candidates[0]
        if candidate == self.guess and candidate in _ARROW_TYPES:
            with suppress(pa.ArrowInvalid):  # several times as fast as a pattern
                cells[:_FIRST_CELLS].cast(_ARROW_TYPES[candidate])
                cells.cast(_ARROW_TYPES[candidate])
                return True
        return _all_match(cells, _PATTERNS[candidate])


def _without_gaps(cells: pa.Array) -> pa.Array:
    """The cells that are no words for a missing value."""
    cells = cells.drop_null()
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return cells.filter(pc.invert(pc.is_in(words, _MISSING)))


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, rf"(?i)^ *({pattern}) *$"), min_count=0).as_py()
        for part in (cells[:_FIRST_CELLS], cells)
    )
