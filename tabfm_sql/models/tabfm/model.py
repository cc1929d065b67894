"""A TabFM checkpoint behind the model interface. torch is imported only once it is needed."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.target import TASKS
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.models.extrapolation import Guarded
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.models.tabfm.backend import Backend, MemberInputs
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.ensemble import Ensemble
from tabfm_sql.models.tabfm.local_backend import LocalBackend
from tabfm_sql.models.tabfm.sources import CONFIG, WEIGHTS, HubRepo, Source
from tabfm_sql.models.tabfm.wide import MAX_COLUMNS
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.files import file_sha256


@dataclass(frozen=True)
class TabFMModel(Model):
    name: str
    source: Source
    max_context: int = 10_000
    is_light: bool = False
    sampled_width: int = MAX_COLUMNS  # how many columns a member reads of a wider table
    license: str | None = None
    ensemble: bool = False  # the default of the option of that name
    is_ours: bool = False
    backend: Backend = field(default_factory=LocalBackend)
    stacks_contexts = True

    def check(self, options: Options) -> None:
        """It takes every option."""

    def on(self, backend: Backend) -> TabFMModel:
        return replace(self, backend=backend)

    def offline(self) -> TabFMModel:
        if isinstance(self.source, HubRepo):
            return replace(self, source=replace(self.source, may_download=False))
        return self

    def version(self, task: str) -> Hashable:
        if isinstance(self.source, HubRepo):
            self.source.check_license()
            return self.source.pinned(task)
        return self.checkpoint(task)

    def checkpoint(self, task: str) -> Checkpoint:
        """Downloads it if need be."""
        repair = self.source.command if isinstance(self.source, HubRepo) else None
        return Checkpoint.open(self.source.fetch(task), task, repair)

    def weights_sha256(self, task: str) -> str:
        return file_sha256(self.checkpoint(task).weights)

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterator[Path]:
        tasks = [task] if task else list(TASKS)
        source = self.source
        if isinstance(source, HubRepo):
            if accept_license and source.restricted_as:
                source.accept_license()
            source.check_license()
            tasks = [task] if task else source.tasks()
            for each in tasks if again else ():
                for name in (CONFIG, WEIGHTS):
                    source.download(f"{each}/{name}", again=True)
        return (self.checkpoint(each).weights for each in tasks)

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        checkpoint = self.checkpoint(data.target.task)
        if options.ensemble is None:
            options = replace(options, ensemble=self.ensemble)
        encode = partial(NetworkContext, self, checkpoint, options.precision)
        fit = partial(Ensemble, encode, options, self.sampled_width)
        predictor = fit_any_classes(fit, checkpoint.config.max_classes, data)
        return Guarded(predictor, data, extends_trends=False) if self.is_ours else predictor

    def describe(self) -> dict[str, object]:
        # Until torch is imported nothing is loaded, and a listing is no reason to import it.
        resident = getattr(sys.modules.get(f"{__package__}.loading"), "RESIDENT", ())
        devices = {each.checkpoint.weights.parent: str(each.device) for each in list(resident)}
        source = self.source
        folders = [source.local(task) for task in TASKS]
        if isinstance(source, HubRepo):
            size = sum(source.sizes.values())
        else:
            size = sum((folder / WEIGHTS).stat().st_size for folder in folders if folder)
        device = next((devices[folder] for folder in folders if folder in devices), None)
        return {
            "commercial_use": not (isinstance(source, HubRepo) and source.restricted_as),
            "size_bytes": size,
            "downloaded": all(folders),
            "loaded": bool(device),
            "device": device,
            "installed": True,
        }


class NetworkContext:
    """An encoded context, with what it was encoded from, which is all that AI_FIT has to store."""

    def __init__(
        self, model: TabFMModel, checkpoint: Checkpoint, precision: str, context: MemberInputs
    ) -> None:
        self.model, self.checkpoint = model, checkpoint
        self.precision, self.context = precision, context
        self._encoded = model.backend.encode(checkpoint, precision, context)

    def score(self, x: np.ndarray) -> np.ndarray:
        check_cancelled()  # so that no pass counts as brief work, however fast its device
        return self._encoded.score(x)
