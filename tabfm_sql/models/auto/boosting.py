"""LightGBM on every fold at once, stopped when the held-out error stops falling."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabfm_sql.arrays import Floats
from tabfm_sql.features.labels import Target, centre_and_spread
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.trees import REPEATABLE, pulse
from tabfm_sql.models.trials import Trials, Tried

# Up to this many rows the folds' own trees answer together. Past it, one set is grown on them all.
BAGGED_ROWS = 20_000
MOST_ROUNDS, MOST_TREES, PATIENCE = 1500, 2400, 25
THREADED_CELLS = 10**6  # under this, threads spend longer waiting for each other than they save

_SHARED = REPEATABLE | {
    "num_leaves": 16,
    "min_data_in_leaf": 3,
    "feature_fraction": 0.5,
    "lambda_l2": 1,
    "max_bin": 127,
    "min_data_in_bin": 1,
    "min_data_per_group": 5,
    "cat_l2": 5,
}
GREEDY = _SHARED | {"learning_rate": 0.05}
# Random thresholds average to a smoother function, which suits few rows.
RANDOMISED = _SHARED | {"learning_rate": 0.1, "extra_trees": True}


def try_trees(inputs: Inputs, trials: Trials, style: dict[str, Any]) -> Tried:
    import lightgbm

    target, read = trials.target, Native(inputs)
    x, y = read(inputs), target.values if target.classes else target.matrix()[:, 0]
    settings = style | {"seed": trials.seed, "num_threads": int(x.size < THREADED_CELLS)}
    settings["objective"] = {0: "regression", 2: "binary"}.get(target.classes, "multiclass")
    rounds = MOST_ROUNDS
    if target.classes > 2:  # a round grows a tree for each class, so there are fewer and bolder
        settings["num_class"], rounds = target.classes, MOST_TREES // target.classes
        settings["learning_rate"] *= max(1.5, target.classes / 12)
    data = lightgbm.Dataset(x, y, categorical_feature=read.categories, params=settings)
    is_bagged = trials.size <= BAGGED_ROWS
    stop = lightgbm.early_stopping(PATIENCE, verbose=False, min_delta=1e-5)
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
        self._centre, self._spread = (0, 1) if target.classes else centre_and_spread(target.values)

    def predict(self, inputs: Inputs) -> Floats:
        x = self.read(inputs)
        # DuckDB's threads each bring a batch of their own.
        answers: Any = [trees.predict(x, num_threads=1) for trees in self.boosters]
        mean = np.mean(answers, axis=0).reshape(len(x), -1)
        if self._classes == 2:
            return np.hstack([1 - mean, mean])
        return np.asarray(mean * self._spread + self._centre)
