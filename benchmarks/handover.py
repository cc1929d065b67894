"""Error against context size for the network, trees and auto, as tables and as a plot."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.accuracy import add_shared_arguments, measure
from benchmarks.harness import connect, print_header, print_row
from benchmarks.tables import SOURCES, is_regression, load

# The largest table of each task.
TABLES = ["flights", "diamonds"]
SIZES = [30, 100, 300, 1000, 3000, 10_000, 30_000]
COLOURS = {"tabfm-mini": "#2166ac", "catboost": "#d6851b", "auto": "#222222"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=SOURCES, default=TABLES)
    parser.add_argument("--output", type=Path, default=Path("docs/handover.svg"))
    add_shared_arguments(parser, seeds=[0])
    args = parser.parse_args()
    con, lines = connect(), -(-len(args.tables) // 2)
    figure = Figure(figsize=(8, 2.9 * lines), layout="constrained")
    for place, name in enumerate(args.tables, 1):
        table, axes = load(name), figure.add_subplot(lines, 2, place)
        sizes = sorted({min(size, len(table) - min(1000, len(table) // 3)) for size in SIZES})
        print_header(name, *(f"{size:,}" for size in sizes))
        for model, colour in COLOURS.items():
            errors = [
                np.mean(
                    [
                        measure(con, model, name, str(size), s, False, args.keep)[0]
                        for s in args.seeds
                    ]
                )
                for size in sizes
            ]
            print_row(model, *errors)
            axes.plot(sizes, errors, "o-", color=colour, label=model, markersize=3)
        unit = "RMSE" if is_regression(table) else "Log loss"
        axes.set(title=name, xscale="log", xlabel="Context rows", ylabel=unit)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "handover"}):
        figure.savefig(args.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
