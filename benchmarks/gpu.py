"""The GPU through SQL, at the shape of TabFM 1.1 on random weights, with 4 members and 20 columns.

Weights are loaded, and kernels compiled, before the clock starts; the first line says how long
that takes. An error is the mean distance of the probabilities from our own in fp32.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import connect, print_header, print_row, timed
from tabfm_sql.models.registry import MINI
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import call, predict, store
from testkit.reference import (
    SHAPES,
    load_reference,
    mixed_table,
    random_checkpoint,
    reference_predict,
)

MEMBERS = 4


def table_of(rows: int, seed: int):
    table = mixed_table(rows, 20, classes=3, seed=seed)
    return table.assign(x5=table["x0"] % 7)  # a date would become five columns


def beside_google(con, name: str, folder: Path, rows: int, queries: int) -> None:
    context, query = table_of(rows, 0), table_of(queries, 1)
    store(con, context=context, query=query)
    network = load_reference(folder, "classification", "bfloat16", "cuda")

    def ours(**options):
        clear_caches()
        return predict(con, model=str(folder), **options)

    (_, first), *runs = [timed(ours) for _ in range(3)]
    theirs = [timed(reference_predict, network, context, query, MEMBERS) for _ in range(2)]
    seconds, other = (min(taken for _, taken in side) for side in (runs, theirs))
    exact = ours(precision="fp32")
    error = np.abs(runs[0][0] - exact).mean() / np.abs(theirs[0][0] - exact).mean()
    print_row(name, rows, queries, first, seconds, f"{other:.3g} ({other / seconds:.1f}x)", error)


def one_row(con, name: str, folder: Path, rows: int) -> None:
    store(con, context=table_of(rows, 0), query=table_of(9, 1)[:1])
    sql = f"FROM {call('AI_PREDICT', str(folder), 'context', 'query')}"
    seconds = [timed(lambda: con.execute(sql).fetchall())[1] for _ in range(15)]
    print_row(name, rows, "1, cached", statistics.median(seconds[3:]), "")


def from_parquet(con, name: str, folder: Path, rows: int, queries: int, scratch: Path) -> None:
    path = scratch / "query.parquet"
    store(con, context=table_of(rows, 0), query=table_of(queries, 1))
    con.table("query").write_parquet(str(path))
    clear_caches()
    torch.cuda.reset_peak_memory_stats()
    sql = call("AI_PREDICT", str(folder), "context", str(path), max_context=rows)
    _, seconds = timed(con.execute, f"CREATE OR REPLACE TABLE scored AS FROM {sql}")
    print_row(name, rows, queries, seconds, torch.cuda.max_memory_allocated() / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=1_000_000, help="of the longest run")
    args = parser.parse_args()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    con, mini = connect(), MINI.source.root
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        large = random_checkpoint(scratch, SHAPES["1.1"], ["classification"], "bfloat16")
        print_header(
            *("Shape", "Context", "Queries", "First call, s", "tabfm-sql, s", "Google's, s"),
            "Error against Google's",
        )
        beside_google(con, "1.1", large, 10_000, 10_000)
        beside_google(con, "mini", mini, 1000, 20_000)
        print_header("Shape", "Context", "Queries", "Seconds", "Peak on the GPU, GB")
        one_row(con, "1.1", large, 10_000)
        one_row(con, "mini", mini, 1000)
        from_parquet(con, "1.1", large, 10_000, args.queries, scratch)
        from_parquet(con, "1.1", large, 80_000, 1000, scratch)
        from_parquet(con, "mini", mini, 1000, args.queries, scratch)


if __name__ == "__main__":
    main()
