"""Every named option, declared once. The macros, the checks and the reference page follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from tabfm_sql.errors import ArgumentError, quote_text
from tabfm_sql.limits import MAX_MEMBERS

Parser = Callable[[Any], Any]  # raises ValueError with what it expected


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a column name, such as 'price'")
    return value


def _names(value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n for n in names):
        raise ValueError("a list of column names, such as ['age', 'city']")
    return tuple(names)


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


def _option(default: Any, parse: Parser, meaning: str) -> Any:
    return field(default=default, metadata={"parse": parse, "meaning": meaning})


@dataclass(frozen=True)
class Options:
    label_col: str = _option("label", _name, "The column to predict")
    features: tuple[str, ...] | None = _option(
        None, _names, "The only columns to learn from. Default: every other context column"
    )
    exclude: tuple[str, ...] | None = _option(None, _names, "Columns not to learn from")
    categorical: tuple[str, ...] | None = _option(
        None, _names, "Columns to read as categories, such as numbers that are really codes"
    )
    task: str | None = _option(
        None,
        _one_of("classification", "regression"),
        "`'classification'` or `'regression'`. Default: from the label",
    )
    n_ensembles: int = _option(
        4, _whole(1, MAX_MEMBERS), "Ensemble members. Time and memory grow in proportion"
    )
    seed: int = _option(42, _whole(0, 2**63 - 1), "Seeds the members and every other random choice")
    precision: str = _option(
        "auto",
        _one_of("auto", "fp32", "bf16"),
        "`'fp32'` is exact. `'bf16'` narrows the large matrix products. "
        "`'auto'` does so only where it is faster",
    )
    max_context: int | None = _option(
        None, _whole(2, 1_000_000), "The most rows that one context holds. Default: the model's own"
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        """Check the values of a call. NULL stands for the default where there is none to write."""
        parsed = {}
        for option in fields(cls):
            value = given.get(option.name, option.default)
            if value is None and option.default is None:
                continue
            try:
                parsed[option.name] = option.metadata["parse"](value)
            except ValueError as expected:
                raise ArgumentError(
                    f"{option.name} must be {expected}, not {sql_value(value)[:80]}."
                ) from None
        return cls(**parsed)


def sql_value(value: Any) -> str:
    """An option's value as a user would type it."""
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(sql_value, value)) + "]"
    if isinstance(value, str):
        return quote_text(value)
    return "NULL" if value is None else str(value).lower()
