"""Kumo-Tabular, from NVIDIA's package structured-data-models, as a scikit-learn estimator."""

from __future__ import annotations

import copy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sdm import CategoricalTensor, TableTensor
from sdm.models import KumoTabular
from sdm.models.kumo.tabular import estimate_fit_batch_size, estimate_predict_batch_size
from sdm.nn import TransformerBlock

from tabfm_sql.data.target import Target
from tabfm_sql.models.matrices import Native
from tabfm_sql.models.tabfm.loading import free_bytes
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.files import Stamp
from tabfm_sql.runtime.sizes import Shared

QUERY_BYTES = 2 * 10**9  # for one pass over query rows


class _SharedNetworks(torch.nn.ModuleDict, Shared):
    """One copy of the weights serves every context."""


@lru_cache(maxsize=4)
def load(size: Any, task: str, path: Path, stamp: Stamp, device: str) -> KumoTabular:
    """The package's own loader takes no file, and opens a connection even if it has the weights."""
    model = KumoTabular(task, size, pretrained=False, device="meta")
    stored = torch.load(path, device, weights_only=True)
    # That loader renames these tensors of the published files too.
    state = {key.replace(".sdpa.query_scaling.", ".query_scaling."): stored[key] for key in stored}
    model.models[task].load_state_dict(state, assign=True)
    model.models = _SharedNetworks(model.models).eval()
    for module in model.modules():
        if isinstance(module, TransformerBlock):
            module.register_forward_pre_hook(lambda *_: check_cancelled())
    return model


class KumoEstimator:
    """`fit` encodes the context once, and query rows then read its cached keys and values."""

    def __init__(
        self,
        model: KumoTabular,
        target: Target,
        read: Native,
        is_exact: bool,
        n_estimators: int,
        random_state: int,
        device: str,
    ) -> None:
        self._model = copy.copy(model)  # which has a cache of its own
        self._classes = target.outputs if target.is_classification else None
        self._is_category = read.is_category
        self._members, self._seed, self._device = n_estimators, random_state, torch.device(device)
        self._is_narrow = self._device.type == "cuda" and not is_exact

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self._levels = (np.nanmax(x[:, self._is_category], 0, initial=0) + 1).astype(int).tolist()
        features, labels = self._features(x), self._labels(y)
        dtype = torch.float16 if self._is_narrow else torch.float32
        self._require_memory(features, labels, dtype)
        self._rows_at_once = estimate_predict_batch_size(
            self._model,
            features,
            labels,
            memory_budget=QUERY_BYTES,
            num_estimators=self._members,
            dtype=dtype,
        )
        generator = torch.Generator(self._device).manual_seed(self._seed)
        with self._precision():
            self._model.fit(features, labels, num_estimators=self._members, generator=generator)

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return np.vstack([self._predict(rows, self._classes) for rows in self._batches(x)])

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The mean of its 999 evenly spaced quantiles."""
        return np.concatenate([self._predict(rows).mean(1) for rows in self._batches(x)])

    def _batches(self, x: np.ndarray) -> list[np.ndarray]:
        return np.array_split(x, -(-len(x) // self._rows_at_once))

    def _predict(self, x: np.ndarray, classes: int | None = None) -> np.ndarray:
        with self._precision():
            found = self._model.predict(self._features(x))
        values = found.numerical.double().cpu().numpy()
        # Each class's column is named after it, and they come in the first member's order.
        return values[:, np.argsort([*map(int, found.numerical_columns)])] if classes else values

    def _precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.float16, enabled=self._is_narrow)

    def _features(self, x: np.ndarray) -> TableTensor:
        codes = np.nan_to_num(x[:, self._is_category], nan=-1)
        return self._table(x[:, ~self._is_category], codes, self._levels)

    def _labels(self, y: np.ndarray) -> TableTensor:
        column, nothing = y[:, None], np.empty((len(y), 0))
        if self._classes:
            return self._table(nothing, column, [self._classes])
        return self._table(column, nothing, [])

    def _table(self, numbers: np.ndarray, codes: np.ndarray, levels: list[int]) -> TableTensor:
        """A code of -1, or past its column's levels, is a gap or a category that is new."""
        known = np.where(codes < levels, codes, -1)
        categories = [torch.arange(count, device=self._device) for count in levels]
        return TableTensor(
            columns={
                "numerical": [f"number {at}" for at in range(numbers.shape[1])],
                "categorical": [f"category {at}" for at in range(len(levels))],
            },
            numerical=torch.tensor(numbers, dtype=torch.float32, device=self._device),
            categorical=CategoricalTensor(
                torch.tensor(known, dtype=torch.int64, device=self._device), categories
            ),
        )

    def _require_memory(self, x: TableTensor, y: TableTensor, dtype: torch.dtype) -> None:
        """The package tells how many members fit in half of a budget, and so what one needs."""
        ample = 2**60
        members = estimate_fit_batch_size(
            self._model, x, y, memory_budget=2 * ample, num_estimators=ample, dtype=dtype
        )
        memory.require_within(
            free_bytes(self._device),
            ample // members,
            f"A context of {len(x):,} rows and {x.size(1):,} columns",
            "Lower max_context, or use fewer features or a smaller model",
            f"{self._device.type.upper()} memory",
        )
