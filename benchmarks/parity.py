"""Agreement with Google's package at the full shapes of its checkpoints, on random weights.

Also the private memory that a new process peaks at while it loads the weights and predicts.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import connect, peak_private_memory, print_header, print_row
from testkit.calls import predict, store
from testkit.reference import (
    SHAPES,
    STORED_AS,
    load_reference,
    mixed_table,
    random_checkpoint,
    reference_predict,
)

MEMBERS, CONTEXT, QUERIES = 2, 24, 16
WIDTHS = (4, 6, 9, 13)  # a table for each, since the rows of one table err alike


def ours(folder: Path, tables: list, precision: str) -> tuple[np.ndarray, int]:
    con, found = connect(), []
    with peak_private_memory() as peak:
        for context, query in tables:
            store(con, context=context, query=query)
            found.append(predict(con, model=str(folder), n_ensembles=MEMBERS, precision=precision))
    return np.concatenate(found), peak[0]


def theirs(folder: Path, task: str, tables: list, dtype: str) -> np.ndarray:
    network = load_reference(folder, task, dtype)
    return np.concatenate([reference_predict(network, *sides, MEMBERS) for sides in tables])


def alone(work, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(work, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--bf16", action="store_true", help="compare the two bf16 errors as well")
    args = parser.parse_args()
    more = ["bf16 error against Google's", "Peak in bf16, GB"] if args.bf16 else []
    print_header("Shape", "Task", "Spread of rows", "Largest difference", "Peak, GB", *more)
    for shape in args.shapes:
        for task, classes in (("classification", 3), ("regression", 0)):
            wholes = [mixed_table(CONTEXT + QUERIES, w, classes, seed=w) for w in WIDTHS]
            tables = [(table[:CONTEXT], table[CONTEXT:]) for table in wholes]
            unit = 1 if classes else min(context["label"].std() for context, _ in tables)
            with tempfile.TemporaryDirectory() as scratch:
                folder = alone(
                    random_checkpoint, Path(scratch), SHAPES[shape], [task], STORED_AS[shape]
                )
                expected = alone(theirs, folder, task, tables, "float32")
                found, peak = alone(ours, folder, tables, "fp32")
                cells = [
                    np.ptp(expected, axis=0).max() / unit,
                    np.abs(found - expected).max() / unit,
                ]
                cells.append(peak / 1e9)
                if args.bf16:
                    narrow, peak = alone(ours, folder, tables, "bf16")
                    rough = alone(theirs, folder, task, tables, "bfloat16")
                    errors = [np.abs(each - expected).mean() for each in (narrow, rough)]
                    cells += [errors[0] / errors[1], peak / 1e9]
            print_row(shape, task, *cells)


if __name__ == "__main__":
    main()
