"""Accuracy on Banking77: 13,083 customer questions in 77 classes (Casanueva et al., 2020).

Its train.csv and test.csv are in github.com/PolyAI-LDN/task-specific-datasets, under CC BY 4.0.
"""

from __future__ import annotations

import argparse
import time

import pandas as pd

from benchmarks.harness import connect, print_header, print_row
from testkit.calls import call, store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--text-model", help="such as sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, default=3, help="draws of ten rows of each class")
    args = parser.parse_args()
    con, train = connect(), pd.read_csv(args.train)
    few = [train.groupby("category").sample(10, random_state=seed) for seed in range(args.seeds)]
    options = {"label_col": "category", "text_model": args.text_model}
    sql = call("AI_PREDICT", "auto", "context", "query", **options)
    print_header("Context rows", "Accuracy, %", "CPU seconds")
    for context in (train, *few):
        store(con, context=context, query=pd.read_csv(args.test))
        started = time.process_time()
        [(right,)] = con.sql(
            f"SELECT avg((predicted_category = category)::INT) FROM {sql}"
        ).fetchall()
        print_row(len(context), f"{100 * right:.1f}", time.process_time() - started)


if __name__ == "__main__":
    main()
