"""Imports the libraries that use OpenMP, so that their threads are quick and cannot crash.

On macOS, torch brings its own copy of the OpenMP runtime, and LightGBM and XGBoost load Homebrew's.
The functions that put a thread to sleep are weak symbols, so every copy calls those of the copy
that was loaded first, and crashes there (https://github.com/pytorch/pytorch/issues/191933). Only
the first copy may therefore start threads. We load torch's first, and keep the others to one.
"""

from __future__ import annotations

import os
import sys
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from threadpoolctl import LibController, ThreadpoolController

from tabfm_sql.runtime.environment import default_variables
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.runtime.progress import notify

IS_MACOS = sys.platform == "darwin"
# Enough to bridge the gap between two operations. With OpenMP's default of 300,000, a thread that
# shares its core with another program holds the rest up for milliseconds at each operation.
SPINS = "3000"


_importing = ProcessLock()


def import_torch() -> ModuleType:
    with _importing:  # several folds may need it at once
        return _import_torch()


@cache
def _import_torch() -> ModuleType:
    has_policy = "OMP_WAIT_POLICY" in os.environ
    with default_variables({} if has_policy else {"GOMP_SPINCOUNT": SPINS}):
        torch = import_module("torch")
    paths = [Path(runtime.filepath) for runtime in _clashing_runtimes()]
    if paths and not paths[0].is_relative_to(Path(torch.__path__[0]).resolve()):
        torch.set_num_threads(1)
        notify(
            f"The network runs on one CPU thread, because {paths[0]} was loaded before torch's "
            "own OpenMP runtime, which would crash on more. To use every core, import torch "
            "before lightgbm and xgboost."
        )
    return torch


@cache
def import_lightgbm() -> ModuleType:
    lightgbm = _import_after_torch("lightgbm")
    if _clashing_runtimes():
        # Unlike num_threads, this limit of the C API also holds while a model is read from text.
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm


@cache
def xgboost_threads() -> int | None:
    """Imports XGBoost, and gives its ``n_jobs``."""
    _import_after_torch("xgboost")
    return 1 if _clashing_runtimes() else None


def limit_this_thread() -> None:
    """Call it before a library's work: some loops ask only OpenMP, whose limit is per thread."""
    for runtime in _clashing_runtimes()[1:]:
        runtime.set_num_threads(1)


def _import_after_torch(name: str) -> ModuleType:
    if IS_MACOS:
        import_torch()
    return import_module(name)


def _clashing_runtimes() -> list[LibController]:
    """The copies of the runtime in the order of their loading, or none if they cannot clash."""
    runtimes = _runtimes_with_weak_symbols(len(sys.modules)) if IS_MACOS else []
    return runtimes if len(runtimes) > 1 else []


@lru_cache(maxsize=1)
def _runtimes_with_weak_symbols(imported_modules: int) -> list[LibController]:
    """The search takes milliseconds, so it is repeated only after an import."""
    loaded = ThreadpoolController().select(user_api="openmp").lib_controllers
    # In an old runtime, such as scikit-learn's, those functions are plain C and so stay its own.
    return [runtime for runtime in loaded if not hasattr(runtime.dynlib, "__kmp_suspend_64")]
