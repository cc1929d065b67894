"""One self-contained HTML page on how well a model predicts a table."""

from __future__ import annotations

import html
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from jinja2 import Environment, PackageLoader

from tabfm_sql.errors import ArgumentError
from tabfm_sql.limits import MAX_EXPLAINED_FEATURES
from tabfm_sql.names import suggest
from tabfm_sql.options import UNSET, sql_value
from tabfm_sql.reporting import charts
from tabfm_sql.udf.functions import EVALUATE, METRICS

MAX_DRAWN = 12  # evaluations that get pictures; the table of metrics has them all


@dataclass(frozen=True, repr=False)
class Report:
    html: str

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles apart from the notebook's."""
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def build_report(
    con: duckdb.DuckDBPyConnection,
    models: list[str],
    context: str,
    test_table: str | None,
    options: dict[str, Any],
) -> Report:
    for name in options.keys() - {*EVALUATE.options}:
        raise ArgumentError(f"There is no option {name}. {suggest(name, EVALUATE.options)}")

    def rows(function: str, model: str | list[str]) -> list[dict[str, Any]]:
        """As the macro of that name would give them, but with AI_EVALUATE's `pictures`."""
        sql = "FROM query(tabfm_sql_for(?, ?, {context_query: ?, test_table: ?}, ?))"
        given = {"label_col": "label"} | options
        values = [function, model, context, test_table or UNSET, given]
        return list(con.sql(sql, params=values).to_arrow_table().to_pylist())

    evaluations, columns = rows("AI_EVALUATE", models), rows("AI_FEATURES", models[0])
    is_narrow = (
        max(Counter(row.get("partition") for row in columns).values(), default=0)
        <= MAX_EXPLAINED_FEATURES
    )
    importances = rows("AI_IMPORTANCE", models[0]) if is_narrow else []
    for evaluation in evaluations[:MAX_DRAWN]:
        evaluation["charts"] = charts.of_predictions(json.loads(evaluation["pictures"]))
        own = [row for row in importances if row.get("partition") == evaluation["partition"]]
        if own and evaluation["model"] == models[0]:
            evaluation["charts"].append(charts.importance(own, evaluation["task"]))

    pages = Environment(loader=PackageLoader(__name__, "."), autoescape=True, trim_blocks=True)
    page = pages.get_template("page.html").render(
        label=options.get("label_col", "label"),
        context=context,
        test_table=test_table,
        options={name: sql_value(value) for name, value in options.items()},
        evaluations=evaluations,
        metrics=[name for name in METRICS if any(row[name] is not None for row in evaluations)],
        columns=columns,
        warnings=dict.fromkeys(
            f"In {row['partition']}: {warning}" if row["partition"] else warning
            for row in evaluations
            for warning in row["warnings"]
        ),
    )
    return Report(page)
