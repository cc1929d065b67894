"""What the rest of the product knows of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options
from tabfm_sql.runtime.sizes import Shared

WHOLE_POOL = 1_000_000  # the most that max_context takes


class CandidateScore(NamedTuple):
    model: str
    error: float  # log loss or RMSE on held-out rows
    weight: float  # 0 for a candidate that was dropped


class Predictor(ABC):
    """A model that has read a context."""

    @abstractmethod
    def predict(self, inputs: Inputs) -> Prediction:
        """Rows do not affect each other."""

    def scores(self) -> list[CandidateScore]:
        """How each candidate did, for a model that tried several."""
        return []


Fit = Callable[[TrainingSet], Predictor]


class Model(Shared, ABC):
    """Subclasses are frozen dataclasses: models that compare equal share what is cached."""

    name: str
    license: str | None
    max_context: int
    is_light = False  # whether several contexts cost so little that it has them by default
    stacks_contexts = False  # whether small contexts gain by sharing passes of a network
    has_candidates = False  # whether its predictors have `scores`
    # Whether we answer for its predictions, and so keep them sound past the context's range.
    # Other people's models give what their own packages give.
    is_ours = False

    @abstractmethod
    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        """The target has at least two different values."""

    def scout(self, data: TrainingSet, options: Options) -> Predictor:
        """A cheap stand-in for `fit`, good enough to compare ways of looking at the data."""
        return self.fit(data, replace(options, n_ensembles=1, ensemble=False))

    def check(self, options: Options) -> None:
        """Refuses the options that it cannot honour."""
        if options.ensemble:
            raise ArgumentError(
                f"ensemble := true is a preset for TabFM checkpoints, and {quote_text(self.name)} "
                "is not one. Leave ensemble out, or use a model such as 'tabfm-mini'."
            )

    def version(self, task: str) -> Hashable:
        """Changes whenever the weights do. Refuses, without loading them, if they are unusable."""
        return None

    def weights_sha256(self, task: str) -> str | None:
        """None for a model without pretrained weights."""
        return None

    def describe(self) -> dict[str, object]:
        """Its columns of AI_MODELS that are no attributes. One that is left out is NULL."""
        return {"installed": True}

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterable[Path]:
        """Downloads and checks ``task``'s weights, or those of every task, and gives the files."""
        self.version(task or "classification")  # says so if its package is missing
        return ()

    def for_every_column(self) -> Model:
        """What its name stands for where each column of a table needs a model of its own."""
        return self

    def offline(self) -> Self:
        """The same model, which refuses to download anything."""
        return self

    def on(self, backend: Any) -> Self:
        """The same model, with its TabFM network, if it has one, on a `tabfm.backend.Backend`."""
        return self


class Average(Predictor):
    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self._predictors = predictors

    def predict(self, inputs: Inputs) -> Prediction:
        if len(self._predictors) == 1:
            return self._predictors[0].predict(inputs)
        each = [predictor.predict(inputs) for predictor in self._predictors]
        return Prediction(each[0].task, np.mean([one.values for one in each], axis=0))

    def scores(self) -> list[CandidateScore]:
        return self._predictors[0].scores()
