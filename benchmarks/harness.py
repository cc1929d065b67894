"""What the benchmarks share: predicting through SQL, timing, and printing Markdown tables."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import pyarrow.compute as pc

import tabfm_sql
from tabfm_sql.cache import CACHE
from tabfm_sql.options import sql_value
from tabfm_sql.prediction import call as calls


def connect(*database):
    logging.getLogger("tabfm_sql").setLevel(logging.ERROR)
    con = tabfm_sql.connect(*database)
    con.execute("SET enable_progress_bar = false")
    return con


def call(function: str, *arguments, **options) -> str:
    """The SQL of a call, with Python values written as literals."""
    named = [f"{name} := {sql_value(value)}" for name, value in options.items()]
    return f"{function}({', '.join([*map(sql_value, arguments), *named])})"


def store(con, **frames: pd.DataFrame) -> None:
    for name, frame in frames.items():
        con.register("frame", frame)
        con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM frame").fetchall()
    con.unregister("frame")


def predict(con, context="context", query="query", model="tabfm-mini", **options) -> np.ndarray:
    """[rows, classes] probabilities in the classes' sorted order, or [rows] amounts."""
    table = con.sql(f"FROM {call('AI_PREDICT', model, context, query, **options)}").to_arrow_table()
    name = f"predicted_{options.get('label_col', 'label')}"
    if (
        f"{name}_probs" not in table.column_names
        or pc.all(table[f"{name}_probs"].is_null()).as_py()
    ):
        return table[name].to_numpy()
    return table[f"{name}_probs"].combine_chunks().items.to_numpy().reshape(len(table), -1)


def empty_caches() -> None:
    """Weights stay loaded."""
    CACHE.clear()
    calls._calls.clear()


def timed(work, *arguments, **options):
    """The result, and the seconds that it took."""
    started = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - started


@contextmanager
def peak_private_memory():
    """Yields a list, whose one item ends as the most bytes held that no file stands behind."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.05):
            used = process.memory_info()
            peak[0] = max(peak[0], used.rss - getattr(used, "shared", 0))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def print_row(*cells) -> None:
    def show(cell) -> str:
        if isinstance(cell, str):
            return cell
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"

    print("| " + " | ".join(map(show, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
