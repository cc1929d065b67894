"""Which models `auto` tries, behind the model interface."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

from tabfm_sql import activity
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.auto.blend import Blend, Score
from tabfm_sql.models.auto.boosting import BAGGED_ROWS, try_trees
from tabfm_sql.models.auto.kernel import try_kernel
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.models.linear import try_linear
from tabfm_sql.models.many_classes import CoarseToFine, fit_any_classes
from tabfm_sql.models.trained import MOST_CLASSES, WHOLE_POOL, small_seed
from tabfm_sql.models.trials import Trials, Tried
from tabfm_sql.options import Options

LINEAR_ROWS = 50_000
TREE_ROWS = 12  # with fewer, trees barely split, and too few are held out to show it


@dataclass(frozen=True)
class Auto:
    network: Model  # one that anyone may use, and that is never downloaded
    name: str = "auto"
    license: str = "Apache-2.0"
    max_context: int = WHOLE_POOL
    is_light: bool = False

    def version(self, task: str) -> Hashable:
        return self.network.version(task)

    def weights_sha256(self, task: str) -> str | None:
        return self.network.weights_sha256(task)

    def fit(self, inputs: Inputs, target: Target, options: Options) -> Predictor:
        return fit_any_classes(partial(self._blend, options), MOST_CLASSES, inputs, target)

    def _blend(self, options: Options, inputs: Inputs, target: Target) -> Blend:
        activity.stage("trying models on held-out context rows")
        trials = Trials(inputs, target, small_seed(options))
        tried = {self.network.name: self._try_network(inputs, trials, options)}
        if trials.size >= TREE_ROWS:
            tried |= try_trees(inputs, trials)
        tried["linear"] = try_linear(inputs, trials, LINEAR_ROWS)
        if trials.size <= BAGGED_ROWS:  # past that, it costs much and adds little
            tried["gaussian process"] = try_kernel(inputs, trials)
        # On a large pool, a model that slows every query row down has to earn its place.
        slow = [self.network.name, "linear" if trials.size > BAGGED_ROWS else "gaussian process"]
        activity.stage("training on the context")
        return Blend(tried, trials, slow if trials.size > self.network.max_context else [])

    def _try_network(self, inputs: Inputs, trials: Trials, options: Options) -> Tried:
        most, fit = self.network.max_context, partial(self.network.fit, options=options)
        one_member = partial(fit, options=replace(options, n_ensembles=1))
        held_out = trials.held_out(one_member, inputs, most)
        return Tried(held_out, partial(trials.fit, fit, inputs, most), min(most, trials.size))


def scores_of(predictor: Predictor | None) -> list[Score]:
    """Of many classes, the scores at telling their groups apart."""
    if isinstance(predictor, CoarseToFine):
        predictor = predictor.head
    return predictor.scores if isinstance(predictor, Blend) else []
