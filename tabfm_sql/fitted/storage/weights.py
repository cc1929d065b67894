"""The pretrained weights of a fitted table: small ones are in it, and others named by hash."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import CheckpointError
from tabfm_sql.fitted.storage.codec import Recipe
from tabfm_sql.models.adapters.packaged import PackagedModel
from tabfm_sql.models.auto.model import Auto
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.models.registry import MINI
from tabfm_sql.models.tabfm.backend import MemberInputs, Scorer
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.model import NetworkContext, TabFMModel
from tabfm_sql.models.tabfm.sources import CONFIG, WEIGHTS, Folder
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options
from tabfm_sql.runtime.files import file_sha256
from tabfm_sql.runtime.fork import ProcessLock

MAX_CARRIED_BYTES = 32 * 10**6
_unpacking = ProcessLock()

# For each SHA-256 of weights: the `model` that has them and their `task`, or their `files` too.
Weights = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class PackageContext(Predictor):
    """Another package's predictor, with the context from which the package makes it again."""

    model: Model
    data: TrainingSet
    options: Options
    predictor: Predictor

    def predict(self, inputs: Inputs) -> Prediction:
        return self.predictor.predict(inputs)


@dataclass(frozen=True)
class KeepingContext(Model):
    """TabPFN or TabICL. They train nothing, and can save a context only as a pickle."""

    model: Model
    name: str
    license: str | None
    max_context: int

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        return PackageContext(self.model, data, options, self.model.fit(data, options))

    def version(self, task: str) -> Any:
        return self.model.version(task)

    def weights_sha256(self, task: str) -> str | None:
        return self.model.weights_sha256(task)


def storable(model: Model) -> Model:
    """The same model, whose predictors keep what a fitted table needs of them."""
    if isinstance(model, Auto):
        return replace(model, others=tuple(map(storable, model.others)))
    if isinstance(model, PackagedModel):
        return KeepingContext(model, model.name, model.license, model.max_context)
    return model


def recipe_for(item: object, weights: Weights) -> Recipe | None:
    """For a context that a pretrained model has read. Its weights are added to ``weights``."""
    if isinstance(item, PackageContext):
        task = item.data.target.task
        sha256 = item.model.weights_sha256(task) or ""
        weights[sha256] = {"model": item.model.name, "task": task}
        return Recipe("package", (sha256, item.data, item.options.given()))
    if not isinstance(item, NetworkContext):
        return None
    path, source = item.checkpoint.weights, item.model.source
    if (sha256 := file_sha256(path)) not in weights:
        entry = weights[sha256] = dict[str, Any](model=item.model.name, task=item.checkpoint.task)
        if isinstance(source, Folder) and path.stat().st_size <= MAX_CARRIED_BYTES:
            entry["files"] = {name: path.with_name(name).read_bytes() for name in (CONFIG, WEIGHTS)}
        elif isinstance(source, Folder):
            entry["model"] = str(source.root)
        elif not source.known_as:  # a branch may move on
            entry["model"] = source.pinned(item.checkpoint.task).name
    return Recipe("network", (sha256, item.precision, item.context))


class Pretrained:
    """Has each of a table's contexts read again, by the same weights as before."""

    def __init__(self, weights: Weights, find_model: Callable[[str], Model]) -> None:
        self._weights, self._find_model = weights, find_model
        # Found now, so that every statement is refused whose user lacks a licence or the access.
        self._named = {
            sha256: self._find(sha256) for sha256, entry in weights.items() if "files" not in entry
        }

    def network(self, sha256: str, precision: str, context: MemberInputs) -> Scorer:
        model, entry = self._named.get(sha256) or self._find_model(MINI.name), self._weights[sha256]
        assert isinstance(model, TabFMModel)
        checkpoint = model.checkpoint(task := entry["task"])
        if files := entry.get("files"):
            bundled = (checkpoint.weights.with_name(name).read_bytes() for name in files)
            if [*bundled] != [*files.values()]:
                checkpoint = _unpack(files[CONFIG], files[WEIGHTS], task)
        return model.backend.encode(checkpoint, precision, context)

    def package(self, sha256: str, data: TrainingSet, options: dict[str, Any]) -> Predictor:
        return self._named[sha256].fit(data, Options.parse(options))

    def _find(self, sha256: str) -> Model:
        name, task = self._weights[sha256]["model"], self._weights[sha256]["task"]
        model = self._find_model(name)
        model.version(task)
        if (found := model.weights_sha256(task)) != sha256:
            raise CheckpointError(
                f"The fitted table needs the weights of {quote_text(name)} with the SHA-256 "
                f"{sha256}, and those here have {found}. Restore them, or run AI_FIT again."
            )
        return model


@cache
def _scratch() -> TemporaryDirectory[str]:
    """It is removed when the process ends."""
    return TemporaryDirectory(prefix="tabfm-sql-")


def _unpack(config: bytes, weights: bytes, task: str) -> Checkpoint:
    """The network, and a cluster, read weights from files."""
    with _unpacking:
        folder = Path(_scratch().name, hashlib.sha256(config + weights).hexdigest())
        if not (folder / CONFIG).exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / WEIGHTS).write_bytes(weights)
            (folder / CONFIG).write_bytes(config)
    return Checkpoint.open(folder, task)
