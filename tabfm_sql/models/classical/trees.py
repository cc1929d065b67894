"""CatBoost, LightGBM and XGBoost, each with its own defaults and its own way with categories."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.models.classical.trained import TrainedModel
from tabfm_sql.models.estimator import EstimatorPredictor
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.openmp import import_lightgbm, xgboost_threads
from tabfm_sql.runtime.cancellation import check_cancelled

# Without these, LightGBM times two ways to sum, and its sums depend on the number of threads.
REPEATABLE = {"deterministic": True, "force_col_wise": True, "verbose": -1}


def stop_if_cancelled(_: object) -> None:
    """A LightGBM callback, which lets the user interrupt the training."""
    check_cancelled()


def _lightgbm(data: TrainingSet, seed: int) -> EstimatorPredictor:
    lightgbm, read = import_lightgbm(), Native(data.inputs)
    kind = lightgbm.LGBMClassifier if data.target.is_classification else lightgbm.LGBMRegressor
    trees = kind(random_state=seed, n_jobs=0, **REPEATABLE)  # 0 follows OMP_NUM_THREADS
    return EstimatorPredictor(
        trees, read, data, categorical_feature=read.categories, callbacks=[stop_if_cancelled]
    )


def _xgboost(data: TrainingSet, seed: int) -> EstimatorPredictor:
    threads = xgboost_threads()
    from xgboost import XGBClassifier, XGBRegressor
    from xgboost.callback import TrainingCallback

    class StopIfCancelled(TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            check_cancelled()
            return False

    read = Native(data.inputs)
    trees = (XGBClassifier if data.target.is_classification else XGBRegressor)(
        random_state=seed,
        n_jobs=threads,
        enable_categorical=True,
        feature_types=np.where(read.is_category, "c", "q").tolist(),
        callbacks=[StopIfCancelled()],
    )
    return EstimatorPredictor(trees, read, data)


class _UntilCancelled:
    """A CatBoost callback. An exception cannot pass through CatBoost, so this only stops it."""

    def after_iteration(self, _: object) -> bool:
        try:
            check_cancelled()
        except BaseException:
            return False
        return True


class CatBoostInputs:
    """It takes categories only as whole numbers, which beside fractions need a data frame."""

    def __init__(self, context: Inputs) -> None:
        self.native = Native(context)

    def __call__(self, inputs: Inputs) -> Any:
        import pandas as pd  # CatBoost requires it

        x, categories = np.asfortranarray(self.native(inputs)), self.native.categories
        if not categories:
            return x
        columns = dict(enumerate(x.T))
        columns |= {at: np.nan_to_num(x[:, at], nan=-1).astype(int) for at in categories}
        return pd.DataFrame(columns, copy=False)


def _catboost(data: TrainingSet, seed: int) -> EstimatorPredictor:
    from catboost import CatBoostClassifier, CatBoostRegressor

    read = CatBoostInputs(data.inputs)
    native = read.native
    trees = (CatBoostClassifier if data.target.is_classification else CatBoostRegressor)(
        random_seed=seed, cat_features=native.categories, silent=True, allow_writing_files=False
    )
    fitted = EstimatorPredictor(trees, read, data, callbacks=[_UntilCancelled()])
    check_cancelled()  # a model that was stopped early is never cached
    return fitted


CATBOOST = TrainedModel("catboost", _catboost, "Apache-2.0", "catboost")
LIGHTGBM = TrainedModel("lightgbm", _lightgbm, "MIT", "lightgbm")
XGBOOST = TrainedModel("xgboost", _xgboost, "Apache-2.0", "xgboost")
