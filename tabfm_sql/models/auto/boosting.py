"""LightGBM on every fold at once, stopped when the held-out error stops falling."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import Prediction, Target
from tabfm_sql.models.auto.interactions import Interactions
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.classical.trees import REPEATABLE, stop_if_cancelled
from tabfm_sql.models.cross_validation import MANY_CLASSES, Candidate, CrossValidation
from tabfm_sql.models.estimator import NATIVE_EXPANSION
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.openmp import import_lightgbm
from tabfm_sql.runtime.threads import parallel_map

# Up to this many rows the folds' own trees answer together. Past it, one set is grown on them all.
BAGGED_ROWS = 20_000
RANDOMISED_ROWS = 2048  # with fewer, the network reads them all and random thresholds add nothing
MAX_ROUNDS, MAX_TREES, PATIENCE = 1000, 2400, 25
# A round grows a tree for each class. So from this many, trees are first tried on one fold, and go
# no further if their error there is this many times another candidate's.
RACED_CLASSES, OUTRUN = 8, 1.25
SCOUTING_TREES = 30
THREADED_CELLS = 10**6  # under this, threads spend longer waiting for each other than they save


def _keeps_to_one_core(rows: int, width: int) -> bool:
    return rows * width < THREADED_CELLS


def _settings(rows: int, width: int, outputs: int, randomised: bool) -> dict[str, Any]:
    """Random thresholds average to a smoother function, and cost little on many columns."""
    is_large = rows > BAGGED_ROWS
    rate = 0.1 if randomised or is_large else 0.05
    return REPEATABLE | {
        "objective": {1: "regression", 2: "binary"}.get(outputs, "multiclass"),
        "num_class": outputs if outputs > 2 else 1,
        # With several classes a round grows a tree for each, so there are fewer and bolder rounds.
        "learning_rate": rate * (max(1.5, outputs / 12) if outputs > 2 else 1),
        "extra_trees": randomised,
        "num_leaves": int(np.clip(np.sqrt(rows) / 4, 16, 127)),
        "min_data_in_leaf": 10 if is_large else 3,
        "feature_fraction": 1 if width < 5 else float(np.clip(60 / width, 0.1, 0.8)),
        "feature_fraction_bynode": 1 if is_large else 0.7 if randomised else 0.5,
        "lambda_l2": 1,
        "max_bin": 255 if is_large else 127,
        "min_data_in_bin": 1,
        "min_data_per_group": 5,
        "cat_l2": 5,
        "num_threads": int(_keeps_to_one_core(rows, width)),  # 0 follows OMP_NUM_THREADS
    }


def try_trees(cv: CrossValidation, rivals: Collection[Candidate]) -> dict[str, Candidate]:
    """Where each kind of trees keeps only one core busy, they grow side by side."""
    kinds = {"boosted trees": False}
    if RANDOMISED_ROWS < len(cv.data) <= BAGGED_ROWS:
        kinds["randomised trees"] = True

    def grow(randomised: bool) -> Candidate | None:
        if cv.data.target.outputs >= RACED_CLASSES and len(cv.scored) > 1:
            first = cv.first_fold()
            best = min(first.error(each.held_out[: len(first.rows)]) for each in rivals)
            if first.error(grow_trees(first, randomised).held_out) > OUTRUN * best:
                return None
        return grow_trees(cv, randomised)

    has_room = _keeps_to_one_core(len(cv.data), cv.data.inputs.width)
    has_room &= os.environ.get("OMP_NUM_THREADS") != "1"
    grown = parallel_map(grow, list(kinds.values()), 2 if has_room else 1)
    return {name: each for name, each in zip(kinds, grown, strict=True) if each}


def grow_trees(cv: CrossValidation, randomised: bool) -> Candidate:
    lightgbm, target, read = import_lightgbm(), cv.data.target, Native(cv.data.inputs)
    if randomised:
        read = Interactions(cv.data.inputs, _importance(cv, read))
    settings = _settings(len(target), len(read.is_category), target.outputs, randomised) | {
        "seed": cv.seed
    }
    rounds = min(MAX_ROUNDS, MAX_TREES // settings["num_class"])
    data = lightgbm.Dataset(
        read(cv.data.inputs), target.scaled(), categorical_feature=read.categories, params=settings
    ).construct()  # which lets go of the matrix
    # The trees of forward folds have not seen the latest rows, so they cannot be kept.
    is_bagged = len(target) <= BAGGED_ROWS and cv.data.splitter.time is None
    is_bagged &= target.outputs <= MANY_CLASSES or len(cv.scored) == len(cv.splits)
    # A gain far below what one row adds to the error is not worth more trees.
    min_gain = max(1e-5, (0.1 if target.is_classification else 0.02) / len(target))
    stop = lightgbm.early_stopping(PATIENCE, verbose=False, min_delta=min_gain)
    folds = cv.splits if is_bagged else cv.splits[: len(cv.scored)]
    grown: Any = lightgbm.cv(
        settings, data, rounds, folds, callbacks=[stop_if_cancelled, stop], return_cvbooster=True
    )["cvbooster"]
    texts = [trees.model_to_string(grown.best_iteration) for trees in grown.boosters]
    held_out = [
        BoosterAverage([text], read, target).predict(cv.data.inputs.take(test)).values
        for text, (_, test) in zip(texts, cv.scored, strict=False)
    ]

    def refit() -> BoosterAverage:
        if is_bagged:
            return BoosterAverage(texts, read, target)
        whole = lightgbm.train(settings, data, grown.best_iteration, callbacks=[stop_if_cancelled])
        return BoosterAverage([whole.model_to_string()], read, target)

    return Candidate(np.vstack(held_out), refit, len(target))


def _importance(cv: CrossValidation, read: Native) -> Floats:
    """Each column's gain in a few trees of the first fold's training rows."""
    lightgbm, data = import_lightgbm(), cv.data.take(cv.splits[0].train)
    settings = _settings(len(data), len(read.is_category), data.target.outputs, False)
    rows = lightgbm.Dataset(
        read(data.inputs),
        data.target.scaled(),
        categorical_feature=read.categories,
        params=settings,
    )
    trees = lightgbm.train(
        settings | {"seed": cv.seed}, rows, -(-SCOUTING_TREES // settings["num_class"])
    )
    return np.asarray(trees.feature_importance("gain"))


class BoosterAverage(Predictor):
    """The mean of some boosters. Made from their text, they hold no training rows."""

    def __init__(self, texts: list[str], read: Native, target: Target) -> None:
        self.boosters = [import_lightgbm().Booster(model_str=text) for text in texts]
        self.native_bytes = NATIVE_EXPANSION * sum(map(len, texts))
        self.read, self._outputs = read, target.outputs
        self._task, self._scaler = target.task, target.scaler

    def predict(self, inputs: Inputs) -> Prediction:
        x = self.read(inputs)
        # DuckDB's threads each bring a batch of their own.
        each: Any = [trees.predict(x, num_threads=1) for trees in self.boosters]
        mean = np.mean(each, axis=0).reshape(len(x), -1)
        values = np.hstack([1 - mean, mean]) if self._outputs == 2 else self._scaler.inverse(mean)
        return Prediction(self._task, values)
