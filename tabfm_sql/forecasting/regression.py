"""A tabular model's regression on a matrix, through the same fitted model as AI_PREDICT's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import choose_support
from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.data.target import REGRESSION
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options

Regress = Callable[[Floats], Floats]


def fit_regression(model: Model, x: Floats, y: Floats, options: Options) -> Regress:
    """Of ``options``, only those that concern the model count. With nothing to learn it gives 0."""
    kept = {name: getattr(options, name) for name in ("n_ensembles", "precision", "seed")}
    own = Options(task=REGRESSION, support="uniform", **kept)
    frame = _frame(x).updated([_column(own.label_col, y)])
    try:
        support = choose_support(replace(Pool.of(frame, own), task=REGRESSION), model, own.seed)
        fitter = Fitter(model, support, grouping=None)
    except NothingToLearnError:
        return lambda query: np.zeros(len(query))
    return lambda query: fitter.predict(_frame(query), [])[:, 0]


def _frame(x: Floats) -> Frame:
    return Frame((_column(f"x{at}", values) for at, values in enumerate(x.T)), len(x))


def _column(name: str, values: Floats) -> Column:
    return Column((name,), "DOUBLE", Kind.FRACTION, pa.array(values, from_pandas=True))
