"""Seconds through SQL beside Google's package, with the same weights and members, in one run.

Weights are loaded before the clock starts, on both sides. Google's shapes get random weights.
Both sides run on the network's own thread, since a second team of OpenMP's threads would slow both.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import baseline
from benchmarks.floor import floor_seconds
from benchmarks.harness import connect, print_header, print_row, timed
from tabfm_sql.models.registry import MINI
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.loading import Placement
from tabfm_sql.runtime.cache import clear_caches
from tabfm_sql.runtime.threads import on_device_thread
from testkit.calls import predict, store
from testkit.reference import (
    SHAPES,
    STORED_AS,
    load_reference,
    mixed_table,
    random_checkpoint,
    reference_predict,
)

# Context rows, query rows, columns and members.
CASES = {
    "mini": [(1000, 1000, 20, 4), (1000, 20_000, 20, 4)],
    "1.1": [(900, 150, 14, 1), (220, 2600, 9, 1), (260, 90, 85, 1)],
    "1.0": [(500, 200, 20, 1), (200, 3000, 10, 1)],
}
FEW = 6


def compare(con, folder: Path, shape: str, cases: list, dtypes: list[str], repeats: int) -> None:
    checkpoint = Checkpoint.open(folder / "classification", "classification")
    placement = Placement.choose(checkpoint, "auto")
    device = str(placement.device)
    networks = [
        on_device_thread(load_reference, folder, "classification", d, device) for d in dtypes
    ]

    def ours(members: int, query: str = "query"):
        return predict(con, query=query, model=str(folder), n_ensembles=members)

    def uncached(members: int):
        clear_caches()
        return ours(members)

    def best(work, *arguments) -> float:
        return min(timed(work, *arguments)[1] for _ in range(repeats))

    for number, (rows, queries, columns, members) in enumerate(cases):
        table = mixed_table(rows + queries, columns, classes=3).drop(columns="x5")
        table["x5"] = table["x0"] % 7  # a date would become five columns
        context, query = table[:rows], table[rows:]
        store(con, context=context, query=query)
        if number == 0:
            predict(con, "FROM context LIMIT 9", "FROM query LIMIT 2", str(folder))
            for network in networks:
                on_device_thread(reference_predict, network, context[:20], query[:2], 1)
        floor = on_device_thread(floor_seconds, placement, rows, queries, columns, members)
        runs = [(queries, best(uncached, members), floor, query)]
        if number == 0:
            few = [timed(ours, members, f"FROM query LIMIT {FEW} OFFSET {n}")[1] for n in range(5)]
            runs.append((f"{FEW}, cached", statistics.median(few), "", query[:FEW]))
        for count, seconds, least, asked in runs:
            theirs = [
                best(on_device_thread, reference_predict, n, context, asked, members)
                for n in networks
            ]
            beside = [f"{other:.3g} ({other / seconds:.1f}x)" for other in theirs]
            print_row(shape, rows, count, columns, members, seconds, least, *beside)


def beside_catboost(con) -> None:
    """On plain numbers, where CatBoost is at its quickest."""
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 20))).add_prefix("x")
    amount = x["x0"] + x["x1"] * x["x2"]
    print_header("1,000 rows, 1,000 queries, 20 columns", "tabfm-mini, s", "CatBoost, s")
    for task, label in {"Two classes": (amount > 0).astype(str), "Amounts": amount}.items():
        context, query = x.assign(label=label)[:1000], x.assign(label=label)[1000:]
        store(con, context=context, query=query)
        ours = [timed(predict, con, seed=seed)[1] for seed in range(3)]
        theirs = [timed(baseline, "catboost", context, query, seed)[1] for seed in range(3)]
        print_row(task, min(ours), min(theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=CASES, default=["mini", "1.1"])
    parser.add_argument(
        "--reference", nargs="+", choices=["bfloat16", "float32"], default=["bfloat16", "float32"]
    )
    parser.add_argument(
        "--case", nargs=4, type=int, metavar=("ROWS", "QUERIES", "COLUMNS", "MEMBERS")
    )
    parser.add_argument("--repeats", type=int, default=1, help="the best of so many runs counts")
    args = parser.parse_args()
    con = connect()
    print_header(
        *("Shape", "Context", "Queries", "Columns", "Members", "tabfm-sql, s", "Floor, s"),
        *(f"Google's in {dtype}, s" for dtype in args.reference),
    )
    for shape in args.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = MINI.source.root
            if shape != "mini":
                folder = Path(scratch)
                sizes, stored = SHAPES[shape], STORED_AS[shape]
                on_device_thread(random_checkpoint, folder, sizes, ["classification"], stored)
            cases = [args.case] if args.case else CASES[shape]
            compare(con, folder, shape, cases, args.reference, args.repeats)
    if "mini" in args.shapes and not args.case:
        beside_catboost(con)


if __name__ == "__main__":
    main()
