"""Runs in AutoGluon's own environment, since it needs pandas 2. `against_autogluon.py` calls it.

It fits on FOLDER/context.parquet, writes FOLDER/predicted.npy, and prints its CPU seconds.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

folder = Path(sys.argv[1])
context, query = (pd.read_parquet(folder / f"{side}.parquet") for side in ("context", "query"))
is_regression = context["label"].dtype == float
classes = "binary" if context["label"].nunique() == 2 else "multiclass"
started = time.process_time()
predictor = TabularPredictor(
    "label",
    problem_type="regression" if is_regression else classes,
    eval_metric="rmse" if is_regression else "log_loss",
    path=str(folder / "models"),
    verbosity=0,
    learner_kwargs={"label_count_threshold": 1},
).fit(
    context,
    hyperparameters={"GBM": [{}, {"extra_trees": True}]}
    | {name: {} for name in ("CAT", "XGB", "RF", "XT", "NN_TORCH")},
    num_bag_folds=5,
    num_cpus=1,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
)
if is_regression:
    predicted = predictor.predict(query)
else:
    predicted = predictor.predict_proba(query)[np.unique(context["label"])]
np.save(folder / "predicted.npy", predicted.to_numpy())
print(time.process_time() - started)
