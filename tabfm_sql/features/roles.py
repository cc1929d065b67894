"""Decides from the context how one column is read, or why it is left out."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import Fix
from tabfm_sql.features import encoders
from tabfm_sql.features.inference import infer_reader
from tabfm_sql.features.readers import TEXTUAL, CategoryReader, InstantReader, NumberReader
from tabfm_sql.features.target_encoding import TargetEncoding, TargetStatistics
from tabfm_sql.features.text_encoding import NGrams, Sentences
from tabfm_sql.names import quote_text

MAX_PLAIN_CATEGORIES = 64
SENTENCE = 7  # words, on average, from which their order and choice say more than their spelling
LEFT_OUT = "left out"

_THINGS = "account|client|cust|customer|emp|employee|invoice|item|member|order|patient|product|user"
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|guid|pk|sk)($|[\W_])|[\W_](no|nr|num|number)\.?$"
    rf"|({_THINGS}|record|row|session|transaction)(id|key|no|nr|num|number)$"
    r"|^(index|idx|row|row_?names?|unnamed: 0|column0+)$)|[a-z](Id|ID|Key|No|Nr|Num|Number)$"
)
# Those of the names above that are no counts or positions, as `week_num` and `line_no` are.
ID_NAME = re.compile(
    rf"(?i:(^|[\W_])(id|key|uuid|guid)($|[\W_])|({_THINGS}|session|transaction)[\W_]?"
    r"(id|key|no|nr|num|number)\.?$)|[a-z](Id|ID|Key)$"
)
NEARLY_UNIQUE = 0.95  # the share of different values from which a key says nothing of other rows
_UUID = "^ *[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12} *$"


@dataclass
class Role:
    name: str
    detail: str = ""
    encoder: encoders.Encoder | None = None
    encodings: list[TargetEncoding] = field(default_factory=list)
    read: encoders.Reader | None = None  # for numbers and dates, which gives their plain values


def is_key(column: Column) -> bool:
    """Whether it is a UUID, or is named like a key and hardly ever repeats."""
    if not _may_be_key(column, _KEY_NAME):
        return False
    filled = len(column.values) - column.values.null_count
    distinct = pc.count_distinct(column.values).as_py()
    return is_uuid(column) or bool(filled > 1 and distinct >= NEARLY_UNIQUE * filled)


def is_id(column: Column) -> bool:
    """Whether it is a UUID or is named like an id, however often it repeats."""
    return _may_be_key(column, ID_NAME)


def is_uuid(column: Column) -> bool:
    if column.kind is not Kind.TEXT or column.is_empty:
        return column.kind is Kind.UUID
    parts = (column.values[:8], column.values)  # the first few rows rule most columns out
    return all(pc.all(pc.match_substring_regex(part, _UUID), min_count=0).as_py() for part in parts)


def _may_be_key(column: Column, names: re.Pattern[str]) -> bool:
    if is_uuid(column):
        return True
    if column.kind not in (Kind.TEXT, Kind.INTEGER, Kind.FRACTION) or column.is_empty:
        return False
    if not names.search(str(column.path[-1])):
        return False
    # Fractions, as in key_rate, are no keys.
    return (
        column.kind is not Kind.FRACTION or np.nanmax(NumberReader("")(column) % 1, initial=0) == 0
    )


def entity_role(column: Column, role: Role) -> Role:
    """For the key of a group, whose ``role`` was chosen without knowing that."""
    if role.name == LEFT_OUT:
        return _categories(column, may_be_text=False)
    if role.read:  # a number, which is kept as well, since ids are often given out in order
        return replace(role, encodings=[TargetStatistics(column)])
    return role


def choose_role(column: Column, listed: bool, categorical: bool, text_model: str | None) -> Role:
    """``listed`` and ``categorical`` say that the options of those names hold the column."""
    if column.is_empty:
        return Role(LEFT_OUT, "NULL in every row")
    if column.has_tags:
        tags = encoders.Tags(column)
        if not tags.varies:
            return Role(LEFT_OUT, "the same in every row")
        return Role(tags.role, f"{len(tags.tags):,} of {tags.seen:,} different tags", tags)
    if column.has_entries:
        if pc.count_distinct(column.values, mode="all").as_py() == 1:
            return Role(LEFT_OUT, "the same in every row")
        if not (entries := encoders.Entries(column)).keys:
            return Role(LEFT_OUT, "no key occurs twice")
        return Role(entries.role, f"{entries.width:,} of {entries.seen:,} different keys", entries)
    if column.kind is Kind.OTHER:
        raise column.refuse(
            f"is {column.sql_type[:60]}, which a model cannot read",
            f"Write exclude := [{quote_text(column.name)}], or select its parts as columns",
            Fix(column.name, exclude=True),
        )
    if not (listed or categorical) and is_key(column):
        return Role(LEFT_OUT, "a key; name it in features or categorical to use it")
    if categorical:
        return _categories(column, may_be_text=False)
    if column.kind in TEXTUAL:
        is_enum = column.sql_type.startswith("ENUM")
        varies = column.frozen_reader or pc.count_distinct(column.values).as_py() > 1
        reader = infer_reader(column) if varies and not is_enum else None
        if reader is None:
            return _categories(column, column.kind is Kind.TEXT, text_model)
    elif column.kind is Kind.INSTANT:
        reader = InstantReader(column.sql_type)
    else:
        reader = NumberReader.fit(column)
    return _quantity(column, reader)


def _quantity(column: Column, read: NumberReader | InstantReader) -> Role:
    values = read(column)
    filled = values[~np.isnan(values)]
    missing = len(values) - len(filled)
    if len(filled) == 0:
        return Role(LEFT_OUT, "missing in every row")
    encoder: encoders.Encoder
    if filled.min() < filled.max():
        encoder = (encoders.Instant if isinstance(read, InstantReader) else encoders.Number)(
            read, values
        )
    elif missing:
        encoder = encoders.Flag(read, filled[0])
    else:
        return Role(LEFT_OUT, "the same in every row")
    notes = ["read from text"] * (column.kind is Kind.TEXT) + [f"{missing:,} missing"] * (
        missing > 0
    )
    return Role(encoder.role, ", ".join(notes), encoder, read=read)


def _categories(column: Column, may_be_text: bool, text_model: str | None = None) -> Role:
    read = CategoryReader(column)
    detail = f"{read.seen:,} different values"
    rows = len(column.values) - column.values.null_count
    many = read.seen > MAX_PLAIN_CATEGORIES
    mostly_unique = rows >= 20 and read.seen > 0.7 * rows
    encodings: list[TargetEncoding] = []
    if (many or mostly_unique) and read.codes:
        encodings.append(TargetStatistics(column))
    if may_be_text and (many or mostly_unique) and _has_words(column):
        words = pc.mean(pc.list_value_length(pc.utf8_split_whitespace(column.values))).as_py()
        encodings.append(Sentences(text_model) if text_model or words >= SENTENCE else NGrams())
    if encodings:
        return Role(encodings[-1].role, detail, encodings=encodings)
    if not read.codes:
        return Role(LEFT_OUT, "no value occurs twice")
    if read.seen == 1 and rows == len(column.values):
        return Role(LEFT_OUT, "the same in every row")
    encoder = encoders.Category(read)
    return Role(encoder.role, detail, encoder)


def _has_words(column: Column) -> bool:
    """Whether most values have several parts, one with letters, as codes seldom do."""
    # \pL{2} alone would also match hashes; Chinese, Japanese and Thai have no spaces to look for.
    pattern = r"\pL{2}.*[\s@/*]\S|\S[\s@/*].*\pL{2}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{3}"
    return bool(
        pc.mean(pc.match_substring_regex(column.values, pattern).cast("int8")).as_py() > 0.3
    )
