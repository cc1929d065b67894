"""CPU microseconds a row for a student through AI_SCORE, and for default CatBoost.

Both start from a DuckDB table and end in an aggregate. CatBoost gets its rows as one data frame,
and free text as a category.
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
# Numbers, categories as text, free texts, the weight of a product of two columns, and classes.
TABLES = {
    "20 numbers, regression": (20, 0, 0, 1, 0),
    "20 numbers, two classes": (20, 0, 0, 1, 2),
    "20 numbers that only add up, two classes": (20, 0, 0, 0, 2),
    "12 numbers and 8 categories, two classes": (12, 8, 0, 1, 2),
    "5 numbers and a free text, two classes": (5, 0, 1, 1, 2),
}


def make_table(
    numbers: int, categories: int, texts: int, product: int, classes: int
) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    z = rng.normal(size=(DISTINCT_ROWS, numbers + categories))
    table = pd.DataFrame(z[:, :numbers]).add_prefix("x")
    for at in range(categories):
        table[f"c{at}"] = np.char.add("level ", (z[:, numbers + at] * 2).round().astype(str))
    for at in range(texts):
        words = ["".join(rng.choice(list("etaoinshrdlucm"), 6)) for _ in range(500)]
        table[f"t{at}"] = [" ".join(row) for row in rng.choice(words, (len(z), 6))]
    signal = np.sin(z[:, 0]) + product * z[:, 1] * z[:, 2] + z[:, -1] + rng.normal(0, 0.5, len(z))
    return table.assign(label=np.where(signal > 0, "yes", "no") if classes else signal)


def score_sql(output: str, query: str = "query") -> str:
    return f"SELECT max({output}) FROM {call('AI_SCORE', 'student', query)}"


def catboost_scorer(con, context: pd.DataFrame, classes: int):
    from catboost import CatBoostClassifier, CatBoostRegressor

    x = context.drop(columns="label")
    kinds = {"cat_features": [name for name in x if name[0] in "ct"]}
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
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--streamed", type=int, default=100_000_000, help="to watch memory on")
    arguments, con = parser.parse_args(), connect()

    def run(sql: str) -> None:
        con.execute(sql).fetchall()

    header = "Student, µs", "With probabilities", "CatBoost", "Speed-up on every thread"
    print_header("Table", *header)
    streamed = []
    for name, shape in TABLES.items():
        context, classes = prepare(con, shape, arguments.rows), shape[-1]
        outputs = ["predicted_label", "predicted_label_probs['yes']"][: 1 + bool(classes)]
        ways = [partial(run, score_sql(output)) for output in outputs]
        ways.append(catboost_scorer(con, context, classes))
        run("SET threads = 1")
        seconds = np.min([[*map(cpu_seconds, ways)] for _ in range(3)], axis=0)
        one = timed(ways[0])[1]
        run("RESET threads")
        *ours, theirs = seconds * 1e6 / arguments.rows
        print_row(name, *[*ours, ""][:2], theirs, one / timed(ways[0])[1])
        for rows in () if classes else (arguments.rows, arguments.streamed):
            copies = f"SELECT d.* FROM range({rows // DISTINCT_ROWS}), distinct_rows d"
            with peak_private_memory() as peak:
                spent = cpu_seconds(partial(run, score_sql(outputs[0], copies)))
            streamed.append((rows, spent, peak[0] / 1e6))
    print_header("Rows", "CPU seconds", "Peak private memory, MB")
    for row in streamed:
        print_row(*row)


if __name__ == "__main__":
    main()
