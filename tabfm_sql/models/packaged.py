"""TabPFN and TabICL, run by their own packages on weights that we fetch.

Each package is handed a file that exists, so neither opens a connection of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tabfm_sql.arrays import Floats
from tabfm_sql.errors import CheckpointError
from tabfm_sql.features.labels import CLASSIFICATION, REGRESSION, Target
from tabfm_sql.features.plan import Inputs
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.hub import Repository, file_sha256
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.trained import Fitted, require_extra, small_seed
from tabfm_sql.options import Options

MOST_CLASSES = 10  # which every checkpoint of both packages can tell apart at once
_sha256 = cache(file_sha256)


@dataclass(frozen=True)
class PackagedModel:
    name: str  # also of its package
    source: Repository
    classifier: str  # the files; their names carry a date, and so pin the weights
    regressor: str
    build: Callable[..., Any]
    license: str
    max_context: int = 10_000
    is_light: bool = False

    @property
    def files(self) -> dict[str, str]:
        return {CLASSIFICATION: self.classifier, REGRESSION: self.regressor}

    def offline(self) -> PackagedModel:
        return replace(self, source=replace(self.source, may_download=False))

    def version(self, task: str) -> Hashable:
        require_extra(self.name)
        self.source.check_license()
        return self.files[task]

    def weights_sha256(self, task: str) -> str:
        return _sha256(self._weights(task).resolve())  # the hub names a file for its content

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterator[Path]:
        if accept_license and self.source.restricted_as:
            self.source.accept_license()
        self.source.check_license()
        files = dict.fromkeys([self.files[task]] if task else self.files.values())
        return (self.source.download(file, again) for file in files)

    def fit(self, inputs: Inputs, target: Target, options: Options) -> Predictor:
        from tabfm_sql.models.tabfm.loading import choose_device

        weights = self._weights(CLASSIFICATION if target.classes else REGRESSION)
        self._check(weights)
        shared = {
            "model_path": weights,
            "n_estimators": options.n_ensembles,
            "random_state": small_seed(options),
            "device": str(choose_device()),
        }

        def fit(inputs: Inputs, target: Target) -> Predictor:
            read = Native(inputs)
            estimator = self.build(target, read, options.precision == "fp32", **shared)
            return _OneAtATime(estimator, read, inputs, target)

        return fit_any_classes(fit, MOST_CLASSES, inputs, target)

    def _weights(self, task: str) -> Path:
        return self.source.cached(self.files[task]) or self.source.download(self.files[task])

    def _check(self, weights: Path) -> None:
        from zipfile import BadZipFile, ZipFile

        from safetensors import SafetensorError, safe_open

        try:  # both formats list their contents in a way that a cut file cannot satisfy
            with safe_open(weights, "pt") if weights.suffix == ".safetensors" else ZipFile(weights):
                pass
        except (SafetensorError, BadZipFile) as error:
            raise CheckpointError(
                f"{weights} is damaged. Run `{self.source.command} --again`."
            ) from error


class _OneAtATime(Fitted):
    """Both packages keep the state of a pass in the estimator, and one pass uses every core."""

    _pass = threading.Lock()

    def predict(self, inputs: Inputs) -> Floats:
        with self._pass:
            return super().predict(inputs)


def _tabpfn(target: Target, read: Native, is_exact: bool, **shared: Any) -> Any:
    import torch
    from tabpfn import TabPFNClassifier, TabPFNRegressor

    return (TabPFNClassifier if target.classes else TabPFNRegressor)(
        categorical_features_indices=read.categories,
        fit_mode="fit_with_cache",
        ignore_pretraining_limits=True,  # max_context is the limit, on a CPU too
        inference_precision=torch.float32 if is_exact else "auto",
        kv_cache_precision="auto" if is_exact else None,
        **shared,
    )


def _tabicl(target: Target, read: Native, is_exact: bool, **shared: Any) -> Any:
    from tabicl import TabICLClassifier, TabICLRegressor

    return (TabICLClassifier if target.classes else TabICLRegressor)(
        kv_cache=True, allow_auto_download=False, use_amp=False if is_exact else "auto", **shared
    )


TABPFN = PackagedModel(
    "tabpfn",
    Repository("Prior-Labs/tabpfn_3_5", "main", restricted_as="tabpfn"),
    classifier="tabpfn-v3.5-20260909.safetensors",
    regressor="tabpfn-v3.5-20260909.safetensors",
    build=_tabpfn,
    license="Prior Labs' TabPFN-3.5 licence (non-commercial)",
)
TABICL = PackagedModel(
    "tabicl",
    Repository("jingang/TabICL", "main", known_as="tabicl"),
    classifier="tabicl-classifier-v2-20260212.ckpt",
    regressor="tabicl-regressor-v2-20260212.ckpt",
    build=_tabicl,
    license="BSD-3-Clause",
)
