"""LightGBM on every fold at once, stopped when the held-out error stops falling."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np

from tabfm_sql import activity
from tabfm_sql.arrays import Floats
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.trees import REPEATABLE, pulse
from tabfm_sql.models.trials import Trials, Tried

# Up to this many rows the folds' own trees answer together. Past it, one set is grown on them all.
BAGGED_ROWS = 20_000
MOST_ROUNDS, MOST_TREES, PATIENCE = 1000, 2400, 25
THREADED_CELLS = 10**6  # under this, threads spend longer waiting for each other than they save


def _keeps_to_one_core(rows: int, width: int) -> bool:
    return rows * width < THREADED_CELLS


def _settings(rows: int, width: int, classes: int, randomised: bool) -> dict[str, Any]:
    """Random thresholds average to a smoother function, which suits few rows."""
    is_large = rows > BAGGED_ROWS
    rate = 0.1 if randomised or is_large else 0.05
    return REPEATABLE | {
        "objective": {0: "regression", 2: "binary"}.get(classes, "multiclass"),
        "num_class": classes if classes > 2 else 1,
        # With several classes a round grows a tree for each, so there are fewer and bolder rounds.
        "learning_rate": rate * (max(1.5, classes / 12) if classes > 2 else 1),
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


def try_trees(inputs: Inputs, trials: Trials) -> dict[str, Tried]:
    """Where each kind of trees keeps only one core busy, they grow side by side."""
    kinds = {"boosted trees": False}
    if trials.size <= BAGGED_ROWS:  # past that, they cost much and add little
        kinds["randomised trees"] = True
    read = Native(inputs)
    x = read(inputs)
    has_room = _keeps_to_one_core(*x.shape) and os.environ.get("OMP_NUM_THREADS") != "1"
    grow = partial(_grow, inputs, trials, read, x)
    tried = activity.side_by_side(grow, list(kinds.values()), 2 if has_room else 1)
    return dict(zip(kinds, tried, strict=True))


def _grow(inputs: Inputs, trials: Trials, read: Native, x: np.ndarray, randomised: bool) -> Tried:
    import lightgbm

    target = trials.target
    y = target.values if target.classes else target.matrix()[:, 0]
    settings = _settings(len(x), x.shape[1], target.classes, randomised) | {"seed": trials.seed}
    rounds = min(MOST_ROUNDS, MOST_TREES // settings["num_class"])
    data = lightgbm.Dataset(x, y, categorical_feature=read.categories, params=settings)
    is_bagged = trials.size <= BAGGED_ROWS
    # A gain far below what one row adds to the error is not worth more trees.
    least_gain = max(1e-5, (0.1 if target.classes else 0.02) / trials.size)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False, min_delta=least_gain)
    folds = trials.splits if is_bagged else trials.splits[: len(trials.tests)]
    grown: Any = lightgbm.cv(
        settings, data, rounds, folds, callbacks=[pulse, stop], return_cvbooster=True
    )["cvbooster"]
    texts = [trees.model_to_string(grown.best_iteration) for trees in grown.boosters]
    held_out = [
        Trees([text], read, target).predict(inputs.take(test))
        for text, test in zip(texts, trials.tests, strict=False)
    ]

    def finish() -> Trees:
        if is_bagged:
            return Trees(texts, read, target)
        whole = lightgbm.train(settings, data, grown.best_iteration, callbacks=[pulse])
        return Trees([whole.model_to_string()], read, target)

    return Tried(np.vstack(held_out), finish, trials.size)


class Trees:
    """The mean of some boosters. Made from their text, they hold no training rows."""

    def __init__(self, texts: list[str], read: Native, target: Target) -> None:
        from lightgbm import Booster

        self.boosters = [Booster(model_str=text) for text in texts]
        self.nbytes = sum(map(len, texts))
        self.read, self._classes = read, target.classes
        self._centre, self._spread = target.units

    def predict(self, inputs: Inputs) -> Floats:
        x = self.read(inputs)
        # DuckDB's threads each bring a batch of their own.
        answers: Any = [trees.predict(x, num_threads=1) for trees in self.boosters]
        mean = np.mean(answers, axis=0).reshape(len(x), -1)
        if self._classes == 2:
            return np.hstack([1 - mean, mean])
        return np.asarray(mean * self._spread + self._centre)
