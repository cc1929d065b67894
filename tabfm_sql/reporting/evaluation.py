"""The report on AI_EVALUATE, with importance, the columns, and example rows if they are wanted."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import duckdb

from tabfm_sql.errors import ArgumentError
from tabfm_sql.limits import MAX_EXPLAINED_FEATURES
from tabfm_sql.names import fold, quote_name
from tabfm_sql.options import UNSET, sql_value
from tabfm_sql.reporting import charts
from tabfm_sql.reporting.page import MAX_DRAWN, Report, Row, check_options, render
from tabfm_sql.reporting.verdict import verdict_of
from tabfm_sql.udf.connection import caller_of
from tabfm_sql.udf.functions import EVALUATE, METRICS, PREDICT
from tabfm_sql.udf.relations import read_relation

MAX_EXAMPLES, REASONS = 50, 3


def evaluation_report(
    con: duckdb.DuckDBPyConnection,
    models: list[str],
    context: str,
    test_table: str | None,
    examples: int,
    options: dict[str, Any],
) -> Report:
    check_options(EVALUATE, options)
    if type(examples) is not int or not 0 <= examples <= MAX_EXAMPLES:
        raise ArgumentError(f"rows must be a whole number from 0 to {MAX_EXAMPLES}.")
    given = {"label_col": "label"} | options

    def rows(function: str, model: str | list[str]) -> list[Row]:
        """As the macro of that name would give them, but with AI_EVALUATE's `pictures`."""
        sql = "FROM query(tabfm_sql_for(?, ?, {context_query: ?, test_table: ?}, ?))"
        values = [function, model, context, test_table or UNSET, given]
        return list(con.sql(sql, params=values).to_arrow_table().to_pylist())

    evaluations, columns = rows("AI_EVALUATE", models), rows("AI_FEATURES", models[0])
    widths = Counter(row.get("partition") for row in columns)
    is_narrow = max(widths.values(), default=0) <= MAX_EXPLAINED_FEATURES
    importances = rows("AI_IMPORTANCE", models[0]) if is_narrow else []
    for evaluation in evaluations[:MAX_DRAWN]:
        pictures = json.loads(evaluation["pictures"])
        evaluation["verdict"] = verdict_of(evaluation, pictures.get("gains"))
        evaluation["charts"] = charts.of_predictions(pictures)
        own = [row for row in importances if row.get("partition") == evaluation["partition"]]
        if own and evaluation["model"] == models[0]:
            evaluation["charts"].append(charts.importance(own, evaluation["task"]))
    return render(
        "evaluation.html",
        options,
        context=context,
        test_table=test_table,
        evaluations=evaluations,
        metrics=[name for name in METRICS if any(row[name] is not None for row in evaluations)],
        columns=columns,
        examples=_examples(con, models[0], context, test_table, examples, given)
        if examples
        else [],
        warnings=dict.fromkeys(
            f"In {row['partition']}: {warning}" if row["partition"] else warning
            for row in evaluations
            for warning in row["warnings"]
        ),
    )


def _examples(
    con: duckdb.DuckDBPyConnection,
    model: str,
    context: str,
    test_table: str | None,
    count: int,
    options: dict[str, Any],
) -> list[Row]:
    """Labelled rows, of the test table or else taken out of the context, with their reasons."""
    label = options["label_col"]
    named = [
        f"{name} := {sql_value(value)}"
        for name, value in (options | {"explain": True}).items()
        if name in PREDICT.options
    ]
    source = read_relation(test_table or context, "context_query", caller_of(con), label).sql()
    known = sql_value(context if test_table else "__tabfm_others")
    of_class = f"OVER (PARTITION BY {quote_name(label)})"
    found = con.sql(f"""
        WITH __tabfm_hashed AS (
            SELECT *, hash(*COLUMNS(*)) AS __tabfm_hash
            FROM {source} WHERE {quote_name(label)} IS NOT NULL
        ),
        __tabfm_ranked AS (  -- one row of each class that can spare it comes first
            SELECT *, __tabfm_hash > min(__tabfm_hash) {of_class} OR count(*) {of_class} < 5
                AS __tabfm_later
            FROM __tabfm_hashed
        ),
        __tabfm_marked AS MATERIALIZED (
            SELECT * EXCLUDE (__tabfm_hash, __tabfm_later),
                row_number() OVER (ORDER BY __tabfm_later, __tabfm_hash) <= {count}
                    AS __tabfm_is_shown
            FROM __tabfm_ranked
        ),
        __tabfm_others AS (
            SELECT * EXCLUDE (__tabfm_is_shown) FROM __tabfm_marked WHERE NOT __tabfm_is_shown
        ),
        __tabfm_shown AS (
            SELECT * EXCLUDE (__tabfm_is_shown) FROM __tabfm_marked WHERE __tabfm_is_shown
        )
        FROM AI_PREDICT({sql_value(model)}, {known}, '__tabfm_shown', {", ".join(named)})""")
    rows = found.to_arrow_table().to_pylist()
    cells = ({fold(name): value for name, value in row.items()} for row in rows)
    return [example for row in cells if (example := _example(row, fold(label)))]


def _example(row: Row, label: str) -> Row | None:
    predicted = f"predicted_{label}"
    if row[predicted] is None:
        return None
    chances = [chance for _, chance in row.get(f"{predicted}_probs") or ()]
    reasons = row[f"{predicted}_reasons"][:REASONS]
    return {
        "actual": row[label],
        "predicted": row[predicted],
        "probability": max(chances, default=None),
        "reasons": [(name, row.get(fold(name)), effect) for name, effect in reasons],
    }
