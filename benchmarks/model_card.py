"""A model's error as a share of default CatBoost's, on the suite and on other tables."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.accuracy import add_shared_arguments, measure
from benchmarks.harness import connect, print_header, print_row
from benchmarks.tables import CHECKS, SUITE

SIZES = {100: "#d6851b", 1000: "#2166ac"}


def compare(con, title: str, tables: list[str], args: argparse.Namespace) -> np.ndarray:
    """[tables, sizes] ratios."""

    def error(model: str, name: str, rows: int) -> float:
        direct = model == "catboost"
        return np.mean(
            [measure(con, model, name, str(rows), s, direct, args.keep)[0] for s in args.seeds]
        )

    print_header(title, *(h for rows in SIZES for h in (f"{rows:,} rows", "CatBoost", "Ratio")))
    ratios = []
    for name in tables:
        pairs = [(error(args.model, name, rows), error("catboost", name, rows)) for rows in SIZES]
        ratios.append([ours / theirs for ours, theirs in pairs])
        print_row(name, *(cell for a, b in pairs for cell in (a, b, f"{a / b:.2f}")))
    found = np.array(ratios)
    summaries = {
        "Tables won": (found < 1).sum(0),
        "Geometric mean": np.exp(np.log(found).mean(0)),
        "Worst table": found.max(0),
    }
    for name, values in summaries.items():
        print_row(name, *(cell for value in values for cell in ("", "", value)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tabfm-mini")
    parser.add_argument("--output", type=Path, default=Path("docs/mini.svg"))
    add_shared_arguments(parser, seeds=[0, 1])
    args = parser.parse_args()
    con, figure = connect(), Figure(figsize=(9, 5.5), layout="constrained")
    groups = {"The suite": SUITE, "Other tables": CHECKS}
    for axes, (title, tables) in zip(figure.subplots(1, 2), groups.items(), strict=True):
        ratios = compare(con, title, tables, args)
        order = np.argsort(-ratios[:, -1])
        axes.axvline(1, color="#222222", linewidth=0.8)
        for column, (rows, colour) in zip(ratios[order].T, SIZES.items(), strict=True):
            axes.plot(column, np.array(tables)[order], "o", color=colour, label=f"{rows:,} rows")
        axes.set(title=title, xlabel="Error as a share of CatBoost's")
        axes.grid(axis="y", color="#eeeeee")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="lower left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mini"}):
        figure.savefig(args.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
