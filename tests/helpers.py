"""What the tests share. They speak SQL wherever they can."""

import duckdb
import numpy as np
import pytest

from benchmarks.reference import mixed_table, random_checkpoint
from tabfm_sql.options import sql_value

__all__ = ["SMALL", "call", "make_tables", "predict", "random_checkpoint", "refused"]

SMALL = {
    "embed_dim": 16,
    "max_classes": 10,
    "col_num_blocks": 2,
    "col_nhead": 2,
    "col_num_inds": 6,
    "row_num_blocks": 2,
    "row_nhead": 2,
    "row_num_cls": 2,
    "icl_num_blocks": 3,
    "icl_nhead": 4,
    "ff_factor": 2,
    "num_freq": 8,
}


def call(function, *arguments, **options):
    """The SQL of a call, with Python values written as literals."""
    named = [f"{name} := {sql_value(value)}" for name, value in options.items()]
    return f"{function}({', '.join([*map(sql_value, arguments), *named])})"


def predict(con, context="context", query="query", model="tabfm-mini", **options):
    """[rows, classes] probabilities in the classes' sorted order, or [rows] amounts."""
    table = con.sql(f"FROM {call('AI_PREDICT', model, context, query, **options)}").to_arrow_table()
    name = f"predicted_{options.get('label_col', 'label')}"
    probs = table[f"{name}_probs"].to_pylist() if f"{name}_probs" in table.column_names else []
    if any(probs):
        return np.array([[p for _, p in row] for row in probs])
    return np.array(table[name].to_pylist())


def refused(con, sql, *words):
    """``sql`` fails with one of our own messages, which holds ``words``, and ``con`` lives on."""
    with pytest.raises(duckdb.Error) as caught:
        con.execute(sql if sql.startswith(("FROM", "SELECT")) else f"FROM {sql}").fetchall()
    message = str(caught.value)
    assert message.startswith("Invalid Input Error"), message
    assert "Python exception" not in message, message
    assert [word for word in words if word not in message] == [], message
    assert con.execute("SELECT 1").fetchall() == [(1,)]
    return message


def make_tables(con, context=80, query=20, columns=6, classes=3, seed=0):
    """Creates `context` and `query`, both with a label, and returns them as data frames."""
    table = mixed_table(context + query, columns, classes, seed)
    frames = table[:context], table[context:]
    for name, frame in zip(("context", "query"), frames, strict=True):
        con.register("frame", frame)
        con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM frame").fetchall()
    con.unregister("frame")
    return frames
