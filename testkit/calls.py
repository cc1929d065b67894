"""Calling the functions through SQL."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tabfm_sql.options import sql_value


def call(function: str, *arguments, **options) -> str:
    """The SQL of a call, with Python values written as literals."""
    named = [f"{name} := {sql_value(value)}" for name, value in options.items()]
    return f"{function}({', '.join([*map(sql_value, arguments), *named])})"


def store(con, **frames: pd.DataFrame) -> None:
    for name, frame in frames.items():
        con.register("frame", frame)
        con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM frame").fetchall()
    con.unregister("frame")


def predict(con, context="context", query="query", model="tabfm-mini", **options) -> np.ndarray:
    """[rows, classes] probabilities in the classes' sorted order, or [rows] means."""
    predicted = call("AI_PREDICT", model, context, query, **options)
    return _values(con, predicted, options.get("label_col", "label"))


def score(con, fitted: str, query="query") -> np.ndarray:
    """The same from a fitted table."""
    return _values(con, call("AI_SCORE", fitted, query), "label")


def _values(con, relation: str, label: str) -> np.ndarray:
    table, name = con.sql(f"FROM {relation}").to_arrow_table(), f"predicted_{label}"
    if (
        f"{name}_probs" not in table.column_names
        or pc.all(table[f"{name}_probs"].is_null()).as_py()
    ):
        return table[name].to_numpy()
    return table[f"{name}_probs"].combine_chunks().items.to_numpy().reshape(len(table), -1)
