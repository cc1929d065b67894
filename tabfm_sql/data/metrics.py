"""Scores of predictions, under BigQuery's names where it has them."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.target import Target

CLIP = 1e-6  # the least probability that log loss counts
BINS = 10


def score(predicted: Floats, truth: Target, weight: Floats) -> dict[str, float]:
    """Those metrics that are defined for these rows."""
    from sklearn import metrics  # slow to import

    y, by = truth.values, {"sample_weight": weight}
    with warnings.catch_warnings(action="ignore"):  # of classes never predicted, or a single row
        if not truth.is_classification:
            found = {
                "mean_absolute_error": metrics.mean_absolute_error(y, predicted, **by),
                "mean_squared_error": metrics.mean_squared_error(y, predicted, **by),
                "median_absolute_error": metrics.median_absolute_error(
                    y, predicted, **(by if np.ptp(weight) else {})
                ),
                "r2_score": metrics.r2_score(y, predicted, **by),
                "explained_variance": metrics.explained_variance_score(y, predicted, **by),
            }
        else:
            best = predicted.argmax(1)
            macro = metrics.precision_recall_fscore_support(y, best, average="macro", **by)
            present = np.unique(y).tolist() if np.ptp(y) else ()
            each_auc = [metrics.roc_auc_score(y == c, predicted[:, c], **by) for c in present]
            bins = reliability(predicted, truth, weight)
            found = {
                **dict(zip(("precision", "recall", "f1_score"), macro, strict=False)),
                "accuracy": np.average(best == y, weights=weight),
                "log_loss": log_loss(predicted, y, weight),
                "roc_auc": np.mean(each_auc),
                "calibration_error": sum(
                    share * abs(predicted_rate - true_rate)
                    for predicted_rate, true_rate, share in bins
                ),
            }
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def log_loss(probs: Floats, classes: Ints, weight: Floats) -> float:
    of_truth = probs[np.arange(len(classes)), classes]
    return float(np.average(-np.log(of_truth.clip(CLIP)), weights=weight))


def error_of(predicted: Floats, truth: Target, weight: Floats) -> float:
    """Log loss, or RMSE even where the squares would not fit in a double."""
    if truth.is_classification:
        return log_loss(predicted, truth.values, weight)
    unit = max(np.abs(truth.values).max(), np.abs(predicted).max()) or 1.0
    squares = np.square(predicted[:, 0] / unit - truth.values / unit)
    return float(unit * np.sqrt(np.average(squares, weights=weight)))


def reliability(probs: Floats, truth: Target, weight: Floats) -> list[tuple[float, float, float]]:
    """By tenths of the predicted class's probability: its mean, the accuracy, the share of rows."""
    confidence, correct = probs.max(1), probs.argmax(1) == truth.values
    tenth = np.minimum(confidence * BINS, BINS - 1).astype(int)
    share, predicted_rate, true_rate = (
        np.bincount(tenth, weight * z, BINS) for z in (1, confidence, correct)
    )
    return [
        (predicted_rate[i] / share[i], true_rate[i] / share[i], share[i] / weight.sum())
        for i in np.flatnonzero(share)
    ]


def pictures(
    predicted: Floats, truth: Target, weight: Floats, classes: list[str]
) -> dict[str, Any]:
    """What the report draws."""
    if not classes:
        some = np.random.default_rng(0).permutation(len(predicted))[:1500]
        return {"predicted": predicted[some, 0].tolist(), "actual": truth.values[some].tolist()}
    pairs, counts = np.unique(np.c_[truth.values, predicted.argmax(1)], axis=0, return_counts=True)
    return {
        "reliability": reliability(predicted, truth, weight),
        "confusion": [
            (classes[a], classes[b], int(n)) for (a, b), n in zip(pairs, counts, strict=True)
        ],
    }
