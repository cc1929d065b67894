"""Boosted trees in their libraries' own formats, which those promise to go on reading.

LightGBM and XGBoost are called through their C APIs. Importing either package imports scikit-learn,
which takes longer than all the rest of a short job.
"""

from __future__ import annotations

import ctypes
import json
import tempfile
import weakref
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.errors import CheckpointError
from tabfm_sql.models import openmp
from tabfm_sql.runtime.extras import require_extra


@cache
def _library(package: str) -> Any:
    """The file in the package's wheel, or else wherever the package itself finds it."""
    require_extra(package)
    spec = find_spec(package)
    folder = Path(spec.origin or "" if spec else "").with_name("lib")
    if files := [*folder.glob(f"lib*{package}.so")]:
        return ctypes.CDLL(str(files[0]))
    if package == "lightgbm":
        return openmp.import_lightgbm().basic._LIB
    openmp.xgboost_threads()
    return import_module("xgboost.core")._LIB


def _call(package: str, function: str, *arguments: object) -> None:
    library = _library(package)
    if getattr(library, function)(*arguments):
        last_error = library.LGBM_GetLastError if package == "lightgbm" else library.XGBGetLastError
        last_error.restype = c_char_p
        reason = last_error().decode(errors="replace").partition("\n")[0]
        raise CheckpointError(
            f"{package} cannot run the fitted table's trees: {reason}. "
            "Upgrade it, or run AI_FIT again."
        )


def _free_with(owner: object, free: Any, handle: c_void_p) -> None:
    finalizer: Any = weakref.finalize(owner, free, handle)
    finalizer.atexit = False  # another thread may still be predicting then


def _with_both_classes(values: np.ndarray) -> np.ndarray:
    return np.hstack([1 - values, values]) if values.shape[1] == 1 else values


@dataclass(frozen=True, eq=False)
class LightGBMTrees:
    text: bytes
    outputs: int

    @classmethod
    def of(cls, booster: Any) -> LightGBMTrees:
        return cls(booster.model_to_string().encode(), booster.num_model_per_iteration())

    @cached_property
    def _handle(self) -> c_void_p:
        handle, rounds = c_void_p(), c_int()
        load = "LGBM_BoosterLoadModelFromString"
        _call("lightgbm", load, self.text, byref(rounds), byref(handle))
        _free_with(self, _library("lightgbm").LGBM_BoosterFree, handle)
        outputs = c_int()
        _call("lightgbm", "LGBM_BoosterGetNumClasses", handle, byref(outputs))
        if outputs.value != self.outputs:  # it would write past the end of the result
            raise CheckpointError("The fitted table's trees are damaged. Run AI_FIT again.")
        return handle

    def predict(self, x: np.ndarray, num_threads: int = 1) -> Floats:
        """On one thread by default, since DuckDB's threads each bring a batch of their own."""
        x, out = np.ascontiguousarray(x, np.float32), np.empty((len(x), self.outputs))
        float32, by_rows, usual, all_rounds = 0, 1, 0, (0, -1)
        _call(
            "lightgbm",
            "LGBM_BoosterPredictForMat",
            *(self._handle, c_void_p(x.ctypes.data), float32, *x.shape, by_rows, usual),
            *(*all_rounds, b"num_threads=%d" % num_threads),
            *(byref(c_int64()), c_void_p(out.ctypes.data)),
        )
        return out

    def predict_proba(self, x: np.ndarray) -> Floats:
        return _with_both_classes(self.predict(x))


@dataclass(frozen=True, eq=False)
class XGBoostTrees:
    model: bytes  # UBJSON

    _HOW = json.dumps(
        dict.fromkeys(["type", "iteration_begin", "iteration_end", "cache_id"], 0)
        | {"training": False, "strict_shape": True, "missing": np.nan}
    ).encode()

    @classmethod
    def of(cls, estimator: Any) -> XGBoostTrees:
        return cls(bytes(estimator.get_booster().save_raw("ubj")))

    @cached_property
    def _handle(self) -> c_void_p:
        handle, size = c_void_p(), c_uint64(len(self.model))
        _call("xgboost", "XGBoosterCreate", None, c_uint64(0), byref(handle))
        _free_with(self, _library("xgboost").XGBoosterFree, handle)
        _call("xgboost", "XGBoosterLoadModelFromBuffer", handle, self.model, size)
        _call("xgboost", "XGBoosterSetParam", handle, b"nthread", b"1")
        return handle

    def predict(self, x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x, np.float32)
        shape, values = POINTER(c_uint64)(), POINTER(c_float)()
        _call(
            "xgboost",
            "XGBoosterPredictFromDense",
            *(self._handle, json.dumps(x.__array_interface__).encode(), self._HOW, None),
            *(byref(shape), byref(c_uint64()), byref(values)),
        )
        return np.ctypeslib.as_array(values, (shape[0], shape[1])).copy()

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return _with_both_classes(self.predict(x))


@dataclass(frozen=True, eq=False)
class CatBoostTrees:
    model: bytes  # a .cbm file

    @classmethod
    def of(cls, estimator: Any) -> CatBoostTrees:
        with tempfile.TemporaryDirectory() as folder:
            estimator.save_model(path := Path(folder, "model.cbm"))
            return cls(path.read_bytes())

    @cached_property
    def _trees(self) -> Any:
        require_extra("catboost")
        from catboost import CatBoost

        return CatBoost().load_model(blob=self.model)

    def predict(self, x: Any) -> Floats:
        return self._trees.predict(x, "RawFormulaVal", thread_count=1)

    def predict_proba(self, x: Any) -> Floats:
        return self._trees.predict(x, "Probability", thread_count=1)
