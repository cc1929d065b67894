"""The columns that a function adds to each query row, as SQL over what its UDF returns.

AI_SCORE is planned without sight of any data, so a fitted table's column `signature` says in its
type which columns to add. It is a STRUCT(outputs, keys). One of its outputs is, for example,
predicted_price STRUCT(as_mean DOUBLE, class VARCHAR): the first field names one of SOURCES and has
the output's type, and the second has that of a MAP's classes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tabfm_sql.data.target import CLASSIFICATION, REGRESSION
from tabfm_sql.fitted.storage.codec import damaged
from tabfm_sql.names import quote_name
from tabfm_sql.udf.functions import ANOMALIES, IMPUTE, PLAIN_COLUMNS, PLAIN_UDF, SCORE
from tabfm_sql.udf.parser import parse_type
from tabfm_sql.udf.request import Request
from tabfm_sql.udf.udf import sql_type

LABEL, SCORED = "__tabfm_label", "__tabfm_scored"  # a value of the label's type, and the UDF's
RESULT = "__tabfm_result"  # STRUCT(error, value), as the UDF gives it
# As tabfm_value, which would copy every row's value into a list and out again.
CHECKED = f"if({RESULT}.error IS NULL, {RESULT}.value, error({RESULT}.error)) AS {SCORED}"
ANCHOR = "__tabfm_anchor"  # keeps a set of columns from being empty

# Fitted tables hold these names.
SOURCES = {
    **{
        name: f"{SCORED}.{name}"
        for name in ("class", "in_set", "mean", "lower", "upper", "base_value", "provenance")
    },
    **{name: f"map_from_entries({SCORED}.{name})" for name in ("quantiles", "reasons")},
    # DuckDB checks a MAP's keys whenever it is cast, so they are cast before it is made.
    "probs": f"map_from_entries(cast_to_type({SCORED}.probs, [{{label: $like, prob: 0::DOUBLE}}]))",
    "either": f"coalesce({SCORED}.mean, {SCORED}.class::DOUBLE)",
}


class _Output(NamedTuple):
    source: str
    sql: str
    like: str = "''"  # a value of the type of the classes in it

    @classmethod
    def of(cls, source: str, like: str | None = None) -> _Output:
        return cls(source, f"cast_to_type({SOURCES[source]}, {like})" if like else SOURCES[source])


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

    def udf(self) -> str:
        return self._request.function.udf

    def passed(self, columns: str) -> str:
        """The query's own ``columns``, given as a star expression, as they come out."""
        return columns


class ImputedColumns(DeclaredColumns):
    """The UDF gives each row's filled cells as text, beside the names of their columns."""

    def names(self) -> list[str]:
        return ["imputed"]

    def sql(self) -> str:
        return f"{{imputed: coalesce({SCORED}.imputed, [])}}"

    def passed(self, columns: str) -> str:
        each = f"COLUMNS({columns})"
        text = f"{SCORED}.cells[list_position({SCORED}.imputed, alias({each}))]"
        typed = f"cast_to_type({text}, replace_type({each}, NULL, NULL::VARCHAR))"
        return f"coalesce({typed}, {each}) AS '\\0'"


class AnomalyColumns(DeclaredColumns):
    def sql(self) -> str:
        """A row that gets no score is not flagged, so `WHERE NOT is_anomaly` keeps it."""
        fields = {name: f"{SCORED}.{name}" for name in self.names()}
        fields["is_anomaly"] = f"coalesce({fields['is_anomaly']}, false)"
        return "{" + ", ".join(f"{name}: {value}" for name, value in fields.items()) + "}"


class PredictionColumns(DeclaredColumns):
    """`predicted_<label>` and its suffixes. The task, or the label's type, says which exist."""

    def names(self) -> list[str]:
        suffixes = self._of_classes(LABEL) | self._of_numbers() | self._of_both()
        return [f"predicted_{self._options.label_col}{suffix}" for suffix in suffixes]

    def sql(self) -> str:
        return self._by_label(lambda output: output.sql)

    def udf(self) -> str:
        options = self._options
        has_more = options.coverage or options.quantiles or self._of_both()
        return super().udf() if has_more else PLAIN_UDF

    def signature_sql(self) -> str:
        """A NULL, whose type holds the outputs and the names of the partition_by columns."""
        outputs = self._by_label(lambda o: f"{{as_{o.source}: {o.sql}, class: {o.like}}}")
        keys = ", ".join(f"{quote_name(name)}: ''" for name in self._key_names())
        return f"cast_to_type(NULL, {{outputs: {outputs}, keys: {{{keys}}}}})"

    def check_signature(self, typed: str) -> None:
        outputs = [name for name, _ in dict(parse_type(typed).children)["outputs"].children]
        needed = [f"predicted_{self._options.label_col}{end}" for end in ("", *self._of_both())]
        if not {*needed} <= {*outputs} <= {*self.names()}:
            raise damaged("its column signature was edited")

    def _key_names(self) -> list[str]:
        return [ANCHOR, *(self._options.partition_by or ())]

    def _by_label(self, write: Callable[[_Output], str]) -> str:
        def struct(columns: dict[str, _Output]) -> str:
            named = (
                f"{quote_name(f'predicted_{self._options.label_col}{suffix}')}: {write(output)}"
                for suffix, output in (columns | self._of_both()).items()
            )
            return "{" + ", ".join(named) + "}"

        classes, numbers = struct(self._of_classes(LABEL)), struct(self._of_numbers())
        if self._options.task:
            return {CLASSIFICATION: classes, REGRESSION: numbers}[self._options.task]
        # Only the data says what whole numbers are, so they get the columns of both tasks.
        both = self._of_classes("0::DOUBLE") | self._of_numbers() | {"": _Output.of("either")}
        either = numbers if self._request.as_bigquery else struct(both)
        return f"tabfm_by_label({LABEL}, {classes}, {numbers}, {either})"

    def _of_classes(self, like: str) -> dict[str, _Output]:
        """Classes come back as text, which casts to the type of ``like``."""
        probs = SOURCES["probs"].replace("$like", like)
        if self._request.as_bigquery:
            probs = f"{SCORED}.probs"
        columns = {"": _Output.of("class", like), "_probs": _Output("probs", probs, like)}
        if self._options.coverage:
            columns["_set"] = _Output.of("in_set", f"[{like}]")
        return columns

    def _of_numbers(self) -> dict[str, _Output]:
        columns = {"": _Output.of("mean", LABEL if self._request.as_bigquery else None)}
        if self._options.coverage:
            columns |= {"_lower": _Output.of("lower"), "_upper": _Output.of("upper")}
        if self._options.quantiles:
            columns["_quantiles"] = _Output.of("quantiles")
        return columns

    def _of_both(self) -> dict[str, _Output]:
        options = self._options
        asked = {
            "reasons": options.explain,
            "provenance": options.provenance,
            "base_value": options.explain,
        }
        return {f"_{name}": _Output.of(name) for name, is_asked in asked.items() if is_asked}


def outputs_of(request: Request) -> DeclaredColumns:
    if own := {IMPUTE: ImputedColumns, ANOMALIES: AnomalyColumns}.get(request.function):
        return own(request)
    return (PredictionColumns if request.function.predicts_label else DeclaredColumns)(request)


def signed_columns(outputs: str) -> str:
    """The columns that a signature's ``outputs`` describe. DuckDB keeps one branch for each."""
    each = f"COLUMNS({outputs}.*)"
    own_type, of_classes = (f"struct_extract_at({each}, {at})" for at in (1, 2))
    branches = (
        f"WHEN starts_with(typeof({each}), 'STRUCT(as_{name} ') "
        f"THEN cast_to_type({sql.replace('$like', of_classes)}, {own_type})"
        for name, sql in SOURCES.items()
    )
    return f"CASE {' '.join(branches)} END AS '\\0'"


def signed_call(outputs: str, arguments: str) -> str:
    """A call of the UDF that gives no more than a signature's ``outputs`` need."""
    others = "|".join(name for name in SCORE.columns if name not in PLAIN_COLUMNS)
    whole = sql_type({"error": str, "value": SCORE.columns})
    return f"""if(
        regexp_matches(typeof({outputs}), 'STRUCT[(]as_({others}) '),
        {SCORE.udf}({arguments}), {PLAIN_UDF}({arguments})::{whole}
    )"""
