"""Which models `auto` tries, behind the model interface."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.errors import ArgumentError
from tabfm_sql.models.auto.blend import FEW_ROWS, Blend
from tabfm_sql.models.auto.boosting import BAGGED_ROWS, grow_trees, try_trees
from tabfm_sql.models.auto.gaussian_process import try_gaussian_process
from tabfm_sql.models.auto.logistic import try_logistic
from tabfm_sql.models.auto.naive_bayes import try_naive_bayes
from tabfm_sql.models.auto.quick import QuickAuto
from tabfm_sql.models.auto.small_network import try_small_network
from tabfm_sql.models.base import WHOLE_POOL, Model, Predictor
from tabfm_sql.models.classical.linear import try_linear
from tabfm_sql.models.classical.trained import CLASSES_AT_ONCE
from tabfm_sql.models.classical.trees import LIGHTGBM
from tabfm_sql.models.cross_validation import Candidate, CrossValidation
from tabfm_sql.models.estimator import small_seed
from tabfm_sql.models.extrapolation import Guarded
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.options import Options, sql_value
from tabfm_sql.runtime.progress import set_stage

LINEAR_ROWS = 50_000
GAUSSIAN_ROWS = 5000  # past this, the small network does its job at less cost
# On a large pool of more columns than this, further members of the network cost more than they add.
WIDE_COLUMNS = 50
NETWORK_TRUST = 5  # how many times another candidate's weight the network is expected to earn
# Target encodings carry the signal if they bring the error below this share of that without them.
# A large pool has rows enough for trees to add to them, unless little of the error is left.
ENCODED_SHARE, LITTLE_LEFT = 0.9, 0.2
OWN: dict[str, Callable[[CrossValidation], Candidate]] = {
    "gaussian process": try_gaussian_process,
    "linear": partial(try_linear, most=LINEAR_ROWS),
    "small network": try_small_network,
    "boosted trees": partial(grow_trees, randomised=False),
    "randomised trees": partial(grow_trees, randomised=True),
}
DEFAULTS = ["tabfm-mini", *OWN]


@dataclass(frozen=True)
class Auto(Model):
    network: Model  # one that anyone may use, and that is never downloaded
    name: str = "auto"
    license: str = "Apache-2.0"
    max_context: int = WHOLE_POOL
    # What `candidates` lists: the names of members that only auto has, and whole models.
    own: tuple[str, ...] = ()
    others: tuple[Model, ...] = ()
    stacks_contexts = True
    has_candidates = True
    is_ours = True

    def version(self, task: str) -> Hashable:
        return tuple(model.version(task) for model in (self.network, *self.others))

    def weights_sha256(self, task: str) -> str | None:
        """Of several pretrained candidates, the hash of their hashes."""
        models = self.others if self.own or self.others else (self.network,)
        hashes = [*filter(None, (model.weights_sha256(task) for model in models))]
        if len(hashes) > 1:
            return hashlib.sha256("".join(hashes).encode()).hexdigest()
        return next(iter(hashes), None)

    def describe(self) -> dict[str, object]:
        uses = [model.describe().get("commercial_use") for model in self.others]
        commercial_use = False if False in uses else None if None in uses else True
        return self.network.describe() | {"commercial_use": commercial_use}

    def among(self, names: Sequence[str], find_model: Callable[[str], Model]) -> Auto:
        """With these candidates in place of its own list, and under their licences too."""
        own = {name: name.strip().lower() for name in names if name.strip().lower() in OWN}
        found = {m.name: m for m in (find_model(name) for name in names if name not in own)}
        if any(isinstance(model, Auto) for model in found.values()):
            raise ArgumentError(
                f"candidates cannot have 'auto'. List its own by name: {sql_value(DEFAULTS)}."
            )
        others = tuple(
            self.network if name == self.network.name else m for name, m in found.items()
        )
        licenses = dict.fromkeys(filter(None, (model.license for model in (self, *others))))
        return replace(
            self, own=tuple(sorted({*own.values()})), others=others, license="; ".join(licenses)
        )

    def for_every_column(self) -> Model:
        return QuickAuto()

    def on(self, backend: Any) -> Auto:
        return replace(self, network=self.network.on(backend))

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        set_stage("trying models on held-out context rows")
        blend: Predictor | None = None
        if self.own or self.others:
            blend = fit_any_classes(partial(self._blend_of_listed, options), CLASSES_AT_ONCE, data)
        elif data.target.outputs > CLASSES_AT_ONCE and data.inputs.has_encodings:
            blend = _blend_of_encodings(CrossValidation(data, small_seed(options)))
        blend = blend or fit_any_classes(partial(self._blend, options), CLASSES_AT_ONCE, data)
        return Guarded(blend, data, extends_trends=True)

    def scout(self, data: TrainingSet, options: Options) -> Predictor:
        model = self.network if len(data) <= self.network.max_context else LIGHTGBM
        return Guarded(model.scout(data, options), data, extends_trends=True)

    def _blend(self, options: Options, data: TrainingSet) -> Blend:
        cv, rows = CrossValidation(data, small_seed(options)), len(data)
        if rows > BAGGED_ROWS and data.inputs.width > WIDE_COLUMNS:
            options = replace(options, n_ensembles=options.n_ensembles or 1)
        candidates = {self.network.name: _try_model(self.network, cv, options)}
        if rows <= GAUSSIAN_ROWS:
            candidates["gaussian process"] = try_gaussian_process(cv)
        if data.target.outputs > 2 and data.inputs.has_encodings:
            candidates["naive bayes"] = try_naive_bayes(cv)
        if rows > FEW_ROWS:  # with fewer, these add nothing to the two above
            candidates["linear"] = try_linear(cv, LINEAR_ROWS)
            if rows > self.network.max_context:
                candidates["small network"] = try_small_network(cv)
            candidates |= try_trees(cv, candidates.values())
        # On a large pool, a model that slows every query row down has to earn its place.
        slow = [self.network.name, "gaussian process"]
        slow += ["linear", "small network"] * (rows > BAGGED_ROWS)
        set_stage("training on the context")
        return Blend(candidates, cv, slow if rows > self.network.max_context else [])

    def _blend_of_listed(self, options: Options, data: TrainingSet) -> Blend:
        cv = CrossValidation(data, small_seed(options))
        candidates = {model.name: _try_model(model, cv, options) for model in self.others}
        candidates |= {name: OWN[name](cv) for name in self.own}
        set_stage("training on the context")
        return Blend(candidates, cv, [])


def _try_model(model: Model, cv: CrossValidation, options: Options) -> Candidate:
    """A pretrained model has one member while it is scored, and is trusted more than the rest."""
    most, fit = model.max_context, partial(model.fit, options=options)
    one_member = partial(fit, options=replace(options, n_ensembles=1, ensemble=False))
    found = cv.candidate(cv.predict(one_member, most), fit, most)
    return found._replace(trust=NETWORK_TRUST) if most < WHOLE_POOL else found


def _blend_of_encodings(cv: CrossValidation) -> Blend | None:
    """All classes in one step, where a text or a column of many categories tells them apart."""
    candidates = {
        "naive bayes": try_naive_bayes(cv),
        "gaussian process": try_gaussian_process(cv, reads_encodings=False),
    }
    encoded, plain = (cv.error(each.held_out) for each in candidates.values())
    guess = cv.error(np.tile(cv.data.target.mean(), (len(cv.rows), 1)))
    is_large = len(cv.data) > BAGGED_ROWS
    if encoded > ENCODED_SHARE * plain or (is_large and encoded > LITTLE_LEFT * guess):
        return None
    return Blend(candidates | try_logistic(cv), cv, ["gaussian process"])
