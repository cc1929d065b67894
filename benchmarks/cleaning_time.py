"""The CPU time and peak memory of AI_IMPUTE and AI_ANOMALIES on generated order lines.

python -m benchmarks.cleaning_time [--rows 1000 1000000] [--columns 10 100] [--functions ...]
"""

from __future__ import annotations

import argparse
from itertools import product

from benchmarks.harness import connect, peak_private_memory, print_header, print_row
from benchmarks.imputation import HIDDEN, cpu_timed
from testkit.messy import order_lines, spoilt, with_gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--columns", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--functions", nargs="+", default=["AI_IMPUTE", "AI_ANOMALIES"])
    arguments = parser.parse_args()
    print_header("Function", "Rows", "Columns", "CPU seconds", "Added GB", "Filled or flagged")
    for name, columns, rows in product(arguments.functions, arguments.columns, arguments.rows):
        clean, is_impute = f"({order_lines(rows, more_columns=columns - 10)})", name == "AI_IMPUTE"
        found = "len(imputed)" if is_impute else "is_anomaly::INT"
        sql = f"SELECT sum({found}), max(COLUMNS(*)) FROM {name}('{arguments.model}', 't')"
        with connect() as con:
            con.execute(
                f"CREATE TABLE t AS {with_gaps(clean, HIDDEN) if is_impute else spoilt(clean)}"
            )
            with peak_private_memory() as before:
                con.execute("SELECT sleep_ms(200)").fetchall()
            with peak_private_memory() as peak:
                result, seconds = cpu_timed(lambda sql=sql, con=con: con.execute(sql).fetchone())
        print_row(name, rows, columns, seconds, (peak[0] - before[0]) / 1e9, result[0])


if __name__ == "__main__":
    main()
