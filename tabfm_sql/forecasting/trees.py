"""The boosted trees that `auto` trains on the lags of many series."""

from __future__ import annotations

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.models.classical.trained import TrainedModel
from tabfm_sql.models.classical.trees import REPEATABLE, stop_if_cancelled
from tabfm_sql.models.estimator import EstimatorPredictor
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.openmp import import_lightgbm

# Forecast errors are mostly noise with heavy tails, so the trees are small and the loss is Huber's.
SETTINGS = {
    "objective": "huber",
    "alpha": 0.5,
    "n_estimators": 120,
    "learning_rate": 0.12,
    "num_leaves": 15,
    "min_child_samples": 60,
    "max_bin": 63,
    "colsample_bytree": 0.5,
    "extra_trees": True,
}


def _train(data: TrainingSet, seed: int) -> EstimatorPredictor:
    trees = import_lightgbm().LGBMRegressor(random_state=seed, n_jobs=0, **SETTINGS, **REPEATABLE)
    return EstimatorPredictor(trees, Native(data.inputs), data, callbacks=[stop_if_cancelled])


TREES = TrainedModel("trees", _train, "MIT", "lightgbm")
