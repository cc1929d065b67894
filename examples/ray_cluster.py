"""Starts a Ray cluster of two one-thread workers, and predicts the same rows without it and on it.

    pip install 'tabfm-sql[ray]'
    python examples/ray_cluster.py

The cluster listens on loopback only, and ends with this script. The rows are generated.
"""

import os
import sys
import time

import numpy as np

import tabfm_sql
from tabfm_sql.cluster.local import local_cluster

os.environ["OMP_NUM_THREADS"] = "1"  # for each worker, and for this process to compare with them

TABLES = """
    CREATE TABLE trips AS
    SELECT range AS id, 1 + hash(range, 1) % 400 / 10 AS km, hash(range, 2) % 24 AS hour,
        hash(range, 3) % 1000 / 100 AS rain_mm, km + 2 * rain_mm + hour / 2 > 35 AS late
    FROM range(9000);
    CREATE TABLE past AS FROM trips WHERE id < 500;
    CREATE TABLE planned AS SELECT * EXCLUDE late FROM trips WHERE id >= 500;
"""
PREDICT = """
    SELECT id, predicted_late_probs[true]
    FROM AI_PREDICT('tabfm-mini', 'past', ?, label_col := 'late', exclude := 'id',
        precision := 'fp32')
"""


def predict(con, where):
    con.execute(PREDICT, ["FROM planned LIMIT 1"]).fetchall()  # loads weights, encodes the context
    started = time.perf_counter()
    rows = np.array(con.execute(PREDICT, ["planned"]).fetchall())
    seconds = time.perf_counter() - started
    print(f"{where}: {len(rows):,} rows in {seconds:.1f} s", flush=True)
    return rows, seconds


con = tabfm_sql.connect(device="cpu", cluster="")
con.execute("SET enable_progress_bar = false")
con.execute(TABLES)
here, seconds_here = predict(con, "One thread of this process")

with local_cluster(cpus=2) as cluster:
    tabfm_sql.register(con, cluster=cluster.head)
    there, seconds_there = predict(con, "Two workers")

if here.shape != there.shape or not np.abs(here - there).max() <= 1e-4:
    sys.exit("The cluster's results differ from the local ones.")
print(f"The same rows in the same order, within {np.abs(here - there).max():.0e}")
print(f"Speed-up: {seconds_here / seconds_there:.2f}x")
