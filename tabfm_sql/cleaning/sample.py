"""The rows of one partition that are learnt from, and the model of each column on the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tabfm_sql.cleaning.dependence import dependence, quantile_bins
from tabfm_sql.cleaning.variables import (
    FREE_TEXT,
    KEY,
    MIN_KEYS,
    Categorical,
    Numeric,
    Variable,
    variable_of,
)
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import ALL, Support
from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Column, Frame, Kind
from tabfm_sql.data.target import CLASSIFICATION, REGRESSION
from tabfm_sql.errors import DataError, NothingToLearnError, raise_together
from tabfm_sql.features.labels import blank_as_null
from tabfm_sql.features.plan import read_roles
from tabfm_sql.features.roles import MAX_PLAIN_CATEGORIES, is_key
from tabfm_sql.fitted.contexts import CachedPredictor, Contexts
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.fitted.routing import Regime
from tabfm_sql.limits import MAX_CLASSES
from tabfm_sql.models.base import Model
from tabfm_sql.names import fold, quote_text
from tabfm_sql.runtime.cancellation import check_cancelled

MAX_FEATURES = 24  # of one column's model, so that time grows with the width and not its square
COMPARED_ROWS, BINS = 4000, 8  # on which those are chosen
EXPLAINED_ROWS = 10_000  # on which gaps are explained
MAX_CLASS_CELLS = 8 * 10**6  # rows times classes, of one column's model

# Gives what is kept under that name for one partition, and builds it the first time.
Keep = Callable[[Hashable, Callable[[], Any]], Any]


@dataclass(frozen=True)
class Rows:
    """Some rows of the table, with a column of ``values`` for each variable."""

    values: Floats
    features: list[list[Column]]

    def frame(self, variables: Iterable[int], rows: Ints) -> Frame:
        return Frame((c for at in variables for c in self.features[at]), len(self.values)).take(
            rows
        )


@dataclass(frozen=True)
class ColumnModel:
    features: list[int]  # among the variables
    fitted: FittedModel | None  # none where the other columns say nothing
    guess: Floats  # the classes' shares, or the mean
    classes: Ints  # the codes of the classes, in the order of their probabilities

    def predict(self, table: Rows, rows: Ints) -> Floats:
        if self.fitted is None:
            return np.tile(self.guess, (len(rows), 1))
        return self.fitted.predict(table.frame(self.features, rows)).values


class Sample:
    """Its rows are in a random order that depends only on their contents and the seed."""

    def __init__(self, model: Model, pool: Pool, is_for_anomalies: bool) -> None:
        """For anomalies, amounts are judged by ratio, and free text is too slow to be read."""
        self._model, self.options = model, pool.options
        options = self.options
        self._size = options.max_context or model.max_context
        self.table_rows = float(pool.weight.sum())
        order = pool.frame.order()[np.random.default_rng(options.seed).permutation(len(pool))]
        self.frame = pool.frame.take(order)
        columns = [self.frame.columns[column.key] for column in pool.features]
        roles = read_roles((c for c in columns if c.kind is not Kind.OTHER), options)
        categorical = {*map(fold, options.categorical or ())}
        filled = _filled_rows([*roles])
        found = {
            c: variable_of(
                c, role, self.table_rows, filled[c], c.key[0] in categorical, is_for_anomalies
            )
            for c, role in roles.items()
        }
        columns = [column for column, variable in found.items() if variable]
        self.variables = [variable for variable in found.values() if variable]
        self.rows = self.read(self.frame)
        listed, excluded = ({*map(fold, n or ())} for n in (options.features, options.exclude))

        def is_feature(variable: Variable, column: Column) -> bool:
            if listed or column.key[0] in excluded:
                return column.key[0] in listed - excluded
            if variable.identifies == FREE_TEXT:
                return not is_for_anomalies
            return variable.identifies != KEY or not is_key(column)

        self.features = [at for at, c in enumerate(columns) if is_feature(self.variables[at], c)]
        named = {*map(fold, options.columns or ())}
        # Those to fill or to judge. A part of a STRUCT or an ARRAY is only learnt from.
        self.chosen = [
            at
            for at, c in enumerate(columns)
            if len(c.path) == 1 and (not named or c.key[0] in named)
        ]
        # In a few rows, categories look like keys. That must not stop the other partitions.
        if named and (len(pool) >= MIN_KEYS or not options.partition_by):
            raise_together([*filter(None, map(self.refusal, self.chosen))], is_of_context=True)

    def refusal(self, target: int) -> DataError | None:
        """Why a variable cannot be predicted."""
        variable = self.variables[target]
        column = variable.column
        if variable.identifies:
            return column.refuse(
                f"is {variable.identifies}, which is never made up",
                f"If it holds categories, write categorical := [{quote_text(column.name)}]",
            )
        if column.sql_type == "TIME WITH TIME ZONE":
            return column.refuse("has time zones, which are not predicted", "Cast it to TIME")
        if isinstance(variable, Categorical) and variable.count > MAX_CLASSES:
            return column.refuse(
                f"has over {MAX_CLASSES:,} categories, too many to predict", "Group the rare ones"
            )
        return None

    @cached_property
    def columns(self) -> list[Column]:
        """Those that `read` needs."""
        return [variable.column for variable in self.variables]

    def read(self, frame: Frame) -> Rows:
        values = np.empty((len(self.variables), frame.rows))
        for variable, own in zip(self.variables, values, strict=True):
            own[:] = variable.read(frame.columns[variable.column.key])
        return self.rows_of(frame, values.T)

    def rows_of(self, frame: Frame, values: Floats) -> Rows:
        """With these values in place of the frame's own."""
        pairs = zip(self.variables, values.T, strict=True)
        return Rows(values, [v.features(frame.columns[v.column.key], own) for v, own in pairs])

    def fit(self, target: int, rows: Ints, labels: Floats) -> ColumnModel:
        """Learns one variable from those of ``rows`` whose label is not NaN, as many as fit."""
        check_cancelled()
        variable, features = self.variables[target], self.related(target)
        rows = rows[~np.isnan(labels[rows])][: self._size]
        if isinstance(variable, Numeric):
            task, kind, cells = REGRESSION, Kind.FRACTION, variable.clipped(labels[rows])
        else:
            rows = rows[: MAX_CLASS_CELLS // len(np.unique(labels[rows]))]
            task, kind, cells = CLASSIFICATION, Kind.INTEGER, labels[rows].astype(int)
        label = Column((variable.column.name,), "DOUBLE", kind, pa.array(cells))
        options = replace(
            self.options,
            label_col=label.name,
            features=self._names(features),
            categorical=self._names(filter(self._is_category, features)),
            columns=None,
            partition_by=None,
        )
        pool = replace(
            Pool.of(self.rows.frame(features, rows).updated([label]), options), task=task
        )
        classes = np.array(pool.labels.classes, int)
        support = Support(pool, np.zeros(len(rows), np.int64), ALL)
        try:
            fitted = _trained(Fitter(self._model, support, grouping=None).fitted(Regime()))
        except NothingToLearnError:
            return ColumnModel([], None, pool.guess(1), classes)
        return ColumnModel(features, fitted, pool.guess(1), classes)

    def related(self, target: int) -> list[int]:
        """The variables that it is predicted from."""
        others = np.array([at for at in self.features if at != target], int)
        if len(others) > MAX_FEATURES:
            strength = dependence(self._bins[:, target], self._bins[:, others])
            others = np.sort(others[np.argsort(-strength, kind="stable")[:MAX_FEATURES]])
        return others.tolist()

    @cached_property
    def fine_bins(self) -> list[Ints]:
        """Of each variable in the first rows, with a bin for each of a few categories."""
        columns = self.rows.values[:EXPLAINED_ROWS].T
        return [quantile_bins(column, MAX_PLAIN_CATEGORIES) for column in columns]

    @cached_property
    def _bins(self) -> Ints:
        columns = self.rows.values[:COMPARED_ROWS].T
        return np.column_stack([quantile_bins(column, BINS) for column in columns])

    def _is_category(self, at: int) -> bool:
        variable = self.variables[at]
        return isinstance(variable, Categorical) and variable.identifies != FREE_TEXT

    def _names(self, variables: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.variables[at].column.name for at in variables)


def _filled_rows(columns: list[Column]) -> dict[Column, int]:
    """For each column, the rows that have a value, where equal rows count once."""
    table = pa.table({str(at): blank_as_null(column).values for at, column in enumerate(columns)})
    different = table.group_by(table.column_names, use_threads=False).aggregate([])
    return {c: len(different) - different[str(at)].null_count for at, c in enumerate(columns)}


def _trained(fitted: FittedModel) -> FittedModel:
    """With its predictor in hand, so that it lets go of its rows and a cache sees its size."""
    predictors = fitted.predictor.predictors
    ready = [each.get() if isinstance(each, CachedPredictor) else each for each in predictors]
    return replace(fitted, predictor=Contexts(ready, None))
