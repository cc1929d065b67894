"""The report's pictures. Each is an SVG image, in which a browser runs no script."""

from __future__ import annotations

import base64
import io
import warnings
from collections import Counter
from datetime import date
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, GREY, ORANGE = "#2166ac", "#888888", "#d6600f"
MAX_CLASSES, MAX_FEATURES = 12, 15


class Chart(NamedTuple):
    title: str
    caption: str
    source: str  # a data: URL


def of_predictions(pictures: dict[str, Any]) -> list[Chart]:
    if "confusion" in pictures:
        return [
            *([_gains(np.array(pictures["gains"]))] if pictures["gains"] else []),
            _calibration(pictures["reliability"], pictures["positive"]),
            _confusion(pictures["confusion"]),
        ]
    return [_residuals(np.array(pictures["predicted"]), np.array(pictures["actual"]))]


def importance(rows: list[dict[str, Any]], task: str) -> Chart:
    shown = rows[:MAX_FEATURES][::-1]
    axes = _axes(f"Growth in {'RMSE' if task == 'regression' else 'log loss'}", "")
    sizes, spreads = ([row[name] for row in shown] for name in ("importance", "importance_std"))
    axes.barh(range(len(shown)), sizes, xerr=spreads, color=BLUE, ecolor=GREY)
    axes.set_yticks(range(len(shown)), [_short(row["feature"]) for row in shown], parse_math=False)
    return _chart(axes, "Importance", "How much the error grows when one column is shuffled.")


def of_series(
    title: str, caption: str, tested: list[dict[str, Any]], ahead: list[dict[str, Any]]
) -> Chart:
    """``tested`` is a series' `forecasts` in AI_BACKTEST, and ``ahead`` has the same fields."""
    axes = _axes("", "", height=2.8)

    def draw(points: list[dict[str, Any]], name: str, colour: str, width: float = 1.3) -> None:
        times, marker = [point["time"] for point in points], "." * (len(points) < 15)
        axes.plot(times, [p[name] for p in points], color=colour, linewidth=width, marker=marker)
        if name == "predicted":
            lower, upper = ([point[side] for point in points] for side in ("lower", "upper"))
            band = axes.fill_between if len(points) > 1 else axes.vlines
            band(
                times, lower, upper, color=colour, alpha=0.2, linewidth=0 if len(points) > 1 else 6
            )

    for _, fold in groupby(tested, lambda point: point["fold"]):
        draw(list(fold), "predicted", BLUE)
    draw(tested, "actual", "black", 0.8)
    if ahead:
        draw(ahead, "predicted", ORANGE)
    if isinstance(tested[0]["time"], date):
        zone = getattr(tested[0]["time"], "tzinfo", None)
        ticks = AutoDateLocator(zone, minticks=3, maxticks=7)
        axes.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks, zone))
    return _chart(axes, title, caption)


def errors_by_step(errors: list[tuple[str, np.ndarray]]) -> Chart:
    """The last is the baseline's."""
    axes = _axes("Steps ahead", "Mean absolute error", height=2.8)
    lines = [axes.plot(np.arange(len(each)) + 1, each, marker=".")[0] for _, each in errors]
    lines[0].set(color=BLUE)
    lines[-1].set(color=GREY, linestyle="--")
    for text in axes.legend(lines, [_short(name) for name, _ in errors]).get_texts():
        text.set_parse_math(False)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _chart(axes, "Error by step", "How the error grows with the distance ahead.")


def _gains(points: np.ndarray) -> Chart:
    axes = _axes("Rows taken, the likeliest first, %", "Positive rows found, %")
    axes.plot([0, 100], [0, 100], color=GREY, linestyle="--", linewidth=1)
    axes.plot(*100 * points.T, color=BLUE)
    caption = "The higher the curve, the more a short list catches. The diagonal is a random order."
    return _chart(axes, "Gains", caption)


def _calibration(bins: list[list[float]], positive: str | None) -> Chart:
    predicted_rate, true_rate, share = np.array(bins).T
    axes = _axes(
        f"Probability of the {'predicted' if positive is None else 'positive'} class",
        "Share that came true",
    )
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.scatter(predicted_rate, true_rate, s=20 + 400 * share, color=BLUE)
    caption = "On the diagonal, probabilities mean what they say. Larger dots hold more rows."
    return _chart(axes, "Calibration", caption)


def _confusion(pairs: list[tuple[str, str, int]]) -> Chart:
    sizes: Counter[str] = Counter()
    for actual, predicted, count in pairs:
        sizes.update({actual: count, predicted: 0} if actual != predicted else {actual: count})
    names = sorted(name for name, _ in sizes.most_common(MAX_CLASSES))
    place = {name: at for at, name in enumerate(names)}
    labels = [*map(_short, names), *["(all others)"] * (len(sizes) > len(names))]
    counts = np.zeros((len(labels), len(labels)), int)
    for actual, predicted, count in pairs:
        counts[place.get(actual, -1), place.get(predicted, -1)] += count
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes = _axes("Predicted", "Actual")
    axes.pcolormesh(*[np.arange(len(labels))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    return _chart(axes, "Confusion matrix", "Rows by their actual and their predicted class.")


def _residuals(predicted: np.ndarray, actual: np.ndarray) -> Chart:
    axes = _axes("Predicted", "Actual less predicted")
    axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
    axes.scatter(predicted, actual - predicted, s=9, alpha=0.5, color=BLUE, linewidths=0)
    return _chart(axes, "Residuals", "A slope or a curve is a bias; a fan is uneven error.")


def _axes(across: str, up: str, height: float = 3.7) -> Axes:
    axes = Figure(figsize=(4.4, height), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= 22 else name[:21] + "…"


def _chart(axes: Axes, title: str, caption: str) -> Chart:
    image, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    # The browser draws the text, so it has the letters that matplotlib's own font lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(image, format="svg")
    return Chart(
        title, caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    )
