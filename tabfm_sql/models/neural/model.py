"""The deep models behind the model interface, and which rows each of their networks holds out."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.splits import FOLDS, Split, subsample
from tabfm_sql.models.base import WHOLE_POOL, Model, Predictor
from tabfm_sql.models.classical.trained import CLASSES_AT_ONCE
from tabfm_sql.models.estimator import small_seed
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.models.neural.config import Sizes
from tabfm_sql.models.neural.predictor import NeuralPredictor, PredictorWithRows
from tabfm_sql.models.neural.preprocessing import Preprocessing
from tabfm_sql.models.openmp import import_torch, limit_this_thread
from tabfm_sql.options import Options
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.extras import Extra
from tabfm_sql.runtime.progress import set_stage
from tabfm_sql.runtime.threads import parallel_map

DEEP = Extra("deep", ("torch_frame", "rtdl_revisiting_models"))
MAX_HELD_OUT_ROWS, MAX_FOLDS = 4000, 20
MAX_REFERENCES = 128  # the training rows that SAINT keeps
HOST_BYTES_A_CELL, GPU_BYTES_A_CELL = 40, 8


@dataclass(frozen=True)
class NeuralModel(Model):
    name: str  # also of its architecture
    license: str
    max_context: int = WHOLE_POOL

    def version(self, task: str) -> Hashable:
        DEEP.require(self.name)
        return None

    def describe(self) -> dict[str, object]:
        return {"commercial_use": True, "installed": DEEP.is_installed}

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        set_stage("training on the context")
        return fit_any_classes(partial(self._fit, options), CLASSES_AT_ONCE, data)

    def _fit(self, options: Options, data: TrainingSet) -> NeuralPredictor:
        """Each network stops early on a fold of its own, so together they learn from every row."""
        torch = import_torch()
        from tabfm_sql.models.neural.training import Trainer
        from tabfm_sql.models.tabfm.loading import choose_device, free_bytes

        limit_this_thread()
        device, cells = choose_device(), len(data) * data.inputs.width
        what = f"Training on {len(data):,} rows of {data.inputs.width:,} columns"
        fix = "Lower max_context, or use fewer features"
        memory.require(HOST_BYTES_A_CELL * cells, what, fix)
        if device.type == "cuda":
            memory.require_within(
                free_bytes(device), GPU_BYTES_A_CELL * cells, what, fix, "CUDA memory"
            )
        preprocessing = Preprocessing.fit(data.inputs)
        sizes = _sizes(preprocessing, data)
        trainer = Trainer(self.name, sizes, preprocessing(data.inputs), data.target, device)
        splits = _splits(data, small_seed(options))
        seeds = np.random.SeedSequence(small_seed(options)).generate_state(options.members).tolist()
        threads = torch.get_num_threads() if device.type == "cpu" else 1
        if data.splitter.time is None:
            members = parallel_map(
                lambda at: trainer.stop_early(splits[at % len(splits)], seeds[at])[0],
                range(len(seeds)),
                threads,
            )
        else:
            # Every forward fold lacks the latest rows, so they only say how long to train on all.
            # It takes two, since a sudden change in one period would stop the training at once.
            stopped = parallel_map(partial(trainer.stop_early, seed=seeds[0]), splits[-2:], threads)
            rounds = max(rounds for _, rounds in stopped)
            members = parallel_map(partial(trainer.train_on_all, rounds), seeds, threads)
        weights = {key: np.stack([each[key] for each in members]) for key in members[0]}
        target = data.target
        kind = PredictorWithRows if self.name == "saint" else NeuralPredictor
        return kind(self.name, sizes, preprocessing, weights, target.task, target.scaler)


def _sizes(preprocessing: Preprocessing, data: TrainingSet) -> Sizes:
    categories, levels = preprocessing.levels.shape
    return Sizes(
        numbers=len(preprocessing.centre),
        categories=categories,
        levels=levels,
        bins=int(np.clip(np.sqrt(len(data)) / 4, 2, 32)),
        outputs=data.target.outputs,
        references=min(len(data), MAX_REFERENCES),
    )


def _splits(data: TrainingSet, seed: int) -> list[Split]:
    """A large context has more folds, so that it holds out a smaller share of its rows."""
    folds = int(np.clip(len(data) // MAX_HELD_OUT_ROWS, FOLDS, MAX_FOLDS))
    splits = data.splitter.split_somehow(data.target, folds, seed)
    return [Split(train, subsample(test, MAX_HELD_OUT_ROWS, seed)) for train, test in splits]


DEEP_MODELS = [
    NeuralModel("mlp", "Apache-2.0"),
    NeuralModel("tabnet", "MIT"),
    NeuralModel("saint", "Apache-2.0"),
    NeuralModel("ft-transformer", "Apache-2.0"),
]
