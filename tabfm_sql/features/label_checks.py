"""Stray text that would pass for classes or amounts: headers, totals, 'NA', and respellings."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import DataError, Fix
from tabfm_sql.features.readers import NUMERIC, NumberReader, counts_of
from tabfm_sql.features.text.casts import number_cast
from tabfm_sql.features.text.spelling import plain
from tabfm_sql.names import quote_text

# Unlike 'none' or 'unknown', these are seldom the name of a class.
_GAPS = frozenset({"na", "n/a", "n.a.", "<na>", "null", "(null)", "(blank)", "\\n", "?", "-", "."})


def check_no_total_row(label: Column, amounts: Floats, others: list[Column]) -> None:
    """A sheet's last line of sums would pass for one huge amount, and distort every prediction."""
    row = int(np.abs(amounts).argmax())

    def is_sum(values: Floats) -> bool:
        shares = np.nan_to_num(values / (values[row] or np.nan))
        return bool(np.count_nonzero(shares) > 4 and abs(shares.sum() - 2) < 1e-9)

    if not is_sum(amounts):
        return
    # A few small counts can add up to the largest by chance, so those need a second sign.
    is_unlikely = len(np.unique(amounts)) > 5 and (abs(amounts[row]) > 999 or (amounts % 1).any())
    cells = (str(column.values[row]) for column in others if column.kind is Kind.TEXT)
    numbers = (NumberReader("")(column) for column in others if column.kind in NUMERIC)
    if is_unlikely or any(re.search(r"(?i)\btotal", c) for c in cells) or any(map(is_sum, numbers)):
        value = number_cast(label) if label.kind is Kind.TEXT else label.sql
        raise label.refuse(
            f"is the label, and its {amounts[row]:.12g} is the sum of all its other values, "
            "as in a line of totals",
            f"Leave that line out, as in WHERE {value} <> {amounts[row]:.15g}",
            Fix(label.name, where=f"{value} <> {amounts[row]:.15g}"),
        )


def stray_classes(label: Column, features: list[Column]) -> Iterator[DataError]:
    """A refusal for each kind of text in ``label`` that is probably no class of its own."""
    counts = counts_of(label.values)
    for text in [text for text in counts if _is_header(text, counts, label, features)]:
        del counts[text]
        yield _refuse_rows(label, [text], "which is from a second header line")
    gaps = [text for text in counts if plain(text) in _GAPS]
    if gaps and len(counts) - len(gaps) > 1:
        counts = {text: count for text, count in counts.items() if text not in gaps}
        yield _refuse_rows(label, gaps, "which may stand for a missing value")
    yield from _respellings(label, counts)


def _is_header(text: str, counts: dict[str, int], label: Column, features: list[Column]) -> bool:
    """Whether its rows repeat the columns' names, or have one word that no other row has."""
    is_name = plain(text) == plain(label.name)
    if not is_name and (counts[text] > 1 or len(counts) > sum(counts.values()) / 5):
        return False
    row, signs = pc.index(label.values, text).as_py(), 0
    for column in (column for column in features if column.kind is Kind.TEXT):
        cell = column.values[row].as_py() or ""
        if is_name:
            signs += 2 * (plain(cell) == plain(column.name))
        elif cell == text:
            signs += pc.equal(column.values, cell).true_count == 1
    return signs >= 2


def _refuse_rows(label: Column, texts: list[str], meaning: str) -> DataError:
    test = f"{label.sql} NOT IN ({', '.join(map(_literal, texts))})"
    return label.refuse(
        f"is the label and holds {quote_text(texts[0])}, {meaning}",
        f"Leave those rows out with WHERE {test}, "
        "or write task := 'classification' if it is a class",
        Fix(label.name, where=test),
    )


def _respellings(label: Column, counts: dict[str, int]) -> Iterator[DataError]:
    commonest: dict[str, str] = {}
    meant = {}
    for text in sorted(counts, key=lambda text: -counts[text]):
        word = plain(text).rstrip(". ") or text
        other = commonest.setdefault(word, text)
        # Short codes, such as 'a' and 'A', may well differ by case alone.
        if other != text and (len(word) > 2 or len(counts) < 5):
            meant[text] = other
    if not meant:
        return
    value = f"lower(trim({label.sql}))"
    lowered = {text.strip(" ").lower() for text in counts}
    if len(lowered) != len(counts) - len(meant) or not "".join(counts).isascii():
        cases = (f"WHEN {_literal(text)} THEN {_literal(other)}" for text, other in meant.items())
        value = f"CASE {label.sql} {' '.join(cases)} ELSE {label.sql} END"
    first, second = map(_literal, sorted(next(iter(meant.items()))))
    yield label.refuse(
        f"is the label and holds both {first} and {second}",
        f"Write {value} if they are one class, or task := 'classification' if they are two",
        Fix(label.name, value),
    )


def _literal(text: str) -> str:
    """With chr() for characters that cannot be seen, and so might not survive being copied."""
    parts: list[str] = []
    for is_seen, run in groupby(text, lambda c: c.isprintable() and not unicodedata.combining(c)):
        part = "".join(run)
        parts += [quote_text(part)] if is_seen else [f"chr({ord(c)})" for c in part]
    return " || ".join(parts)
