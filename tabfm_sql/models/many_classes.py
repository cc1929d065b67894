"""More classes than a model's head has: predict a group of similar classes, then within it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, Standardiser
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import CLASSIFICATION, Prediction, Target
from tabfm_sql.models.base import CandidateScore, Fit, Predictor

# A row that is less likely than this to be in a group shares that chance by the classes' sizes.
NEGLIGIBLE = 5e-5


def fit_any_classes(fit: Fit, most: int, data: TrainingSet) -> Predictor:
    """``fit`` is never given more than ``most`` classes."""
    return CoarseToFine(fit, most, data) if data.target.outputs > most else fit(data)


class CoarseToFine(Predictor):
    """A tree of predictors, each fitted on the context rows of its own classes."""

    def __init__(self, fit: Fit, most: int, data: TrainingSet) -> None:
        inputs, target = data.inputs, data.target
        self._shares = target.mean()
        self._group_of = np.arange(target.outputs)
        if target.outputs > most:
            self._group_of = _group_similar(_profiles(inputs, target), most)
        groups = int(self._group_of.max()) + 1
        row_group = self._group_of[target.values]

        self._columns = inputs.varying()
        self.head = None
        coarse = self._coarse(inputs)
        if len(self._columns) or coarse.has_encodings:
            self.head = fit(
                TrainingSet(coarse, Target.of_classes(row_group, groups), data.splitter)
            )
        self._children: dict[int, CoarseToFine] = {}
        for group in np.flatnonzero(np.bincount(self._group_of) > 1).tolist():
            rows, classes = np.flatnonzero(row_group == group), self._classes_in(group)
            self._children[group] = CoarseToFine(fit, most, data.take(rows, classes))

    def predict(self, inputs: Inputs) -> Prediction:
        return Prediction(CLASSIFICATION, self._probabilities(inputs))

    def scores(self) -> list[CandidateScore]:
        """Those at telling the groups of classes apart."""
        return self.head.scores() if self.head else []

    def _probabilities(self, inputs: Inputs, reach: Floats | None = None) -> Floats:
        """``reach`` is each row's probability of being among these classes at all."""
        probs = np.tile(self._shares, (len(inputs.x), 1))
        if self.head is None or len(probs) == 0:
            return probs
        of_group = self.head.predict(self._coarse(inputs)).values
        probs /= np.bincount(self._group_of, self._shares)[self._group_of]
        for group, child in self._children.items():
            chance = of_group[:, group] * (1 if reach is None else reach)
            rows, classes = np.flatnonzero(chance > NEGLIGIBLE), self._classes_in(group)
            within = child._probabilities(inputs.take(rows, classes), chance[rows])
            probs[np.ix_(rows, classes)] = within
        return probs * of_group[:, self._group_of]

    def _classes_in(self, group: int) -> Ints:
        return np.flatnonzero(self._group_of == group)

    def _coarse(self, inputs: Inputs) -> Inputs:
        merge = np.eye(self._group_of.max() + 1)[self._group_of]
        encodings = tuple(part @ merge for part in inputs.encodings)
        return replace(inputs, encodings=encodings).only(self._columns)


def _profiles(inputs: Inputs, target: Target) -> Floats:
    """[classes, columns]: classes lie close where their rows are hard to tell apart."""
    members = target.matrix()
    z = Standardiser(inputs.x)(inputs.x, limit=4)
    means = members.T @ z / members.sum(0)[:, None]
    return np.asarray(means / ((z - means[target.values]).std(0) + 0.1))


def _group_similar(profiles: Floats, most: int) -> Ints:
    """Each class's group, from as few equal groups as keep the tree at its least depth."""
    depth = math.ceil(math.log(len(profiles), most) - 1e-9)
    count = min(most, math.ceil(len(profiles) ** (1 / depth)))
    group_of = np.empty(len(profiles), np.int64)
    for group, classes in enumerate(_halve(profiles, np.arange(len(profiles)), count)):
        group_of[classes] = group
    return group_of


def _halve(profiles: Floats, classes: Ints, parts: int) -> list[Ints]:
    """Cut across the direction in which the classes differ most, until there are ``parts``."""
    if parts == 1:
        return [classes]
    centred = profiles[classes] - profiles[classes].mean(0)
    if centred.size:
        direction = np.linalg.svd(centred, full_matrices=False)[2][0]
        classes = classes[np.argsort(centred @ direction, kind="stable")]
    first = parts // 2
    cut = round(len(classes) * first / parts)
    return _halve(profiles, classes[:cut], first) + _halve(profiles, classes[cut:], parts - first)
