"""One partition's fitted models as a ZIP file, whose members are decoded as rows need them."""

from __future__ import annotations

import io
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tabfm_sql.errors import ArgumentError
from tabfm_sql.fitted.contexts import CachedPredictor
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.routing import Regime, Routing
from tabfm_sql.fitted.storage.classes import HOLD_ROWS
from tabfm_sql.fitted.storage.codec import Encoder, NotStorableError, Recipe, decode
from tabfm_sql.fitted.storage.stand_ins import stand_in_for
from tabfm_sql.fitted.storage.weights import Pretrained, Weights, recipe_for
from tabfm_sql.names import quote_text
from tabfm_sql.runtime.cache import FITTED_MODELS, PREDICTORS


class OnlyPickleError(ArgumentError):
    """The model has no stored form."""


def _member(regime: Regime) -> str:
    return f"{'new' if regime.is_new else 'known'} {'later' if regime.is_later else 'within'}"


class StateWriter:
    def __init__(self, routing: Routing) -> None:
        self.weights: Weights = {}
        self._members: dict[str, bytes] = {}
        self._encoder = Encoder(self._substitute)
        self._predictors: dict[Hashable, str] = {}  # regimes may share one
        self._members["routing"] = self._encoder.encode(routing)

    @property
    def holds_rows(self) -> bool:
        return bool(self._encoder.classes & HOLD_ROWS)

    def add(self, regime: Regime, fitted: FittedModel, provenance: dict[str, Any] | None) -> None:
        try:
            self._members[_member(regime)] = self._encoder.encode((fitted, provenance))
        except NotStorableError as error:
            raise OnlyPickleError(
                f"Model {quote_text(fitted.name)} could be stored only as a pickle, which would "
                f"let a table run code: {error} has no other form. Write distill := true to store "
                "a student of it."
            ) from error

    def to_bytes(self) -> bytes:
        with ZipFile(sink := io.BytesIO(), "w") as file:
            for name, raw in self._members.items():
                file.writestr(ZipInfo(name), raw, ZIP_DEFLATED, compresslevel=1)
        return sink.getvalue()

    def _substitute(self, item: object) -> object | None:
        if not isinstance(item, CachedPredictor):
            return recipe_for(item, self.weights) or stand_in_for(item)
        if item.part not in self._predictors:
            name = self._predictors[item.part] = f"predictor {len(self._predictors)}"
            self._members[name] = self._encoder.encode(item.get())
        return Recipe("predictor", (self._predictors[item.part],))


class StoredPartition:
    """Stands where a `Fitter` would. What it decodes goes into the caches, under ``key``."""

    def __init__(self, state: bytes, key: Hashable, pretrained: Pretrained) -> None:
        self._state, self._key, self._pretrained = state, key, pretrained
        self.routing: Routing = self._decode("routing")

    def fitted(self, regime: Regime) -> FittedModel:
        return self._of(regime)[0]

    def provenance(self, regime: Regime) -> dict[str, Any]:
        return self._of(regime)[1]

    def _of(self, regime: Regime) -> tuple[FittedModel, dict[str, Any]]:
        return FITTED_MODELS.get(self._key, partial(self._decode, _member(regime)), regime)

    def _decode(self, member: str) -> Any:
        with ZipFile(io.BytesIO(self._state)) as file:
            raw = file.read(member)
        builders: dict[str, Callable[..., Any]] = {
            "predictor": lambda name: CachedPredictor(
                PREDICTORS, self._key, name, partial(self._decode, name)
            ),
            "network": self._pretrained.network,
            "package": self._pretrained.package,
        }
        return decode(raw, builders)
