"""Scores of predictions, under BigQuery's names where it has them."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.target import Target

CLIP = 1e-6  # the least probability that log loss counts
BINS = 10
FLAGGED_SHARES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


def score(
    predicted: Floats, truth: Target, weight: Floats, positive: int | None = None
) -> dict[str, float]:
    """Those metrics that are defined for these rows.

    Those of classes are about the ``positive`` one, or without it averaged over the classes.
    """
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
            best, about = predicted.argmax(1), None if positive is None else [positive]
            means = metrics.precision_recall_fscore_support(
                y, best, labels=about, average="macro", **by
            )
            present = (about or np.unique(y).tolist()) if np.ptp(y) else ()
            ranked = [(y == c, predicted[:, c]) for c in present]
            bins = reliability(predicted, truth, weight, positive)
            found = {
                **dict(zip(("precision", "recall", "f1_score"), means, strict=False)),
                "accuracy": np.average(best == y, weights=weight),
                "log_loss": error_of(predicted, truth, weight),
                "roc_auc": np.mean([metrics.roc_auc_score(*each, **by) for each in ranked]),
                "calibration_error": sum(share * abs(said - seen) for said, seen, share in bins),
                "average_precision": np.mean(
                    [metrics.average_precision_score(*each, **by) for each in ranked]
                ),
            }
            if positive is not None and positive not in y:  # there was nothing to catch
                del found["recall"], found["f1_score"]
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def by_class(
    probs: Floats, truth: Target, weight: Floats, classes: list[str]
) -> list[dict[str, Any]]:
    from sklearn.metrics import precision_recall_fscore_support  # slow to import

    precision, recall, f1_score, _ = precision_recall_fscore_support(
        truth.values,
        probs.argmax(1),
        labels=range(len(classes)),
        average=None,
        sample_weight=weight,
        zero_division=0,
    )
    rows = np.bincount(truth.values, minlength=len(classes))
    names = ("class", "rows", "precision", "recall", "f1_score")
    each = zip(
        classes, *(part.tolist() for part in (rows, precision, recall, f1_score)), strict=True
    )
    return [dict(zip(names, row, strict=True)) for row in each]


def thresholds(chance: Floats, is_positive: Flags, weight: Floats) -> list[dict[str, Any]]:
    """What flagging the rows whose ``chance`` reaches a cut-off would catch, the highest first.

    The cut-offs are the tenths, and for a rare class those that flag about 0.1% to 50% of the rows.
    """
    by_share = (float(f"{cut:.2g}") for cut in np.quantile(chance, 1 - np.array(FLAGGED_SHARES)))
    positives, found = weight @ is_positive, []
    for cut in sorted({*by_share, *(np.arange(1, 10) / 10).tolist()}, reverse=True):
        flagged = chance >= cut
        if flagged.any() and positives:
            precision = float(np.average(is_positive[flagged], weights=weight[flagged]))
            found.append(
                {
                    "threshold": cut,
                    "precision": precision,
                    "recall": float(weight @ (flagged & is_positive) / positives),
                    "lift": float(precision * weight.sum() / positives),
                    "rows_flagged": int(flagged.sum()),
                }
            )
    return found


def row_errors(predicted: Floats, truth: Target) -> Floats:
    """Each row's log loss, or its squared error in units of the label's deviation."""
    if truth.is_classification:
        return -np.log(predicted[np.arange(len(truth)), truth.values].clip(CLIP))
    return np.square((truth.scaler.transform(predicted[:, 0]) - truth.scaled()).clip(-1e50, 1e50))


def error_of(predicted: Floats, truth: Target, weight: Floats) -> float:
    """Log loss, or RMSE even where the squares would not fit in a double."""
    if truth.is_classification:
        return float(np.average(row_errors(predicted, truth), weights=weight))
    unit = max(np.abs(truth.values).max(), np.abs(predicted).max()) or 1.0
    squares = np.square(predicted[:, 0] / unit - truth.values / unit)
    return float(unit * np.sqrt(np.average(squares, weights=weight)))


def reliability(
    probs: Floats, truth: Target, weight: Floats, positive: int | None
) -> list[tuple[float, float, float]]:
    """For each tenth of probability: its mean, how often that came true, and the share of rows.

    The probability is that of the ``positive`` class, or without one of each row's predicted class.
    """
    about = probs.argmax(1) if positive is None else np.full(len(probs), positive)
    confidence, correct = probs[np.arange(len(probs)), about], about == truth.values
    tenth = np.minimum(confidence * BINS, BINS - 1).astype(int)
    share, predicted_rate, true_rate = (
        np.bincount(tenth, weight * z, BINS) for z in (1, confidence, correct)
    )
    return [
        (predicted_rate[i] / share[i], true_rate[i] / share[i], share[i] / weight.sum())
        for i in np.flatnonzero(share)
    ]


def gains(chance: Floats, is_positive: Flags, weight: Floats) -> list[tuple[float, float]]:
    """For each hundredth of the rows, the likeliest first: the share of the positives so far."""
    _, rank = np.unique(-chance, return_inverse=True)  # rows that tie are taken together
    taken, found = (np.r_[0, np.bincount(rank, w).cumsum()] for w in (weight, weight * is_positive))
    shares = np.linspace(0, 1, 101)
    if not found[-1]:
        return []
    return [*zip(shares, np.interp(shares, taken / taken[-1], found / found[-1]), strict=True)]


def pictures(
    predicted: Floats, truth: Target, weight: Floats, classes: list[str], positive: int | None
) -> dict[str, Any]:
    """What the report draws."""
    if not classes:
        some = np.random.default_rng(0).permutation(len(predicted))[:1500]
        return {"predicted": predicted[some, 0].tolist(), "actual": truth.values[some].tolist()}
    pairs, counts = np.unique(np.c_[truth.values, predicted.argmax(1)], axis=0, return_counts=True)
    return {
        "reliability": reliability(predicted, truth, weight, positive),
        "gains": None
        if positive is None
        else gains(predicted[:, positive], truth.values == positive, weight),
        "positive": None if positive is None else classes[positive],
        "confusion": [
            (classes[a], classes[b], int(n)) for (a, b), n in zip(pairs, counts, strict=True)
        ],
    }
