"""Error against time for our models, CatBoost and AutoGluon, as a table and a picture.

AutoGluon bags seven models over five folds, with no time limit. It needs an environment of its own:

    python3 -m venv autogluon
    autogluon/bin/pip install 'autogluon.tabular[lightgbm,catboost]==1.6.3' xgboost torch pyarrow
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.accuracy import BASELINES, add_shared_arguments, measure, remembered
from benchmarks.harness import connect, print_header, print_row
from benchmarks.tables import CHECKS, SOURCES, error, load, split
from testkit.calls import predict

OURS = ["auto", "tabfm-mini"]
RIVALS = {"catboost": "CatBoost", "random_forest": "Random forest"}


def autogluon(python: str, name: str, rows: int, seed: int) -> tuple[float, float]:
    context, query = split(load(name), rows, seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for side, frame in (("context", context), ("query", query)):
            text = frame.select_dtypes("str").columns
            frame.astype(dict.fromkeys(text, object)).to_parquet(folder / f"{side}.parquet")
        script = Path(__file__).with_name("autogluon_fit.py")
        printed = subprocess.check_output([python, script, folder], text=True)
        return error(np.load(folder / "predicted.npy"), context, query), float(printed.split()[-1])


def draw(points: dict[str, tuple[float, float]], title: str, output: Path) -> None:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", title=title)
    for name, point in points.items():
        colour = "#2166ac" if name in OURS else "#666666"
        axes.plot(*point, "o", color=colour, markersize=8)
        axes.annotate(name, point, (8, 3), textcoords="offset points", color=colour)
    axes.set(xlabel="Mean CPU seconds for a table", ylabel="Median error, as a share of CatBoost's")
    axes.margins(0.18)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "autogluon"}):
        figure.savefig(output, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="the Python of AutoGluon's environment")
    parser.add_argument("--tables", nargs="+", choices=SOURCES, default=CHECKS)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--output", type=Path, default=Path("docs/autogluon.svg"))
    add_shared_arguments(parser, seeds=[0])
    args = parser.parse_args()
    con, rows, models = connect(), str(args.rows), [*OURS, *RIVALS]
    predict(
        con, *["SELECT range AS x, x % 3 = 0 AS label FROM range(200)"] * 2, "auto"
    )  # the imports
    names = [*OURS, *RIVALS.values(), "AutoGluon"]
    print_header("Error", *names)
    results = []
    for name in args.tables:
        runs = [
            [measure(con, m, name, rows, seed, m in BASELINES, args.keep) for m in models]
            + [
                remembered(
                    args.keep,
                    ["autogluon", name, rows, str(seed)],
                    partial(autogluon, args.python, name, args.rows, seed),
                )
            ]
            for seed in args.seeds
        ]
        results.append(np.mean(runs, axis=0))
        print_row(name, *results[-1][:, 0])
    errors, seconds = np.moveaxis(results, 2, 0)
    medians = {}  # drawn, since one table with an exact formula can sway the mean
    for rival in ("CatBoost", "AutoGluon"):
        ratios = errors / errors[:, [names.index(rival)]]
        means, medians[rival] = np.exp(np.log(ratios).mean(0)), np.median(ratios, 0)
        print_row(f"Tables won against {rival}", *(ratios < 1).sum(0))
        print_row(f"Share of {rival}'s error, geometric mean", *(f"{m:.3f}" for m in means))
        print_row(f"Share of {rival}'s error, median", *(f"{m:.3f}" for m in medians[rival]))
        print_row("The worst table", *ratios.max(0))
    print_row("Mean CPU seconds", *seconds.mean(0))
    points = dict(zip(names, zip(seconds.mean(0), medians["CatBoost"], strict=True), strict=True))
    draw(points, f"{len(args.tables)} real tables, {args.rows:,} labelled rows", args.output)


if __name__ == "__main__":
    main()
