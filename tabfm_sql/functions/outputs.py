"""The columns that AI_PREDICT adds, as SQL over what the scoring UDF returns."""

from __future__ import annotations

from tabfm_sql.features.labels import CLASSIFICATION, REGRESSION
from tabfm_sql.functions.request import Request
from tabfm_sql.names import quote_name
from tabfm_sql.options import Options

_LABEL, _SCORED = "__tabfm_class", "__tabfm_scored"


def outputs_sql(request: Request) -> str:
    """A struct of the columns. Which there are follows the task, or else the label's type."""
    options = request.options
    classes = _struct(options, _of_classes(options, _LABEL, request.as_bigquery))
    amounts = _struct(options, _of_amounts(options))
    if options.task:
        return {CLASSIFICATION: classes, REGRESSION: amounts}[options.task]
    # Only the data says what whole numbers are, so they get the columns of both tasks.
    both = _of_classes(options, "0::DOUBLE", False) | _of_amounts(options)
    both[""] = f"coalesce({_SCORED}.amount, {_SCORED}.class::DOUBLE)"
    either = amounts if request.as_bigquery else _struct(options, both)
    return f"tabfm_by_label({_LABEL}, {classes}, {amounts}, {either})"


def output_names(options: Options) -> list[str]:
    suffixes = _of_classes(options, _LABEL, False) | _of_amounts(options) | _of_both(options)
    return [f"predicted_{options.label_col}{suffix}" for suffix in suffixes]


def _of_classes(options: Options, like: str, as_list: bool) -> dict[str, str]:
    """Classes come back as text, which casts to the type of ``like``."""
    probs = f"cast_to_type({_SCORED}.probs, [{{label: {like}, prob: 0::DOUBLE}}])"
    if not as_list:
        probs = f"map_from_entries({probs})"
    columns = {"": f"cast_to_type({_SCORED}.class, {like})", "_probs": probs}
    if options.coverage:
        columns["_set"] = f"cast_to_type({_SCORED}.in_set, [{like}])"
    return columns


def _of_amounts(options: Options) -> dict[str, str]:
    columns = {"": f"{_SCORED}.amount"}
    if options.coverage:
        columns |= {"_lower": f"{_SCORED}.lower", "_upper": f"{_SCORED}.upper"}
    return columns


def _of_both(options: Options) -> dict[str, str]:
    columns = {"_reasons": f"map_from_entries({_SCORED}.reasons)"} if options.explain else {}
    return columns | ({"_provenance": f"{_SCORED}.provenance"} if options.provenance else {})


def _struct(options: Options, columns: dict[str, str]) -> str:
    named = (
        f"{quote_name(f'predicted_{options.label_col}{suffix}')}: {value}"
        for suffix, value in (columns | _of_both(options)).items()
    )
    return "{" + ", ".join(named) + "}"
