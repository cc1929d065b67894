"""What the benchmarks share: connecting, timing, and printing Markdown tables."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import contextmanager

import psutil

import tabfm_sql


def connect(*database):
    logging.getLogger("tabfm_sql").setLevel(logging.ERROR)
    con = tabfm_sql.connect(*database)
    con.execute("SET enable_progress_bar = false")
    return con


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
