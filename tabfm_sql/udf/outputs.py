"""The columns that a function adds to each query row, as SQL over what its UDF returns."""

from __future__ import annotations

from tabfm_sql.data.target import CLASSIFICATION, REGRESSION
from tabfm_sql.names import quote_name
from tabfm_sql.udf.request import Request

LABEL, SCORED = "__tabfm_label", "__tabfm_scored"  # a value of the label's type, and the UDF's


class DeclaredColumns:
    """The declared columns, under their own names."""

    def __init__(self, request: Request) -> None:
        self._request, self._options = request, request.options

    def names(self) -> list[str]:
        """All that it may add."""
        return list(self._request.function.columns)

    def sql(self) -> str:
        """A struct of the columns."""
        return SCORED


class PredictionColumns(DeclaredColumns):
    """`predicted_<label>` and its suffixes. The task, or the label's type, says which exist."""

    def names(self) -> list[str]:
        suffixes = self._of_classes(LABEL) | self._of_numbers() | self._of_both()
        return [f"predicted_{self._options.label_col}{suffix}" for suffix in suffixes]

    def sql(self) -> str:
        classes, numbers = self._struct(self._of_classes(LABEL)), self._struct(self._of_numbers())
        if self._options.task:
            return {CLASSIFICATION: classes, REGRESSION: numbers}[self._options.task]
        # Only the data says what whole numbers are, so they get the columns of both tasks.
        both = self._of_classes("0::DOUBLE") | self._of_numbers()
        both[""] = f"coalesce({SCORED}.mean, {SCORED}.class::DOUBLE)"
        either = numbers if self._request.as_bigquery else self._struct(both)
        return f"tabfm_by_label({LABEL}, {classes}, {numbers}, {either})"

    def _of_classes(self, like: str) -> dict[str, str]:
        """Classes come back as text, which casts to the type of ``like``."""
        probs = f"{SCORED}.probs"
        if not self._request.as_bigquery:
            probs = f"map_from_entries(cast_to_type({probs}, [{{label: {like}, prob: 0::DOUBLE}}]))"
        columns = {"": f"cast_to_type({SCORED}.class, {like})", "_probs": probs}
        if self._options.coverage:
            columns["_set"] = f"cast_to_type({SCORED}.in_set, [{like}])"
        return columns

    def _of_numbers(self) -> dict[str, str]:
        columns = {"": f"{SCORED}.mean"}
        if self._request.as_bigquery:
            columns[""] = f"cast_to_type({SCORED}.mean, {LABEL})"
        if self._options.coverage:
            columns |= {"_lower": f"{SCORED}.lower", "_upper": f"{SCORED}.upper"}
        if self._options.quantiles:
            columns["_quantiles"] = f"map_from_entries({SCORED}.quantiles)"
        return columns

    def _of_both(self) -> dict[str, str]:
        columns = {}
        if self._options.explain:
            columns["_reasons"] = f"map_from_entries({SCORED}.reasons)"
        if self._options.provenance:
            columns["_provenance"] = f"{SCORED}.provenance"
        if self._options.explain:
            columns["_base_value"] = f"{SCORED}.base_value"
        return columns

    def _struct(self, columns: dict[str, str]) -> str:
        named = (
            f"{quote_name(f'predicted_{self._options.label_col}{suffix}')}: {value}"
            for suffix, value in (columns | self._of_both()).items()
        )
        return "{" + ", ".join(named) + "}"


def outputs_of(request: Request) -> DeclaredColumns:
    return (PredictionColumns if request.function.predicts_label else DeclaredColumns)(request)
