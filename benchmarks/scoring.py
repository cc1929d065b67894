"""CPU microseconds a row for a student through AI_SCORE, and for default CatBoost.

Both start from a DuckDB table and end in a sum. CatBoost gets its rows as one data frame.
"""

from __future__ import annotations

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import connect, peak_private_memory, print_header, print_row, timed
from testkit.calls import call, store

CONTEXT_ROWS, DISTINCT_ROWS = 1000, 50_000
# Numbers, categories as text, columns of free text, and classes.
TABLES = {
    "20 numbers, regression": (20, 0, 0, 0),
    "20 numbers, two classes": (20, 0, 0, 2),
    "12 numbers and 8 categories, two classes": (12, 8, 0, 2),
    "5 numbers and a free text, two classes": (5, 0, 1, 2),
}


def make_table(numbers: int, categories: int, texts: int, classes: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    z = rng.normal(size=(DISTINCT_ROWS, numbers + categories))
    table = pd.DataFrame(z[:, :numbers]).add_prefix("x")
    for at in range(categories):
        table[f"c{at}"] = np.char.add("level ", (z[:, numbers + at] * 2).round().astype(str))
    for at in range(texts):
        words = ["".join(rng.choice(list("etaoinshrdlucm"), 6)) for _ in range(500)]
        table[f"t{at}"] = [" ".join(row) for row in rng.choice(words, (len(z), 6))]
    signal = np.sin(z[:, 0]) + z[:, 1] * z[:, 2] + z[:, -1] + rng.normal(0, 0.5, len(z))
    return table.assign(label=np.where(signal > 0, "yes", "no") if classes else signal)


def score_sql(classes: int, query: str = "query") -> str:
    output = "predicted_label_probs['yes']" if classes else "predicted_label"
    return f"SELECT sum({output}) FROM {call('AI_SCORE', 'student', query)}"


def catboost_scorer(con, context: pd.DataFrame, classes: int):
    from catboost import CatBoostClassifier, CatBoostRegressor

    x = context.drop(columns="label")
    kinds = {"cat_features": [name for name in x if name[0] == "c"]}
    kinds["text_features"] = [name for name in x if name[0] == "t"]
    kind = CatBoostClassifier if classes else CatBoostRegressor
    trees = kind(silent=True, allow_writing_files=False, thread_count=1, **kinds)
    trees.fit(x, context["label"])
    predict = trees.predict_proba if classes else trees.predict
    return lambda: predict(con.table("query").df(), thread_count=1).sum()


def cpu_seconds(work) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def prepare(con, shape: tuple[int, ...], rows: int) -> pd.DataFrame:
    table = make_table(*shape)
    store(con, context=table[:CONTEXT_ROWS], distinct_rows=table.drop(columns="label"))
    copies = f"SELECT d.* FROM range({rows // DISTINCT_ROWS}), distinct_rows d"
    con.execute(f"CREATE OR REPLACE TABLE query AS {copies}")
    fit = call("AI_FIT", "tabfm-mini", "context", n_ensembles=1, distill=True)
    con.execute(f"CREATE OR REPLACE TABLE student AS FROM {fit}")
    return table[:CONTEXT_ROWS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--streamed", type=int, default=100_000_000, help="to watch memory on")
    arguments, con = parser.parse_args(), connect()

    def run(sql: str) -> None:
        con.execute(sql).fetchall()

    print_header("Table", "Student, µs", "CatBoost, µs", "Ratio", "Speed-up on every thread")
    for name, shape in TABLES.items():
        context = prepare(con, shape, arguments.rows)
        ways = partial(run, score_sql(shape[-1])), catboost_scorer(con, context, shape[-1])
        run("SET threads = 1")
        ours, theirs = np.min([[*map(cpu_seconds, ways)] for _ in range(3)], axis=0)
        run("RESET threads")
        every = min(timed(ways[0])[1] for _ in range(3))
        each = 1e6 / arguments.rows
        print_row(name, ours * each, theirs * each, ours / theirs, ours / every)

    prepare(con, (20, 0, 0, 0), arguments.rows)
    print_header("Rows", "Seconds", "Peak private memory, MB")
    for rows in (arguments.rows, arguments.streamed):
        copies = f"SELECT q.* FROM query q, range({rows // arguments.rows})"
        with peak_private_memory() as peak:
            seconds = timed(run, score_sql(0, copies))[1]
        print_row(rows, seconds, peak[0] / 1e6)


if __name__ == "__main__":
    main()
