"""AI_FORECAST beside statsforecast's AutoETS and AutoTheta, and on many generated series.

statsforecast needs pandas 2, so `--rival` names the Python of an environment that has it.

    python -m benchmarks.forecasts --rival /path/to/venv/bin/python --cache rival.json
    python -m benchmarks.forecasts --series 10000
"""

from __future__ import annotations

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from scipy.stats import gmean

from benchmarks.harness import connect, peak_private_memory, print_header, print_row
from benchmarks.series import COLLECTIONS, Collection

RIVAL = """
import json, sys, time, numpy
from statsforecast.models import AutoETS, AutoTheta
histories, season, horizon = json.load(sys.stdin)
def run(model):
    return [model(season).forecast(numpy.array(y), horizon)["mean"].tolist() for y in histories]
started = time.process_time()
ets = run(AutoETS)
print(json.dumps({"seconds": time.process_time() - started, "ets": ets, "theta": run(AutoTheta)}))
"""
CALL = "label_col := 'y', time_col := 't'"


def rival(python: str, collection: Collection) -> dict:
    histories = [y.tolist() for y in collection.histories]
    task = json.dumps([histories, collection.season, collection.actuals.shape[1]])
    return json.loads(subprocess.check_output([python, "-c", RIVAL], input=task, text=True))


def forecast(con, model: str, collection: Collection) -> tuple[np.ndarray, float]:
    """[3, series, horizon] forecasts and bounds, and the CPU seconds."""
    con.register(
        "lists", pa.table({"id": range(len(collection.histories)), "y": collection.histories})
    )
    con.execute(f"""
        CREATE OR REPLACE TABLE history AS
        SELECT id, TIMESTAMP '2017-01-01' + step * INTERVAL '{collection.step}' AS t, y
        FROM (SELECT id, unnest(range(len(y))) AS step, unnest(y) AS y FROM lists)""")
    keys = "partition_by" if collection.overlaps else "series_by"
    options = f"{CALL}, {keys} := 'id', horizon := {collection.actuals.shape[1]}"
    started = time.process_time()
    found = con.sql(f"""
        SELECT predicted_y, predicted_y_lower, predicted_y_upper
        FROM AI_FORECAST('{model}', 'history', {options})""").fetchnumpy()
    seconds = time.process_time() - started
    return np.array([*found.values()]).reshape(3, *collection.actuals.shape), seconds


def accuracy(args: argparse.Namespace) -> None:
    con, shares = connect(), {}
    rivals = json.loads(args.cache.read_text()) if args.cache.exists() else {}
    # So that no timing includes the imports.
    forecast(
        con, args.model, Collection([np.arange(30.0) ** 2 % 7] * 20, np.ones((20, 2)), 1, "1 day")
    )
    print_header(
        "Collection", "Series", "MASE", "of ETS and Theta", "of seasonal naive", "80% cover",
        "Seconds", "AutoETS",
    )  # fmt: skip
    for name in args.collections:
        collection = COLLECTIONS[name]()
        if name not in rivals:
            rivals[name] = rival(args.rival, collection)
            args.cache.write_text(json.dumps(rivals))
        (mean, lower, upper), seconds = forecast(con, args.model, collection)
        mase, actual = collection.mase(mean), collection.actuals
        shares[name] = mase / collection.mase(
            np.add(rivals[name]["ets"], rivals[name]["theta"]) / 2
        )
        naive = collection.mase(collection.seasonal_naive())
        covered = f"{((lower <= actual) & (actual <= upper)).mean():.1%}"
        figures = (mase, shares[name], mase / naive, covered, seconds, rivals[name]["seconds"])
        print_row(name, len(mean), *figures)
    # The rivals have one season and this series two, so it would flatter the mean.
    shares.pop("Electricity, half-hourly", None)
    print(f"\nGeometric mean, without electricity: {gmean([*shares.values()]):.3f}")


def scale(args: argparse.Namespace) -> None:
    con = connect()
    con.execute(f"""
        CREATE VIEW history AS
        SELECT id, DATE '2023-01-01' + day::INT AS t,
            round((5 + id % 50) * (2 + sin(day % 7) / 2 + hash(id, day) % 100 / 100)) AS y
        FROM range({args.series}) AS _(id), range(730) AS __(day)""")
    call = f"AI_FORECAST('{args.model}', '{{}}', {CALL}, series_by := 'id', horizon := 28)"
    con.execute(f"FROM {call.format('FROM history WHERE id < 20')}").fetchall()
    used, started = psutil.Process().memory_info(), time.process_time()
    with peak_private_memory() as peak:
        con.execute(f"CREATE TABLE forecasts AS FROM {call.format('history')}").fetchall()
    added = peak[0] - used.rss + getattr(used, "shared", 0)
    print_header("Daily series of two years", "Seconds", "Added MB")
    print_row(args.series, time.process_time() - started, added / 1e6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--rival", default="python", help="a Python that has statsforecast")
    parser.add_argument("--cache", type=Path, default=Path("rival.json"), help="for its forecasts")
    parser.add_argument("--collections", nargs="+", default=list(COLLECTIONS), choices=COLLECTIONS)
    parser.add_argument("--series", type=int, help="time this many generated series instead")
    arguments = parser.parse_args()
    (scale if arguments.series else accuracy)(arguments)
