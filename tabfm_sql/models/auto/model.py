"""Which models `auto` tries, behind the model interface."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.models.auto.blend import Blend
from tabfm_sql.models.auto.boosting import BAGGED_ROWS, try_trees
from tabfm_sql.models.auto.gaussian_process import try_gaussian_process
from tabfm_sql.models.base import WHOLE_POOL, Model, Predictor
from tabfm_sql.models.classical.linear import try_linear
from tabfm_sql.models.classical.trained import CLASSES_AT_ONCE
from tabfm_sql.models.classical.trees import LIGHTGBM
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.estimator import small_seed
from tabfm_sql.models.extrapolation import Guarded
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.options import Options
from tabfm_sql.runtime.progress import set_stage

LINEAR_ROWS = 50_000
TREE_ROWS = 12  # with fewer, trees barely split, and too few are held out to show it


@dataclass(frozen=True)
class Auto(Model):
    network: Model  # one that anyone may use, and that is never downloaded
    name: str = "auto"
    license: str = "Apache-2.0"
    max_context: int = WHOLE_POOL
    has_candidates = True
    is_ours = True

    def version(self, task: str) -> Hashable:
        return self.network.version(task)

    def weights_sha256(self, task: str) -> str | None:
        return self.network.weights_sha256(task)

    def describe(self) -> dict[str, object]:
        return self.network.describe()

    def on(self, backend: Any) -> Auto:
        return replace(self, network=self.network.on(backend))

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        blend = fit_any_classes(partial(self._blend, options), CLASSES_AT_ONCE, data)
        return Guarded(blend, data, extends_trends=True)

    def scout(self, data: TrainingSet, options: Options) -> Predictor:
        model = self.network if len(data) <= self.network.max_context else LIGHTGBM
        return Guarded(model.scout(data, options), data, extends_trends=True)

    def _blend(self, options: Options, data: TrainingSet) -> Blend:
        set_stage("trying models on held-out context rows")
        cv, rows = CrossValidation(data, small_seed(options)), len(data)
        candidates = {self.network.name: self._try_network(cv, options)}
        if rows >= TREE_ROWS:
            candidates |= try_trees(cv)
        candidates["linear"] = try_linear(cv, LINEAR_ROWS)
        if rows <= BAGGED_ROWS:  # past that, it costs much and adds little
            candidates["gaussian process"] = try_gaussian_process(cv)
        # On a large pool, a model that slows every query row down has to earn its place.
        slow = [self.network.name, "linear" if rows > BAGGED_ROWS else "gaussian process"]
        set_stage("training on the context")
        return Blend(candidates, cv, slow if rows > self.network.max_context else [])

    def _try_network(self, cv: CrossValidation, options: Options) -> Candidate:
        most, fit = self.network.max_context, partial(self.network.fit, options=options)
        one_member = partial(fit, options=replace(options, n_ensembles=1))
        return cv.candidate(cv.predict(one_member, most), fit, most)
