"""Two one-thread Ray workers against one, and against one local thread, at TabFM 1.1's shape."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import connect, print_header, print_row, timed
from tabfm_sql import settings
from tabfm_sql.cluster.local import local_cluster
from testkit.calls import predict, store
from testkit.reference import SHAPES, STORED_AS, mixed_table, random_checkpoint

MANY_ROWS = 10 * 2048


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--context", type=int, default=100)
    parser.add_argument("--query", type=int, default=100)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    table = mixed_table(arguments.context + arguments.query, columns=10, classes=3)
    con = connect()
    store(con, context=table[: arguments.context], query=table[arguments.context :])

    with tempfile.TemporaryDirectory() as folder, local_cluster(cpus=2) as cluster:
        random_checkpoint(Path(folder), SHAPES["1.1"], ["classification"], STORED_AS["1.1"])
        print_header(
            "Where",
            "New context, s",
            "Speed-up",
            "Cached, s",
            "Speed-up",
            "Busiest, CPU s",
            "Difference",
        )
        one = None
        for where, address, workers in [
            ("One worker", cluster.head, "1"),
            ("Two workers", cluster.head, "2"),
            ("No cluster", "", ""),
        ]:
            settings.configure("cpu", cluster=address)
            os.environ["TABFM_SQL_WORKERS"] = workers
            predict(con, "FROM context LIMIT 20", "FROM query LIMIT 1", folder)  # loads the weights
            before = cpu_seconds()
            probs, new = timed(predict, con, model=folder)
            _, cached = timed(predict, con, model=folder)
            busiest = max(used - before.get(pid, 0) for pid, used in cpu_seconds().items())
            one = one or (probs, new, cached)
            difference = np.abs(probs - one[0]).max()
            print_row(where, new, one[1] / new, cached, one[2] / cached, busiest, difference)
        callers_cost(con, cluster, Path(folder) / "tiny")


def cpu_seconds() -> dict[int, float]:
    """Of this process and of the cluster's. Unlike the clock, other jobs barely change them."""
    own = psutil.Process()
    return {each.pid: sum(each.cpu_times()[:2]) for each in [own, *own.children(recursive=True)]}


def callers_cost(con, cluster, folder: Path) -> None:
    """What the caller spends on each row, which no number of workers takes off it."""
    shape = dict.fromkeys(SHAPES["1.1"], 1) | {"embed_dim": 4, "max_classes": 10}
    model = str(random_checkpoint(folder, shape, ["classification"]))
    table = mixed_table(100 + MANY_ROWS, columns=20, classes=3)
    store(con, context=table[:100], query=table[100:])
    settings.configure(cluster=cluster.head)
    print_header("Members", "Rows for each second of the caller's CPU")
    for members in (4, 32):
        predict(con, query="FROM query LIMIT 1", model=model, n_ensembles=members)
        started = time.process_time()
        predict(con, model=model, n_ensembles=members)
        print_row(members, MANY_ROWS / (time.process_time() - started))


if __name__ == "__main__":
    main()
