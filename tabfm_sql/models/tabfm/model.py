"""A TabFM checkpoint behind the model interface. torch is imported only once it is needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tabfm_sql import settings
from tabfm_sql.errors import ArgumentError
from tabfm_sql.features.labels import CLASSIFICATION, REGRESSION, Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.models.digest import file_sha256
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.sources import CONFIG, TASKS, WEIGHTS, HubRepo, Source
from tabfm_sql.models.wide import MAX_COLUMNS
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options


@dataclass(frozen=True)
class TabFMModel:
    name: str
    source: Source
    max_context: int = 10_000
    is_light: bool = False
    sampled_width: int = MAX_COLUMNS  # how many columns a member reads of a wider table
    license: str | None = None
    ensemble: bool = False  # the default of the option of that name

    def offline(self) -> TabFMModel:
        if isinstance(self.source, HubRepo):
            return replace(self, source=replace(self.source, may_download=False))
        return self

    def version(self, task: str) -> Hashable:
        """With the cluster, since a context is encoded either there or here."""
        if isinstance(self.source, HubRepo):
            self.source.check_license()
            return self.source.pinned(task), settings.cluster()
        return self.checkpoint(task), settings.cluster()

    def checkpoint(self, task: str) -> Checkpoint:
        """Downloads it if need be."""
        repair = self.source.command if isinstance(self.source, HubRepo) else None
        return Checkpoint.open(self.source.fetch(task), task, repair)

    def weights_sha256(self, task: str) -> str:
        checkpoint = self.checkpoint(task)
        return file_sha256(checkpoint.weights, checkpoint.stamp)

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterator[Path]:
        """Downloads and checks ``task``'s weights, or those of each task that there are."""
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

    def fit(self, inputs: Inputs, target: Target, options: Options) -> Predictor:
        from tabfm_sql.models.tabfm.ensemble import fit_ensemble

        checkpoint = self.checkpoint(CLASSIFICATION if target.classes else REGRESSION)
        if options.ensemble is None:
            options = replace(options, ensemble=self.ensemble)
        return fit_ensemble(checkpoint, inputs, target, options, self.sampled_width)


def check_ensemble(model: Model, options: Options) -> None:
    if options.ensemble and not isinstance(model, TabFMModel):
        raise ArgumentError(
            f"ensemble := true is a preset for TabFM checkpoints, and {quote_text(model.name)} is "
            "not one. Leave ensemble out, or use a model such as 'tabfm-mini'."
        )
