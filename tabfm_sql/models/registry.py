"""From the model argument to a model."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabfm_sql.errors import ArgumentError
from tabfm_sql.models.adapters.chronos import CHRONOS
from tabfm_sql.models.adapters.packaged import KUMO, KUMO_SMALL, TABICL, TABPFN
from tabfm_sql.models.adapters.registered import RegisteredModel
from tabfm_sql.models.auto.model import Auto
from tabfm_sql.models.base import Model
from tabfm_sql.models.classical.linear import LINEAR
from tabfm_sql.models.classical.trees import CATBOOST, LIGHTGBM, XGBOOST
from tabfm_sql.models.neural.model import DEEP_MODELS
from tabfm_sql.models.tabfm.model import TabFMModel
from tabfm_sql.models.tabfm.sources import TABFM_LICENSE, Folder, HubRepo, Source
from tabfm_sql.names import quote_text, suggest

GOOGLE_LICENSE = "Google's TabFM licence (non-commercial)"

MINI = TabFMModel(
    "tabfm-mini",
    Folder(Path(__file__).parent.parent / "weights" / "tabfm-mini"),
    max_context=2048,
    is_light=True,
    is_ours=True,
    sampled_width=48,
    license="Apache-2.0",
)
TABFM_1_1 = TabFMModel(
    "tabfm-1.1",
    HubRepo(
        "google/tabfm-1.1.0-pytorch",
        "d7cfd3b8d184d7c8fed4210aeba9e1c967d45f2a",
        known_as="tabfm-1.1",
        restricted_as=TABFM_LICENSE,
        sizes={"classification": 820_550_772, "regression": 824_695_714},
    ),
    license=GOOGLE_LICENSE,
)
TABFM_1_0 = TabFMModel(
    "tabfm-1.0",
    HubRepo(
        "google/tabfm-1.0.0-pytorch",
        "77cb9cc1b4fd3a9c77fbb9552c218200bb4dab83",
        known_as="tabfm-1.0",
        restricted_as=TABFM_LICENSE,
        sizes={"classification": 6_557_888_408, "regression": 6_591_243_724},
    ),
    license=GOOGLE_LICENSE,
)
TABFM_ENSEMBLE = replace(TABFM_1_1, name="tabfm-ensemble", ensemble=True)
NAMED: dict[str, Model] = {
    "tabfm-mini": MINI,
    "auto": Auto(replace(MINI, is_ours=False)),
    "tabfm": TABFM_1_1,
    **{model.name: model for model in (TABFM_1_1, TABFM_1_0, TABFM_ENSEMBLE)},
    **{model.name: model for model in (TABPFN, TABICL, KUMO, KUMO_SMALL, CHRONOS)},
    **{model.name: model for model in (CATBOOST, LIGHTGBM, XGBOOST, LINEAR, *DEEP_MODELS)},
}


def register_model(name: str, classifier: Any, regressor: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise ArgumentError(
            f"A model's name has letters, digits, '_', '.' and '-', as 'forest' does, not {name!r}."
        )
    key = name.lower()
    if key in NAMED and not isinstance(NAMED[key], RegisteredModel):
        raise ArgumentError(f"Model {quote_text(key)} is built in. Choose another name.")
    NAMED[key] = RegisteredModel.of(key, classifier, regressor)


def find_model(name: str, has_external_access: Callable[[], bool] = lambda: True) -> Model:
    """Without external access, no path is looked at and nothing will be downloaded."""
    if model := NAMED.get(name.strip().lower()):
        offline = model.offline()
        return model if offline is model or has_external_access() else offline
    if not has_external_access():
        raise ArgumentError(
            f"Model {quote_text(name)} is not built in, and enable_external_access is off, "
            f"so no folder or hub is read. {suggest(name, NAMED)}"
        )
    source: Source
    if name.startswith("hf://"):
        source = HubRepo.parse(name)
    elif os.path.isdir(os.path.expanduser(name)):
        source = Folder(Path(name).expanduser().resolve())
    else:
        raise ArgumentError(
            f"Model {quote_text(name[:200])} is not a known name, a checkpoint folder or "
            f"hf://owner/repo. {suggest(name, NAMED)}"
        )
    return TabFMModel(name, source)
