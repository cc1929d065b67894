"""A Gaussian process, which finds the smooth functions that trees can only approach in steps.

scikit-learn's holds a [rows, rows, columns] gradient to fit a scale for each column, and has no
held-out predictions but by fitting again.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Floats, softmax
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import Prediction, Target, TargetScaler
from tabfm_sql.models.auto.weights import fit_weights
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.matrices import Dense
from tabfm_sql.runtime.cancellation import check_cancelled

MAX_ROWS = 2500  # time grows with the cube
TUNING = (500, 25)  # the rows and the steps of the search for the length scales
BATCH_ROWS = 1024
# Priors on the logarithms of the common scale, the signal's variance and the noise's.
PRIOR_MEAN, PRIOR_SD = np.array([-0.7, 0, -1]), np.array([1.4, 2, 2])
COLUMN_SD = 0.6  # and on that of each column's own scale
COLUMN_STEP = 0.3  # these are many, so the search moves each of them more slowly
MIN_NOISE = 1e-4


def try_gaussian_process(cv: CrossValidation, reads_encodings: bool = True) -> Candidate:
    process = GaussianProcess(cv, reads_encodings)
    return Candidate(process.held_out, lambda: process, min(MAX_ROWS, len(cv.data)))


class GaussianProcess(Predictor):
    """Matérn 3/2 on one-hot classes or a numeric target, with the likeliest length scales."""

    def __init__(
        self, cv: CrossValidation, reads_encodings: bool, tuning: tuple[int, int] = TUNING
    ) -> None:
        self._reads_encodings = reads_encodings
        inputs, target, rows = self._own(cv.data.inputs), cv.data.target, cv.sample(MAX_ROWS)
        self._task, self._read = target.task, Dense(inputs)
        self._link = (_ClassLink if target.is_classification else _NumberLink)(target)
        x, y = self._read(inputs.take(rows)), self._link.outputs(target.take(rows))
        some = np.searchsorted(rows, cv.sample(tuning[0], rows))
        self._scales, self._signal, noise = _tune(x[some], y[some], tuning[1])
        self._known = x * self._scales
        inverse, _ = _invert(self._covariance(self._known) + noise * np.eye(len(rows)))
        self._weights = inverse @ y

        # Leaving a block of rows out of a Gaussian process has a closed form.
        scores = self._latent(inputs.take(cv.rows))
        start = 0
        for train, test in cv.scored:
            own = np.flatnonzero(~np.isin(rows, train))
            without = y[own] - np.linalg.solve(inverse[np.ix_(own, own)], self._weights[own])
            _, here, there = np.intersect1d(test, rows[own], return_indices=True)
            if len(own) < len(rows) and not cv.data.splitter.is_random:
                # Test rows outside the sample must not gain from their group or their future.
                kept = np.flatnonzero(np.isin(rows, train))
                shift = inverse[np.ix_(kept, own)] @ (y[own] - without)
                covariance = self._covariance(self._read(inputs.take(test)) * self._scales)
                scores[start : start + len(test)] = covariance[:, kept] @ (
                    self._weights[kept] - shift
                )
            scores[start + here] = without[there]
            start += len(test)
        self._link.fit(scores, cv.truth)
        self.held_out = self._link(scores)

    def predict(self, inputs: Inputs) -> Prediction:
        return Prediction(self._task, self._link(self._latent(self._own(inputs))))

    def _own(self, inputs: Inputs) -> Inputs:
        return inputs if self._reads_encodings else replace(inputs, encodings=())

    def _latent(self, inputs: Inputs) -> Floats:
        x = self._read(inputs) * self._scales
        batches = np.array_split(x, len(x) // BATCH_ROWS + 1)
        return np.vstack([self._covariance(batch) @ self._weights for batch in batches])

    def _covariance(self, x: Floats) -> Floats:
        check_cancelled()
        far = _distances(x, self._known)
        return np.asarray(self._signal * np.exp(-far) * (1 + far))


class _ClassLink:
    """Each class is regressed as 0 or 1, and held-out rows turn the scores into probabilities."""

    def __init__(self, target: Target) -> None:
        self._shares = target.mean()
        self._spread = np.sqrt(np.mean(self._shares * (1 - self._shares)))

    def outputs(self, target: Target) -> Floats:
        outputs = (target.matrix() - self._shares) / self._spread
        return np.asarray(outputs[:, 1:] if target.outputs == 2 else outputs)

    def fit(self, scores: Floats, truth: Target) -> None:
        prior, prior_precision = np.array([4.0, 1.0]), np.diag([1 / 5**2, 1 / 0.5**2])
        self._weights = fit_weights(self._logits(scores), truth, prior, prior_precision)

    def __call__(self, scores: Floats) -> Floats:
        return softmax(np.tensordot(self._weights, self._logits(scores), 1))

    def _logits(self, scores: Floats) -> Floats:
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        return np.stack(np.broadcast_arrays(scores * self._spread, np.log(self._shares)))


class _NumberLink:
    """A target that is skewed as prices are has its logarithm regressed."""

    def __init__(self, target: Target) -> None:
        self._scaler, self._correction, self._is_log = target.scaler, 1.0, False
        if target.values.min() > 0:
            logs = Target.of_numbers(np.log(target.values))
            skews = [each.skewness for each in (logs, target)]
            self._is_log = abs(skews[0]) < skews[1] / 2
            if self._is_log:
                self._scaler, self._max_log = logs.scaler, min(logs.values.max() + 1, 709)

    def outputs(self, target: Target) -> Floats:
        values = np.log(target.values) if self._is_log else target.values
        return self._scaler.transform(values)[:, None]

    def fit(self, scores: Floats, truth: Target) -> None:
        if self._is_log:  # the mean of a logarithm falls short of the mean
            shortfall = truth.scaler.centre / TargetScaler.fit(self(scores)).centre
            self._correction = float(np.clip(shortfall, 0.5, 2))

    def __call__(self, scores: Floats) -> Floats:
        values = self._scaler.inverse(scores)
        return np.exp(values.clip(max=self._max_log)) * self._correction if self._is_log else values


def _tune(x: Floats, y: Floats, steps: int) -> tuple[Floats, float, float]:
    """Each column's scale, the signal's variance and the noise's."""
    from scipy.optimize import minimize  # slow to import

    (rows, outputs), width = y.shape, x.shape[1]
    x = x - x.mean(0)
    unit = 1 / np.sqrt(x.var(0).sum() + 1e-9)
    mean = np.r_[PRIOR_MEAN, np.zeros(width)]
    spread = np.r_[PRIOR_SD, np.full(width, COLUMN_SD / COLUMN_STEP)]
    trust = min(outputs, 3) / outputs  # one-hot columns are far from independent

    def settings(logs: Floats) -> tuple[Floats, float, float]:
        scales = unit * np.exp(logs[0] + COLUMN_STEP * logs[3:])
        return scales, np.exp(logs[1]), np.exp(logs[2]) + MIN_NOISE

    def loss(logs: Floats) -> tuple[float, Floats]:
        check_cancelled()
        scales, signal, noise = settings(logs)
        z = x * scales
        far = _distances(z, z)
        decay = signal * np.exp(-far)
        covariance = decay * (1 + far)
        inverse, log_determinant = _invert(covariance + noise * np.eye(rows))
        weights = inverse @ y
        by_entry = trust * (outputs * inverse - weights @ weights.T) / 2
        pull = by_entry * decay
        by_column = -6 * (np.square(z).T @ pull.sum(1) - (pull @ z * z).sum(0))
        by_noise = np.trace(by_entry) * (noise - MIN_NOISE)
        slope = np.r_[by_column.sum(), np.sum(by_entry * covariance), by_noise]
        value = trust * (np.sum(weights * y) + outputs * log_determinant) / 2
        off = (logs - mean) / spread
        return value + off @ off / 2, np.r_[slope, COLUMN_STEP * by_column] + off / spread

    limits = {"maxfun": steps, "maxiter": steps}
    bounds = [(-6, 6)] * 3 + [(-9, 9)] * width
    best = minimize(loss, mean, jac=True, method="L-BFGS-B", bounds=bounds, options=limits)
    return settings(best.x)


def _distances(a: Floats, b: Floats) -> Floats:
    squares = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T
    return np.asarray(np.sqrt(3 * squares.clip(0)))


def _invert(covariance: Floats) -> tuple[Floats, float]:
    """The inverse, and the logarithm of the determinant."""
    from scipy.linalg import cholesky, lapack  # slow to import

    factor = cholesky(covariance, lower=True, check_finite=False)
    half = lapack.dpotri(factor, lower=True)[0]
    return half + np.tril(half, -1).T, 2 * np.log(np.diag(factor)).sum()
