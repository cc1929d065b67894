"""A pool of ten million rows, a thousand partitions, ten times the query rows, and a single one."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from unittest.mock import patch

import torch

from benchmarks.harness import connect, peak_private_memory, print_header, print_row, timed
from tabfm_sql import settings
from tabfm_sql.models.registry import MINI
from tabfm_sql.models.tabfm.encoded import EncodedContext
from tabfm_sql.models.tabfm.loading import Placement, resident
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import call


def rows_sql(rows: int, columns: int, more: str = "", steps: int = 10_000) -> str:
    cells = ", ".join(
        f"hash(range, {j}) % {steps} * {100 / steps}::DOUBLE AS x{j}" for j in range(columns)
    )
    return f"SELECT {more}{cells}, x0 + x1 * x2 / 100 > 80 AS label FROM range({rows})"


def measure(con, sql: str) -> tuple[float, float]:
    """Seconds, and the most extra GB."""
    with peak_private_memory() as before:
        con.execute("SELECT sleep_ms(120)").fetchall()
    with peak_private_memory() as peak:
        _, seconds = timed(lambda: con.execute(sql).fetchall())
    return seconds, (peak[0] - before[0]) / 1e9


def large_pool(con) -> None:
    # Parquet stores few different values as a dictionary, which is much quicker to scan.
    for steps in (10**12, 10**4):
        _large_pool(con, steps)


def _large_pool(con, steps: int) -> None:
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        con.execute(f"COPY ({rows_sql(10_000_000, 20, steps=steps)}) TO '{file.name}'").fetchall()
        print_header(f"Ten million rows by 20 columns of {steps:.0e} values", "Seconds", "Extra GB")
        predict = call("AI_PREDICT", "tabfm-mini", file.name, rows_sql(1000, 20))
        for name, sql in [
            ("Full scan", f"SELECT max(COLUMNS(*)) FROM '{file.name}'"),
            ("AI_SUPPORT", f"SELECT count(*) FROM {call('AI_SUPPORT', 'tabfm-mini', file.name)}"),
            ("AI_PREDICT, 1,000 queries", f"SELECT count(predicted_label) FROM {predict}"),
        ]:
            print_row(name, *measure(con, sql))


def partitions(
    con, count: int = 1000, rows: int = 100, queries: int = 20, columns: int = 10
) -> None:
    for name, each in (("context", rows), ("query", queries)):
        table = rows_sql(count * each, columns, f"range % {count} AS tenant, ")
        con.execute(f"CREATE OR REPLACE TABLE {name} AS {table}").fetchall()
    print_header(f"{count:,} partitions of {rows} rows, {queries} queries each", "Seconds")
    predict = call("AI_PREDICT", "tabfm-mini", "context", "query", partition_by="tenant")
    print_row("AI_PREDICT", measure(con, f"SELECT count(predicted_label) FROM {predict}")[0])

    placement = Placement.choose(MINI.checkpoint("classification"), "auto")
    network, batch = resident(placement, 0, ""), 200
    x = torch.randn(batch, rows + queries, columns, device=placement.device)

    @torch.inference_mode()
    def network_alone() -> None:
        for _ in range(4 * count // batch):
            memory = network.encode(x[:, :rows], (x[:, :rows, 0] > 0).long(), x[:, 0] > 9)
            network.score(x[:, rows:], memory).cpu()

    print_row("The network alone, batched", timed(network_alone)[1])


def outside_network(con, sql: str) -> tuple[float, float, float]:
    """What `measure` gives, and the seconds of it that are spent outside the network."""
    inside: list[float] = []

    def clocked(method):
        def run(*arguments):
            result, seconds = timed(method, *arguments)
            inside.append(seconds)
            return result

        return run

    timers = {name: clocked(getattr(EncodedContext, name)) for name in ("__init__", "score")}
    with patch.multiple(EncodedContext, **timers):
        seconds, extra = measure(con, sql)
    return seconds, extra, seconds - sum(inside)


def one_query(con) -> None:
    print_header(
        "One query against cached rows by 20 columns",
        *("Seconds", "Outside the network", "Of that, DuckDB's planning"),
    )
    con.execute(f"CREATE OR REPLACE TABLE query AS {rows_sql(1, 20)}").fetchall()
    for rows in (1000, 10_000):
        con.execute(f"CREATE OR REPLACE TABLE context AS {rows_sql(rows, 20)}").fetchall()
        sql = f"FROM {call('AI_PREDICT', 'tabfm-mini', 'context', 'query', max_context=rows)}"
        seconds, _, outside = zip(*(outside_network(con, sql) for _ in range(21)), strict=True)
        planning = [measure(con, f"PREPARE planned AS {sql}")[0] for _ in range(21)]
        print_row(rows, *map(statistics.median, (seconds, outside, planning)))


def many_queries(con) -> None:
    print_header(
        "Queries against 1,000 rows by 20 columns", "Seconds", "Extra GB", "Outside the network, %"
    )
    con.execute("SET threads = 1")  # so that no pass is timed while it waits for another
    for queries, budget in ((10_000, "1GB"), (100_000, "1GB"), (10_000, "1MB")):
        clear_caches()
        settings.configure(cache_size=budget)
        predict = call("AI_PREDICT", "tabfm-mini", rows_sql(1000, 20), rows_sql(queries, 20))
        sql = f"SELECT count(predicted_label) FROM {predict}"
        seconds, extra, outside = outside_network(con, sql)
        print_row(f"{queries:,}, with a cache of {budget}", seconds, extra, 100 * outside / seconds)


def main() -> None:
    parts = {
        "pool": large_pool,
        "partitions": partitions,
        "one": one_query,
        "queries": many_queries,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    con = connect()
    small = rows_sql(200, 3)
    con.execute(f"FROM {call('AI_PREDICT', 'tabfm-mini', small, small, max_context=50)}").fetchall()
    for name in parser.parse_args().parts:
        parts[name](con)


if __name__ == "__main__":
    main()
