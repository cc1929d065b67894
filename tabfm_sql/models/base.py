"""What the rest of the product knows of a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from tabfm_sql.arrays import Floats
from tabfm_sql.features.labels import Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.options import Options
from tabfm_sql.support.selection import Budget


class Predictor(Protocol):
    """A model that has read a context."""

    @property
    def nbytes(self) -> int: ...

    def predict(self, inputs: Inputs) -> Floats:
        """[rows, classes] probabilities, or [rows, 1] amounts. Rows do not affect each other."""


Fit = Callable[[Inputs, Target], Predictor]


class Model(Budget, Hashable, Protocol):
    @property
    def name(self) -> str: ...

    @property
    def license(self) -> str | None: ...

    def version(self, task: str) -> Hashable:
        """Changes whenever the weights do. Refuses, without loading them, if they are unusable."""

    def weights_sha256(self, task: str) -> str | None:
        """None for a model without pretrained weights."""

    def fit(self, inputs: Inputs, target: Target, options: Options) -> Predictor:
        """``target`` has at least two different values."""


@runtime_checkable
class Pretrained(Protocol):
    """A model whose weights may have to be downloaded."""

    def offline(self) -> Self:
        """The same model, which refuses to download anything."""

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterator[Path]: ...
