"""Amazon's Chronos-2, run by its own package. It forecasts series, and predicts no other rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.errors import ArgumentError, CheckpointError
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.models.hub import Repository
from tabfm_sql.models.openmp import import_torch
from tabfm_sql.names import quote_text
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.extras import Extra
from tabfm_sql.runtime.files import Stamp, file_stamp
from tabfm_sql.runtime.progress import set_stage
from tabfm_sql.runtime.threads import on_device_thread
from tabfm_sql.series.panel import Panel, Series

FILES = ("config.json", "model.safetensors")
EXTRA = Extra("chronos", ("chronos",))
BATCH_CELLS = 30_000  # so that a pass takes seconds on a CPU, and can be interrupted after it


class SeriesModel(Model):
    """A model that reads series as they are."""

    @abstractmethod
    def forecast(self, panel: Panel, horizon: int, levels: Floats) -> tuple[Floats, Floats]:
        """The forecasts [series, horizon], and their quantiles [series, horizon, levels]."""

    def check(self, options: Options) -> None:
        raise self._no_tables()

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        raise self._no_tables()

    def _no_tables(self) -> ArgumentError:
        return ArgumentError(
            f"Model {quote_text(self.name)} only forecasts series. Pass it to AI_FORECAST or "
            "AI_BACKTEST, or use a model such as 'auto'."
        )


@dataclass(frozen=True)
class Chronos(SeriesModel):
    source: Repository
    name: str = "chronos-2"
    license: str = "Apache-2.0"
    max_context: int = 8192

    def offline(self) -> Chronos:
        return replace(self, source=replace(self.source, may_download=False))

    def version(self, task: str) -> Hashable:
        EXTRA.require(self.name)
        return self.source.revision

    def describe(self) -> dict[str, object]:
        files = [*map(self.source.cached, FILES)]
        return {
            "commercial_use": True,
            "size_bytes": files[-1] and files[-1].stat().st_size,
            "downloaded": all(files),
            "installed": EXTRA.is_installed,
        }

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterator[Path]:
        for file in FILES:
            yield (not again and self.source.cached(file)) or self.source.download(file, again)

    def forecast(self, panel: Panel, horizon: int, levels: Floats) -> tuple[Floats, Floats]:
        import_torch()
        from safetensors import SafetensorError

        from tabfm_sql.models.tabfm.loading import choose_device

        set_stage("loading the weights")
        *_, weights = self.pull(None, accept_license=False, again=False)
        try:
            pipeline = _load(weights.parent, file_stamp(weights), str(choose_device()))
        except (SafetensorError, OSError) as error:
            message = f"{weights.parent} is damaged. Run `{self.source.command} --again`."
            raise CheckpointError(message) from error
        set_stage("forecasting the series")
        panel = panel.of(series.tail(self.max_context) for series in panel.series)
        means = np.empty((len(panel), horizon))
        quantiles = np.empty((*means.shape, len(levels)))
        for rows, block in panel.blocks(horizon, BATCH_CELLS):
            check_cancelled()
            inputs = [_inputs(block, series, horizon) for series in block.series]
            found = on_device_thread(pipeline.predict_quantiles, inputs, horizon, levels.tolist())
            quantiles[rows], means[rows] = ([each[0].numpy() for each in part] for part in found)
        return means, quantiles


@lru_cache(maxsize=1)
def _load(folder: Path, stamp: Stamp, device: str) -> Any:
    from chronos import Chronos2Pipeline
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    return Chronos2Pipeline.from_pretrained(str(folder), device_map=device)


def _inputs(panel: Panel, series: Series, horizon: int) -> dict[str, Any]:
    """As the package takes one series. It encodes categories itself, if they come as text."""
    known = panel.of([series]).covariates(horizon)[0].T
    columns = {
        f"{at:04}": column.astype(str) if is_category else column
        for at, (column, is_category) in enumerate(zip(known, panel.is_category, strict=True))
    }
    return {
        "target": series.values,
        "past_covariates": {name: column[:-horizon] for name, column in columns.items()},
        "future_covariates": {name: column[-horizon:] for name, column in columns.items()},
    }


CHRONOS = Chronos(
    Repository("amazon/chronos-2", "915ec4364a8c2ad819c5cbfaf17fb092943969b0", known_as="chronos-2")
)
