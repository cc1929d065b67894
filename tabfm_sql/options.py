"""Every named option, declared once. The macros, the checks and the reference page follow."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from tabfm_sql.errors import ArgumentError
from tabfm_sql.limits import MAX_MEMBERS, MAX_QUANTILES
from tabfm_sql.names import fold, quote_text

UNSET = "(not set)"  # a macro's default for an option that refuses NULL
NO_LABEL = "(no label)"  # the label_col of a function that needs none
MEMBERS, PRESET_MEMBERS = 4, 32
FORECAST_COVERAGE = 0.8
Parser = Callable[[Any], Any]  # raises ValueError with what it expected

_NUMBER = r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?"
_ISO = r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([ T][0-9]{1,2}:[0-9]{2}(:[0-9.]+(Z| UTC|[-+][0-9:]+)?)?)?"
_MOMENT_LITERAL = rf"{_NUMBER}|TIMESTAMP(TZ)? '[-+:. 0-9]+'|'{_ISO}'"
_DURATION = r"( ?[0-9]{1,15} (microsecond|second|minute|hour|day|week|month|quarter|year)s?)+"


def _text(expected: str) -> Parser:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or not value:
            raise ValueError(expected)
        return value

    return parse


def _texts(expected: str) -> Parser:
    def parse(value: Any) -> tuple[str, ...]:
        return tuple(map(_text(expected), value if isinstance(value, list | tuple) else [value]))

    return parse


_name = _text("a column name, such as 'price'")
_names = _texts("a list of column names, such as ['age', 'city']")


def _one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise ValueError(" or ".join(map(quote_text, choices)))
        return value.lower()

    return parse


def _whole(low: int, high: int) -> Parser:
    def parse(value: Any) -> int:
        if type(value) not in (int, float, Decimal) or not low <= value <= high or value % 1:
            raise ValueError(f"a whole number from {low:,} to {high:,}")
        return int(value)

    return parse


def _between(low: float, high: float, expected: str) -> Parser:
    def parse(value: Any) -> float:
        if type(value) not in (int, float, Decimal) or not low < value < high:
            raise ValueError(expected)
        return float(value)

    return parse


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _moment(value: Any) -> str:
    """As an SQL literal, which is also how it comes back from JSON.

    Text in the ISO form stays text, which takes the type of time_col as it would in a WHERE.
    """
    if type(value) in (int, float, Decimal) and math.isfinite(value):
        return str(value)
    try:
        if isinstance(value, str):
            if re.fullmatch(_MOMENT_LITERAL, value):
                return value
            if re.match(r"\s*\d{4}-\d\d?-\d", value):
                from dateutil.parser import parse

                text, value = value.strip(), parse(value, tzinfos=_only_known_zones)
                if re.fullmatch(_ISO, text):
                    return quote_text(text)
        if not isinstance(value, datetime):
            value = datetime.combine(value, time())
    except (ValueError, TypeError, OverflowError):
        raise ValueError("a date or a timestamp, such as DATE '2025-07-01', or a number") from None
    return f"TIMESTAMP{'TZ' if value.tzinfo else ''} '{value.isoformat(' ')}'"


def _duration(value: Any) -> str:
    """As an SQL literal, which is also how it comes back from JSON."""
    if type(value) in (int, float, Decimal) and 0 <= value < 1e15:
        return str(float(value))
    if isinstance(value, tuple) and min(value) >= 0:  # an INTERVAL, as Arrow gives it
        months, days, nanoseconds = value
        value = f"{months} months {days} days {nanoseconds // 1000} microseconds"
    if isinstance(value, str):
        if re.fullmatch(rf"(?!-){_NUMBER}|INTERVAL '{_DURATION}'", value):
            return value
        if re.fullmatch(_DURATION, text := value.strip().lower()):
            return f"INTERVAL '{text}'"
    raise ValueError("an interval such as INTERVAL 60 DAYS, or a number of days")


def _frequency(value: Any) -> str:
    """As `_duration` gives it, or 'business day'."""
    if isinstance(value, str):
        text = value.strip().lower()
        if re.fullmatch("(1 )?business[ _]days?", text):
            return "business day"
        unit = "day" if text == "daily" else text.removesuffix("ly")
        value = f"1 {unit}" if text.isalpha() else value
    with suppress(ValueError):
        if re.search("[1-9]", literal := _duration(value)):
            return literal
    raise ValueError("a step such as INTERVAL 1 DAY, '15 minutes', 'month' or 'business day'")


def _class(value: Any) -> str:
    if isinstance(value, list | tuple | dict | bytes) or value == "":
        raise ValueError("one of the label's values, such as 'yes'")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _shares(value: Any) -> tuple[float, ...]:
    expected = f"a list of up to {MAX_QUANTILES} shares between 0 and 1, such as [0.5, 0.9]"
    shares = value if isinstance(value, list | tuple) else [value]
    if not 0 < len(shares) <= MAX_QUANTILES:
        raise ValueError(expected)
    return tuple(sorted({*map(_between(0, 1, expected), shares)}))


def _only_known_zones(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:  # 'CST' is several zones
        raise ValueError(name)
    return offset


def _option(
    default: Any, parse: Parser, meaning: str, affects_fit: bool = True, refuses_null: bool = False
) -> Any:
    """Declares an option.

    It ``affects_fit`` unless the same support gives the same predictors whatever its value. One
    that guards against a leak ``refuses_null``, which is what an unset variable would pass.
    """
    facts = {"meaning": meaning, "affects_fit": affects_fit, "refuses_null": refuses_null}
    return field(default=default, metadata={"parse": parse, **facts})


@dataclass(frozen=True)
class Options:
    label_col: str = _option("label", _name, "The column to predict")
    features: tuple[str, ...] | None = _option(
        None, _names, "The only columns to learn from. Default: every other context column"
    )
    exclude: tuple[str, ...] | None = _option(
        None, _names, "Columns not to learn from", affects_fit=False
    )
    categorical: tuple[str, ...] | None = _option(
        None, _names, "Columns to read as categories, such as numbers that are really codes"
    )
    columns: tuple[str, ...] | None = _option(
        None, _names, "The only columns to fill, or to judge", affects_fit=False
    )
    text_model: str | None = _option(
        None,
        _text("a folder, or a model on the hub such as 'sentence-transformers/all-MiniLM-L6-v2'"),
        "A [sentence-embedding model](inputs.md#free-text) for free text, on the hub or on disk",
    )
    task: str | None = _option(
        None,
        _one_of("classification", "regression"),
        "`'classification'` or `'regression'`. Default: from the label",
        affects_fit=False,  # the task that it leads to is part of the support
    )
    n_ensembles: int | None = _option(
        None,
        _whole(1, MAX_MEMBERS),
        f"Ensemble members. Time and memory grow in proportion. Default: {MEMBERS}, "
        f"or {PRESET_MEMBERS} with `ensemble`",
    )
    ensemble: bool | None = _option(
        None,
        _switch,
        "Use [Google's heavier preset](#the-ensemble-preset) on a TabFM checkpoint. "
        "Default: only for `'tabfm-ensemble'`",
    )
    candidates: tuple[str, ...] | None = _option(
        None,
        _texts("a list of models' names, such as ['tabfm-mini', 'catboost']"),
        "[The models that `auto` tries](auto.md#your-own-candidates), in place of its own list",
    )
    seed: int = _option(42, _whole(0, 2**63 - 1), "Seeds the members and every other random choice")
    precision: str = _option(
        "auto",
        _one_of("auto", "fp32", "bf16"),
        "`'fp32'` is exact. `'bf16'` narrows the large matrix products. "
        "`'auto'` uses fp16 on a GPU, and bf16 on a CPU where it is faster",
    )
    max_context: int | None = _option(
        None,
        _whole(2, 1_000_000),
        "The most rows that one context holds. Default: the model's",
        affects_fit=False,
    )

    support: str = _option(
        "auto",
        _one_of("auto", "uniform", "stratified", "nearest", "chunked"),
        "How rows are chosen from a pool larger than `max_context`: "
        "`'uniform'`, `'stratified'`, `'nearest'` or `'chunked'`",
        affects_fit=False,
    )
    partition_by: tuple[str, ...] | None = _option(
        None,
        _names,
        "A separate context for each value of these columns",
        affects_fit=False,
        refuses_null=True,
    )
    group_by: tuple[str, ...] | None = _option(
        None,
        _names,
        "The columns that identify an entity with several rows. Default: found from the data; "
        "`[]` for none",
    )
    time_col: str | None = _option(
        None,
        _name,
        "The column that says when a row became known. A feature only if `features` lists it",
        affects_fit=False,
        refuses_null=True,
    )
    as_of: str | None = _option(
        None,
        _moment,
        "Use only context rows whose `time_col` is before this",
        affects_fit=False,
        refuses_null=True,
    )
    horizon: str | None = _option(
        None,
        _duration,
        "How long after its `time_col` a row's label becomes known: "
        "an INTERVAL, or a number of days. Of a forecast: an INTERVAL, or a number of steps",
        refuses_null=True,
    )
    key: str | None = _option(
        None, _name, "The column that ties events to their entity", affects_fit=False
    )
    target: str | None = _option(
        None,
        _text("an aggregate in a string, such as 'sum(amount)'"),
        "What to predict: an aggregate over an entity's events in the next `horizon`",
        affects_fit=False,
    )
    half_life: float | None = _option(
        None,
        _between(1e-9, math.inf, "a positive number of days"),
        "Prefer recent rows: one that is this many days older is half as likely to be chosen",
        affects_fit=False,
        refuses_null=True,
    )
    series_by: tuple[str, ...] | None = _option(
        None, _names, "The columns that tell one series from another", affects_fit=False
    )
    frequency: str | None = _option(
        None,
        _frequency,
        "The step of the series, such as `'1 week'` or `'business day'`. Default: from the times",
        affects_fit=False,
    )
    calibrate: bool = _option(
        False, _switch, "Fit the probabilities to held-out context rows", affects_fit=False
    )
    coverage: float | None = _option(
        None,
        _between(0, 1, "a share between 0 and 1, such as 0.9"),
        "Add intervals, or sets of classes, that hold the truth this often",
        affects_fit=False,
    )
    quantiles: tuple[float, ...] | None = _option(
        None,
        _shares,
        "Add these quantiles of a numeric label, such as `[0.5, 0.9]`",
        affects_fit=False,
    )
    positive: str | None = _option(
        None,
        _class,
        "Of two classes, the one that metrics and reasons are about. "
        "Default: true, 1 or yes; else the rarer",
        affects_fit=False,
    )
    explain: bool = _option(
        False, _switch, "Add each feature's contribution to each prediction", affects_fit=False
    )
    provenance: bool = _option(
        False, _switch, "Add a record of the weights, support and options", affects_fit=False
    )
    distill: bool = _option(
        False,
        _switch,
        "Store a small, fast student of the model in its place",
        affects_fit=False,
    )
    folds: int = _option(
        5,
        _whole(1, 100),
        "Folds of cross-validation, without a test table; of a backtest, by default 3",
        affects_fit=False,
    )
    draws: int = _option(
        1, _whole(1, 1000), "How often the support is drawn, for `spread`", affects_fit=False
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        """Check the values of a call. NULL stands for the default where there is none to write."""
        parsed = {}
        for option in fields(cls):
            value, is_strict = given.get(option.name, UNSET), option.metadata["refuses_null"]
            if value == UNSET or (value is None and option.default is None and not is_strict):
                continue
            try:
                parsed[option.name] = option.metadata["parse"](value)
            except ValueError as expected:
                raise ArgumentError(
                    f"{option.name} must be {expected}, not {sql_value(value)[:80]}."
                ) from None
        options = cls(**parsed)
        options._check_together()
        return options

    def given(self) -> dict[str, Any]:
        """What `parse` turns into these options again."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def members(self) -> int:
        return self.n_ensembles or (PRESET_MEMBERS if self.ensemble else MEMBERS)

    @property
    def not_null(self) -> list[str]:
        """The columns that a context row needs a value in."""
        label = [self.label_col] if self.has_label else []
        return [*label, *(self.partition_by or ()), *filter(None, [self.time_col])]

    @property
    def has_label(self) -> bool:
        return self.label_col != NO_LABEL

    @property
    def not_features(self) -> list[str]:
        listed = {fold(name) for name in self.features or ()}
        excluded = {fold(name) for name in self.exclude or ()}
        only_groups = (
            name for name in self.group_by or () if self.features or fold(name) in excluded
        )
        return [name for name in (*self.not_null, *only_groups) if fold(name) not in listed]

    @property
    def always_read(self) -> list[str]:
        """The context's columns that are needed whatever `features` and `exclude` say."""
        return [*self.not_null, *(self.group_by or ()), *(self.columns or ())]

    @property
    def series_keys(self) -> tuple[str, ...]:
        return (*(self.partition_by or ()), *(self.series_by or ()))

    @property
    def is_as_of_a_number(self) -> bool:
        return bool(re.fullmatch(_NUMBER, self.as_of or ""))

    @property
    def holds_rows_out(self) -> bool:
        """Whether a prediction needs anything that is fitted on held-out rows."""
        return bool(self.calibrate or self.coverage or self.quantiles)

    def fit_key(self) -> tuple[Any, ...]:
        """Options with equal keys fit equal predictors on equal supports."""
        return tuple(getattr(self, o.name) for o in fields(self) if o.metadata["affects_fit"])

    def _check_together(self) -> None:
        for name in ("as_of", "horizon", "half_life"):
            if getattr(self, name) is not None and self.time_col is None:
                raise ArgumentError(f"{name} needs time_col := '...', the column of times.")
        for name in ("features", "columns", "partition_by", "candidates"):
            if getattr(self, name) == ():
                what = "models" if name == "candidates" else "columns"
                raise ArgumentError(f"{name} is an empty list. Name some {what}, or leave it out.")
        roles = {fold(self.label_col): "the label"}
        for name in self.partition_by or ():
            if fold(name) in roles:
                raise ArgumentError(
                    f"partition_by lists {quote_text(name)}, which is {roles[fold(name)]}."
                )
            roles[fold(name)] = "in partition_by"
        named = {
            "features": self.features,
            "columns": self.columns,
            "group_by": self.group_by,
            "time_col": [self.time_col or ""],
        }
        for option, names in named.items():
            for name in names or ():
                if fold(name) in roles:
                    raise ArgumentError(
                        f"{option} cannot have {quote_text(name)}, which is {roles[fold(name)]}."
                    )


def sql_value(value: Any) -> str:
    """An option's value as a user would type it."""
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(sql_value, value)) + "]"
    if isinstance(value, str):
        return quote_text(value)
    return "NULL" if value is None else str(value).lower()
