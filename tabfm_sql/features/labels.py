"""The label column: which task it poses, and its values as a model reads them."""

from __future__ import annotations

import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION, Target
from tabfm_sql.errors import DataError, Fix, LimitError, NothingToLearnError, raise_together
from tabfm_sql.features.inference import FEW_VALUES, infer_reader
from tabfm_sql.features.label_checks import stray_classes
from tabfm_sql.features.readers import NumberReader, counts_of
from tabfm_sql.features.text.spelling import SHEET_ERRORS, TRUTH, plain
from tabfm_sql.features.whole_numbers import holds_amounts, is_named_like_amount, is_named_like_code
from tabfm_sql.limits import MAX_CLASSES
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options

_NAME_A_TASK = "Write task := 'regression' for amounts, or task := 'classification' for codes"


def label_column(frame: Frame, name: str, task: str | None) -> Column:
    """The label, with NULL for each row that has none. Text that is to be regressed is parsed."""
    column, *_ = frame.named(name)
    if len(column.path) > 1 or (column.kind is Kind.OTHER and not column.is_empty):
        whole = replace(column, path=column.path[:1])
        example = column.sql if len(column.path) > 1 else f"{column.sql}::VARCHAR"
        raise whole.refuse(
            "is nested or binary, so it cannot be the label",
            f"Predict one value, such as {example}",
        )
    if column.kind in (Kind.INSTANT, Kind.DURATION):
        raise column.refuse(
            f"is {column.sql_type}, which cannot be the label",
            f"Predict a number instead, such as epoch({column.sql})"
            + (f" or date_diff('day', start, {column.sql})" if column.kind is Kind.INSTANT else ""),
        )
    if pa.types.is_floating(column.values.type) and pc.any(pc.is_inf(column.values)).as_py():
        test = f"isfinite({column.sql})"
        raise column.refuse(
            "is the label and holds infinity",
            f"Leave those rows out: WHERE {test}",
            Fix(column.name, where=test),
        )
    if task == REGRESSION and column.kind in (Kind.TEXT, Kind.UUID) and not column.is_empty:
        read = infer_reader(column)
        parsed = (read if isinstance(read, NumberReader) else NumberReader("VARCHAR"))(column)
        return replace(column, kind=Kind.FRACTION, values=pa.array(parsed, from_pandas=True))
    column = blank_as_null(column)
    return _merge_lookalikes(column) if task is None and column.sql_type == "VARCHAR" else column


def blank_as_null(column: Column) -> Column:
    """An empty text, or a spreadsheet's error, is no category."""
    if column.kind is not Kind.TEXT:
        return column
    words = pc.ascii_lower(pc.utf8_trim_whitespace(column.values))
    blank = pc.is_in(words, pa.array(["", *SHEET_ERRORS]))
    return replace(column, values=pc.if_else(blank, None, column.values))


def _merge_lookalikes(label: Column) -> Column:
    """Classes that differ only in outer spaces, or in how an accent is encoded, become one."""
    if pc.count_distinct(label.values).as_py() > MAX_CLASSES:
        return label
    counts = counts_of(label.values)
    commonest: dict[str, str] = {}
    texts = sorted(counts, key=lambda text: (-counts[text], len(text)))
    looks = [unicodedata.normalize("NFC", text.strip()) for text in texts]
    for look, text in zip(looks, texts, strict=True):
        commonest.setdefault(look, text)
    if len(commonest) == len(texts):
        return label
    meant = pa.array([commonest[look] for look in looks], label.values.type)
    return replace(label, values=meant.take(pc.index_in(label.values, pa.array(texts))))


def is_labelled(label: Column) -> Flags:
    return np.asarray(label.values.is_valid())


def choose_task(label: Column, features: list[Column], task: str | None, is_checked: bool) -> str:
    """The task that ``label``, which has no NULL, poses. Refuses where it could be either.

    Test rows, and rows that AI_SUPPORT chose, come from a pool that has passed these checks
    already, which ``is_checked`` says.
    """
    if task == REGRESSION or (task is None and label.kind is Kind.FRACTION):
        return REGRESSION
    rows, distinct = len(label.values), pc.count_distinct(label.values).as_py()
    if task is None and label.kind is Kind.INTEGER:
        may_be_codes = distinct < rows / 2 or is_named_like_code(label)
        may_be_codes &= 3 <= distinct <= MAX_CLASSES and not is_checked
        if may_be_codes and not holds_amounts(label, features):
            likelier = REGRESSION if is_named_like_amount(label) else CLASSIFICATION
            raise label.refuse(
                f"is the label and holds {distinct:,} different whole numbers, "
                "which could be amounts or codes",
                _NAME_A_TASK,
                Fix(label.name, option=f"task := '{likelier}'"),
            )
        if distinct != 2:
            return REGRESSION
        if max(map(abs, counts_of(label.values))) > 2**53:
            raise label.refuse(
                "holds codes too long for a DOUBLE", "Write task := 'classification'"
            )
    if task is None and label.sql_type == "VARCHAR" and not is_checked:
        _check_text_classes(label, features, distinct)
    if task is None and not is_checked and distinct == rows >= 8:
        raise NothingToLearnError(
            f"Column {label.sql} is the label and is different in every row, so it looks like an "
            "id. Name the column to predict with label_col, or say what it is with task."
        )
    if distinct > MAX_CLASSES:
        raise LimitError(
            f"Column {label.sql} has {distinct:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Group the rare ones, or write task := 'regression' for amounts."
        )
    return CLASSIFICATION


def _check_text_classes(label: Column, features: list[Column], distinct: int) -> None:
    errors: list[DataError] = []
    likelier = CLASSIFICATION if is_named_like_code(label) else REGRESSION
    fix = Fix(label.name, option=f"task := '{likelier}'")
    if distinct > FEW_VALUES:
        try:
            holds_numbers = isinstance(infer_reader(label), NumberReader)
        except DataError as error:
            errors, holds_numbers = [error], False
        if holds_numbers:
            errors = [label.refuse("is the label and holds numbers as text", _NAME_A_TASK, fix)]
    if not errors and distinct <= MAX_CLASSES:
        errors = list(stray_classes(label, features))
    raise_together(errors, is_of_context=True)


def choose_positive(label: Column, weight: Floats, options: Options) -> str | None:
    """The option's class; else true, 1 or yes; else the rarer. None without two classes."""
    labelled = np.flatnonzero(is_labelled(label))
    label = replace(label, values=label.values.take(labelled))
    is_regressed = options.task == REGRESSION or (not options.task and label.kind is Kind.FRACTION)
    count = 0 if is_regressed else pc.count_distinct(label.values).as_py()
    if count not in (1, 2):
        if options.positive is None:
            return None
        cause = "is regressed" if is_regressed else f"has {count:,} different values"
        raise label.refuse(
            f"{cause}, and positive is for a label of two classes",
            f"Leave positive out, or predict {label.sql} = {quote_text(options.positive)}",
        )
    labels = Labels(label, CLASSIFICATION)
    if options.positive is not None:
        return _named_class(options.positive, label, labels.classes)
    if count == 1:
        return None
    for name in labels.classes:
        if _as_value(name) == 1:
            return name
    first, second = np.bincount(labels.target.values, weight[labelled])
    return labels.classes[int(second <= first or np.isclose(first, second))]


def _named_class(written: str, label: Column, classes: list[str]) -> str:
    found = [name for name in classes if name == written]
    found = found or [name for name in classes if _as_value(name) == _as_value(written)]
    if not found and len(classes) == 1:  # no positive row yet
        return written
    if len(found) != 1:
        raise label.refuse(
            f"has no class {quote_text(written)}, which positive names",
            f"Write {' or '.join(f'positive := {quote_text(name)}' for name in classes)}",
        )
    return found[0]


def _as_value(text: str) -> object:
    """The same for ' Yes', 'true' and '1.0'."""
    try:
        return float(TRUTH.get(plain(text), text))
    except ValueError:
        return plain(text)


class Labels:
    """The labels of one context. ``classes`` are in sorted order, as text that casts back."""

    def __init__(self, label: Column, task: str) -> None:
        self.classes: list[str] = []
        if task == REGRESSION:
            self.target = Target.of_numbers(NumberReader(label.sql_type)(label))
            return
        distinct = pc.unique(label.values).sort()
        shown = distinct.cast(pa.bool_()) if label.kind is Kind.BOOLEAN else distinct
        self.classes = shown.cast(pa.string()).to_pylist()
        codes = np.asarray(pc.index_in(label.values, distinct), dtype=np.int64)
        self.target = Target.of_classes(codes, len(distinct))
