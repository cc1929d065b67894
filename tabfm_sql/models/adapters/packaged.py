"""TabPFN, TabICL and Kumo-Tabular, run by their own packages.

The weights are downloaded first. Each estimator is handed that file, and opens no connection.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from tabfm_sql import settings
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION, Prediction, Target
from tabfm_sql.errors import CheckpointError
from tabfm_sql.limits import MAX_CLASSES
from tabfm_sql.models.adapters.tabpfn_hub import TabPFNRepository
from tabfm_sql.models.base import Model, Predictor
from tabfm_sql.models.estimator import EstimatorPredictor, small_seed
from tabfm_sql.models.hub import Repository
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.openmp import import_torch, limit_this_thread
from tabfm_sql.options import Options
from tabfm_sql.runtime.environment import default_variables
from tabfm_sql.runtime.extras import Extra
from tabfm_sql.runtime.files import Stamp, file_sha256, file_stamp
from tabfm_sql.runtime.fork import ProcessLock

TABICL_HEAD_CLASSES = 10  # which its checkpoint tells apart in one pass
# Kumo-Tabular tells 11 to 72 classes apart in eight passes, and needs another for each nine more.
KUMO_CLASSES_AT_ONCE = 72


class Weights(NamedTuple):
    path: Path
    stamp: Stamp  # so that nothing cached outlives the file


@dataclass(frozen=True)
class PackagedModel(Model):
    name: str
    extra: Extra
    source: Repository
    classifier: str  # the files; a date in their names, or the source's revision, pins them
    regressor: str
    build: Callable[..., Any]
    max_classes: Callable[[Weights, str, bool], int]  # given the device, and whether it is fp32
    license: str
    max_context: int = 10_000

    @property
    def _folder(self) -> Path:
        """Not in the hub's cache, whose links lead to files without the suffix TabPFN goes by."""
        return settings.home() / "weights" / self.name

    @property
    def paths(self) -> dict[str, Path]:
        folder = self._folder
        return {CLASSIFICATION: folder / self.classifier, REGRESSION: folder / self.regressor}

    def offline(self) -> PackagedModel:
        return replace(self, source=replace(self.source, may_download=False))

    def version(self, task: str) -> Hashable:
        self.extra.require(self.name)
        self.source.check_license()
        return Weights(self.paths[task], file_stamp(self.paths[task]))

    def describe(self) -> dict[str, object]:
        files = {path if path.exists() else None for path in self.paths.values()}
        return {
            "commercial_use": not self.source.restricted_as,
            "size_bytes": sum(file.stat().st_size for file in files if file) or None,
            "downloaded": all(files),
            "installed": self.extra.is_installed,
        }

    def weights_sha256(self, task: str) -> str:
        return file_sha256(self._weights(task).path)

    def pull(self, task: str | None, accept_license: bool, again: bool) -> Iterator[Path]:
        if accept_license and self.source.restricted_as:
            self.source.accept_license()
        self.source.check_license()
        tasks = {path: each for each, path in self.paths.items() if task in (None, each)}
        return (self._weights(each, again, may_prompt=True).path for each in tasks.values())

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        import_torch()
        from tabfm_sql.models.tabfm.loading import choose_device

        limit_this_thread()
        weights, device = self._weights(data.target.task), str(choose_device())
        is_exact = options.precision == "fp32"
        shared = {
            "n_estimators": options.members,
            "random_state": small_seed(options),
            "device": device,
        }

        def fit(data: TrainingSet) -> Predictor:
            read = Native(data.inputs)
            with _one_pass_at_a_time:
                estimator = self.build(weights, data.target, read, is_exact, **shared)
                return _PackagedPredictor(estimator, read, data)

        with _one_pass_at_a_time:
            max_classes = self.max_classes(weights, device, is_exact)
        return fit_any_classes(fit, max_classes, data)

    def _weights(self, task: str, again: bool = False, may_prompt: bool = False) -> Weights:
        """Within a query, TabPFN's package must not open a browser or read the terminal."""
        from safetensors import SafetensorError, safe_open

        path = self.paths[task]
        if again or not path.exists():
            with default_variables({} if may_prompt else {"TABPFN_NO_BROWSER": "1"}):
                self.source.download(path.relative_to(self._folder).as_posix(), again, self._folder)
        try:  # both formats list their contents in a way that a cut file cannot satisfy
            with safe_open(path, "numpy") if path.suffix == ".safetensors" else ZipFile(path):
                return Weights(path, file_stamp(path))
        except (SafetensorError, BadZipFile) as error:
            raise CheckpointError(
                f"{path} is damaged. Run `{self.source.command} --again`."
            ) from error


# The packages keep the state of a pass in the estimator, and one pass uses every core.
_one_pass_at_a_time = ProcessLock()


class _PackagedPredictor(EstimatorPredictor):
    native_bytes = 0  # all that it holds is in arrays and tensors, which the cache finds itself

    def predict(self, inputs: Inputs) -> Prediction:
        with _one_pass_at_a_time:
            return super().predict(inputs)


def _tabpfn(weights: Weights, target: Target, read: Native, is_exact: bool, **shared: Any) -> Any:
    import torch
    from tabpfn import TabPFNClassifier, TabPFNRegressor

    return (TabPFNClassifier if target.is_classification else TabPFNRegressor)(
        model_path=_tabpfn_network(weights, shared["device"], is_exact),
        categorical_features_indices=read.categories,
        # By default it reads a declared category of over 30 levels as a number.
        inference_config={"MAX_UNIQUE_FOR_CATEGORICAL_FEATURES": len(target)},
        fit_mode="fit_with_cache",
        ignore_pretraining_limits=True,  # max_context is the limit, on a CPU too
        inference_precision=torch.float32 if is_exact else "auto",
        kv_cache_precision="auto" if is_exact else None,
        **shared,
    )


@lru_cache(maxsize=4)
def _tabpfn_network(weights: Weights, device: str, is_exact: bool) -> Any:
    """One for all contexts, but for each device and precision: the package moves it in place."""
    from tabpfn import ModelSpecs
    from tabpfn.model_loading import load_model

    network, _, architecture, inference = load_model(path=weights.path, estimator_type="classifier")
    return ModelSpecs(network, architecture, inference)


def _tabpfn_max_classes(weights: Weights, device: str, is_exact: bool) -> int:
    return _tabpfn_network(weights, device, is_exact).inference_config.MAX_NUMBER_OF_CLASSES


def _tabicl(weights: Weights, target: Target, read: Native, is_exact: bool, **shared: Any) -> Any:
    from tabicl import TabICLClassifier, TabICLRegressor

    return (TabICLClassifier if target.is_classification else TabICLRegressor)(
        model_path=weights.path,
        allow_auto_download=False,
        kv_cache=target.outputs <= TABICL_HEAD_CLASSES,  # it cannot keep a context of more classes
        use_amp=False if is_exact else "auto",
        **shared,
    )


def _kumo(
    size: str, weights: Weights, target: Target, read: Native, is_exact: bool, **shared: Any
) -> Any:
    from tabfm_sql.models.adapters.kumo import KumoEstimator, load

    model = load(size, target.task, *weights, shared["device"])
    return KumoEstimator(model, target, read, is_exact, **shared)


def _kumo_of_size(name: str, size: str) -> PackagedModel:
    return PackagedModel(
        name,
        Extra("kumo", ("sdm",)),
        Repository("nvidia/Kumo-Tabular", "v1.0.1", known_as=name),
        classifier=f"{size}/classifier.pt",
        regressor=f"{size}/regressor.pt",
        build=partial(_kumo, size),
        max_classes=lambda *_: KUMO_CLASSES_AT_ONCE,
        license="OpenMDW-1.1",
    )


KUMO, KUMO_SMALL = _kumo_of_size("kumo", "large"), _kumo_of_size("kumo-small", "small")
TABPFN = PackagedModel(
    "tabpfn",
    Extra("tabpfn", ("tabpfn",)),
    TabPFNRepository("Prior-Labs/tabpfn_3_5", "main", known_as="tabpfn", restricted_as="tabpfn"),
    classifier="tabpfn-v3.5-20260909.safetensors",
    regressor="tabpfn-v3.5-20260909.safetensors",
    build=_tabpfn,
    max_classes=_tabpfn_max_classes,
    license="Prior Labs' TabPFN-3.5 licence (non-commercial)",
)
TABICL = PackagedModel(
    "tabicl",
    Extra("tabicl", ("tabicl",)),
    Repository("jingang/TabICL", "main", known_as="tabicl"),
    classifier="tabicl-classifier-v2-20260212.ckpt",
    regressor="tabicl-regressor-v2-20260212.ckpt",
    build=_tabicl,
    max_classes=lambda *_: MAX_CLASSES,
    license="BSD-3-Clause",
)
