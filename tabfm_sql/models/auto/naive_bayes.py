"""Weighted naive Bayes: every column has its say on every class, and held-out rows weigh them.

It takes all classes in one step, at a cost that grows only with their number. That suits the
hundreds of classes that a text or a counterparty gives away.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, softmax
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import CLASSIFICATION, Prediction
from tabfm_sql.models.auto.weights import fit_weights
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.cross_validation import Candidate, CrossValidation

MAX_COLUMNS = 16  # that are read, beside the target encodings
BINS, BLUR = 48, 1.5  # of a number's quantiles, and over how many of them a row is spread
PRIOR_ROWS = 1.0  # that each class is taken to have with the whole column's distribution
FLOOR = 0.002  # added to an encoding's estimate of a probability, before its logarithm is taken
ESTIMATE_UNIT = 4  # makes an estimate's weight about as large as the others
WEIGHED_NUMBERS = 1 << 23  # rows times classes times terms


def try_naive_bayes(cv: CrossValidation) -> Candidate:
    data = cv.data
    whole = NaiveBayes(data, _most_telling(data))
    folds = [(NaiveBayes(data.take(train), whole.columns), test) for train, test in cv.scored]
    most = max(WEIGHED_NUMBERS // (len(whole.weights) * data.target.outputs * len(folds)), 20)
    some = [(model, cv.sample(most, test)) for model, test in folds]
    terms = np.hstack([[*model.terms(data.inputs.take(rows))] for model, rows in some])
    truth = data.target.take(np.concatenate([rows for _, rows in some]))
    weights = fit_weights(terms, truth, whole.weights, np.eye(len(terms)))
    for model in (whole, *(model for model, _ in folds)):
        model.weights = weights
    held_out = np.vstack([model.predict(data.inputs.take(rows)).values for model, rows in folds])
    return Candidate(held_out, lambda: whole, len(data))


class NaiveBayes(Predictor):
    def __init__(self, data: TrainingSet, columns: list[int]) -> None:
        self.columns, self._shares = columns, _shares(data)
        self._histograms = [_Histogram(data, column) for column in columns]
        self.weights = np.r_[1, np.full(len(columns) + 2 * len(data.inputs.encodings), 0.4)]

    def terms(self, inputs: Inputs) -> Iterator[Floats]:
        """Each is [rows, classes], on the scale of a log probability."""
        yield np.broadcast_to(np.log(self._shares), (len(inputs.x), len(self._shares)))
        for column, histogram in zip(self.columns, self._histograms, strict=True):
            yield histogram.log_ratios[histogram.bins(inputs.x[:, column])]
        for estimate in inputs.encodings:
            yield estimate * ESTIMATE_UNIT
            yield np.log(((estimate + self._shares).clip(0) + FLOOR) / (self._shares + FLOOR))

    def predict(self, inputs: Inputs) -> Prediction:
        total = np.zeros((len(inputs.x), len(self._shares)))
        for weight, term in zip(self.weights, self.terms(inputs), strict=True):
            total += weight * term
        return Prediction(CLASSIFICATION, softmax(total))


class _Histogram:
    """How much likelier each bin of a column is in each class than in all. The last is for gaps."""

    def __init__(self, data: TrainingSet, column: int) -> None:
        x, classes = data.inputs.x[:, column], data.target.outputs
        present = x[~np.isnan(x)]
        values = np.unique(present)
        is_ordered = len(values) > BINS and not data.inputs.is_category[column]
        self._edges = values[:-1] / 2 + values[1:] / 2
        if is_ordered:
            self._edges = np.unique(np.quantile(present, np.arange(1, BINS) / BINS, method="lower"))
        size = len(self._edges) + 2
        pairs = self.bins(x) * classes + data.target.values
        counts = np.bincount(pairs, minlength=size * classes).reshape(size, classes).astype(float)
        if is_ordered:
            place = np.arange(size - 1) / BLUR
            spread = np.exp(-np.square(place[:, None] - place) / 2)
            counts[:-1] = spread / spread.sum(0) @ counts[:-1]
        overall = (counts.sum(1, keepdims=True) + 1e-9) / len(x)
        self.log_ratios = np.log((counts / overall + PRIOR_ROWS) / (counts.sum(0) + PRIOR_ROWS))
        self.log_ratios[counts.sum(1) == 0] = 0
        # The mutual information with the class, less what chance gives.
        cells = np.count_nonzero(counts.sum(1)) / (1 + 2 * BLUR * is_ordered) * classes
        self.information = float(np.sum(counts * self.log_ratios) - min(cells / 2, len(x)))

    def bins(self, x: Floats) -> Ints:
        return np.where(np.isnan(x), len(self._edges) + 1, np.searchsorted(self._edges, x))


def _most_telling(data: TrainingSet) -> list[int]:
    width = data.inputs.x.shape[1]
    if width <= MAX_COLUMNS:
        return list(range(width))
    information = np.array([_Histogram(data, column).information for column in range(width)])
    return sorted(np.argsort(-information, kind="stable")[:MAX_COLUMNS].tolist())


def _shares(data: TrainingSet) -> Floats:
    """A fold may lack a class, which then counts as half a row."""
    return data.target.mean().clip(0.5 / len(data))
