"""BigQuery SQL to DuckDB SQL. sqlglot does all of it but the arguments of the AI.* macros."""

from __future__ import annotations

import re
from itertools import count

import sqlglot
from sqlglot import ErrorLevel, TokenType, exp
from sqlglot.errors import SqlglotError

from tabfm_sql.errors import ArgumentError

# sqlglot reads any PREDICT as ML.PREDICT, whose arguments differ, so ours are parsed by a prefix.
_PREFIX = "__tabfm_"
_OF_TABLES = ("label_col", "n_ensembles", "model")
_OF_SERIES = (
    *("data_col", "timestamp_col", "model", "id_cols", "horizon", "confidence_level"),
    *("output_historical_time_series", "context_window"),
)
# Each with its named arguments.
_FUNCTIONS = {"PREDICT": _OF_TABLES, "EVALUATE": _OF_TABLES, "FORECAST": _OF_SERIES}
_TABLES_FORM = (
    2,
    "two tables or queries",
    "TABLE training, (SELECT ...), label_col => 'name'",
    "TabFM is translated, and not that for time series",
)
_SERIES_FORM = (
    1,
    "a table or a query",
    "TABLE history, data_col => 'name', timestamp_col => 'name'",
    "one column and a horizon is translated. AI_FORECAST takes covariates",
)


def translate(sql: str) -> str:
    try:
        parsed = [tree for tree in sqlglot.parse(_parsable(sql), "bigquery") if tree]
        if not parsed:
            raise ArgumentError("There is no SQL. Pass it as an argument or on standard input.")
        return "\n\n".join(_duckdb(_rewritten(tree), pretty=True) + ";" for tree in parsed)
    except SqlglotError as error:
        message = re.sub(r"\x1b\[\d+m", "", str(error)).replace(_PREFIX, "")
        raise ArgumentError(f"Could not translate this BigQuery SQL. {message}") from None


def _parsable(sql: str) -> str:
    """Renames each of our calls, and turns its ``TABLE t`` arguments into subqueries."""
    tokens = sqlglot.tokenize(sql, "bigquery")
    words = ["" if t.token_type is TokenType.STRING else t.text.upper() for t in tokens]
    edits: list[tuple[int, int, str]] = []
    inside: list[str] = []  # for each open parenthesis: "call", "table" or ""
    for i, token in enumerate(tokens):
        kind = token.token_type
        if kind in (TokenType.COMMA, TokenType.R_PAREN) and inside[-1:] == ["table"]:
            edits.append((token.start, token.start, ")"))
            inside.pop()
        if kind is TokenType.L_PAREN:
            is_call = words[max(i - 3, 0) : i] in (["AI", ".", name] for name in _FUNCTIONS)
            inside.append("call" if is_call else "")
            if is_call:
                edits.append((tokens[i - 1].start, tokens[i - 1].end + 1, _PREFIX + words[i - 1]))
        elif kind is TokenType.R_PAREN:
            del inside[-1:]
        elif kind is TokenType.TABLE and inside[-1:] == ["call"]:
            edits.append((token.start, token.end + 1, "(SELECT * FROM "))
            inside.append("table")
    for start, end, text in reversed(edits):
        sql = sql[:start] + text + sql[end:]
    return sql


def _rewritten(tree: exp.Expr) -> exp.Expr:
    if isinstance(tree, exp.Command):  # sqlglot's name for a statement that it passes on unread
        raise ArgumentError(f"Could not translate the statement that starts with {tree.name}.")
    for unnest in list(tree.find_all(exp.Unnest)):
        _spread_probs(unnest)
    # From the inside out, since an argument becomes a string with all that is in it.
    calls = [call for call in tree.find_all(exp.Anonymous) if call.name.startswith(_PREFIX)]
    cte_names = (f"prediction_input_{number}" for number in count(1))
    for call in reversed(calls):
        call.set("this", call.name.removeprefix(_PREFIX))
        arguments, select = _FUNCTIONS[call.name], call.parent_select
        wanted, starts, example, form = _SERIES_FORM if arguments is _OF_SERIES else _TABLES_FORM
        relations = call.expressions[:wanted]
        if not select or [type(relation) for relation in relations] != [exp.Subquery] * wanted:
            raise ArgumentError(
                f"AI.{call.name} starts with {starts}. Write AI.{call.name}({example})."
            )
        for named in call.expressions[wanted:]:
            if isinstance(named, exp.Kwarg) and named.this.name.lower() not in arguments:
                raise ArgumentError(
                    f"AI.{call.name} takes {', '.join(arguments)}, and not {named.this.name}. "
                    f"Only its form for {form}."
                )
        for relation in relations:
            nests = any(inner.name in _FUNCTIONS for inner in relation.find_all(exp.Anonymous))
            if nests or relation.find(exp.Parameter, exp.Placeholder):
                # The same macro, or a parameter, works in a CTE but not within a string.
                text = next(cte_names)
                select.with_(text, relation.this, copy=False)
            else:
                text = _duckdb(relation.this)
            relation.replace(exp.Literal.string(text))
    return tree


def _spread_probs(unnest: exp.Unnest) -> None:
    """Without an alias BigQuery makes columns of a struct's fields, and DuckDB does not."""
    probs = unnest.expressions[0]
    is_ours = re.fullmatch("predicted_.*_probs", probs.name, re.IGNORECASE)
    is_plain = not (unnest.args.get("alias") or unnest.args.get("offset"))
    if is_ours and is_plain and isinstance(unnest.parent, exp.From | exp.Join):
        spread = f"(SELECT UNNEST({_duckdb(probs)}, max_depth := 2))"
        unnest.replace(sqlglot.parse_one(spread, "duckdb"))


def _duckdb(tree: exp.Expr, pretty: bool = False) -> str:
    return tree.sql("duckdb", pretty=pretty, unsupported_level=ErrorLevel.RAISE)
