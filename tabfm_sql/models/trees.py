"""CatBoost, LightGBM and XGBoost, each with its own defaults and its own way with categories."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabfm_sql import activity
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.trained import Fitted, TrainedModel

# Without these, LightGBM times two ways to sum, and its sums depend on the number of threads.
REPEATABLE = {"deterministic": True, "force_col_wise": True, "verbose": -1}


def pulse(_: object) -> None:
    """A LightGBM callback, which lets the user interrupt the training."""
    activity.pulse()


def _lightgbm(inputs: Inputs, target: Target, seed: int) -> Fitted:
    from lightgbm import LGBMClassifier, LGBMRegressor

    read = Native(inputs)
    kind: Any = LGBMClassifier if target.classes else LGBMRegressor
    trees = kind(random_state=seed, n_jobs=0, **REPEATABLE)  # 0 follows OMP_NUM_THREADS
    return Fitted(
        trees, read, inputs, target, categorical_feature=read.categories, callbacks=[pulse]
    )


def _xgboost(inputs: Inputs, target: Target, seed: int) -> Fitted:
    from xgboost import XGBClassifier, XGBRegressor
    from xgboost.callback import TrainingCallback

    class Pulse(TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            activity.pulse()
            return False

    read = Native(inputs)
    trees = (XGBClassifier if target.classes else XGBRegressor)(
        random_state=seed,
        enable_categorical=True,
        feature_types=np.where(read.is_category, "c", "q").tolist(),
        callbacks=[Pulse()],
    )
    return Fitted(trees, read, inputs, target)


class _UntilInterrupted:
    """A CatBoost callback. An exception cannot pass through CatBoost, so this only stops it."""

    def after_iteration(self, _: object) -> bool:
        try:
            activity.pulse()
        except BaseException:
            return False
        return True


def _catboost(inputs: Inputs, target: Target, seed: int) -> Fitted:
    import pandas as pd  # CatBoost requires it
    from catboost import CatBoostClassifier, CatBoostRegressor

    native = Native(inputs)

    def read(inputs: Inputs) -> Any:
        x = np.asfortranarray(native(inputs))
        if not native.categories:
            return x
        columns = dict(enumerate(x.T))
        columns |= {at: np.nan_to_num(x[:, at], nan=-1).astype(int) for at in native.categories}
        return pd.DataFrame(columns, copy=False)

    trees = (CatBoostClassifier if target.classes else CatBoostRegressor)(
        random_seed=seed, cat_features=native.categories, silent=True, allow_writing_files=False
    )
    fitted = Fitted(trees, read, inputs, target, callbacks=[_UntilInterrupted()])
    activity.pulse()  # a model that was stopped early is never cached
    return fitted


CATBOOST = TrainedModel("catboost", _catboost, "Apache-2.0", "catboost")
LIGHTGBM = TrainedModel("lightgbm", _lightgbm, "MIT", "lightgbm")
XGBOOST = TrainedModel("xgboost", _xgboost, "Apache-2.0", "xgboost")
