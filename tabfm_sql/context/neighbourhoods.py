"""Divides a pool into neighbourhoods of similar rows, and routes a query row to one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tabfm_sql.context.pool import Pool
from tabfm_sql.data.arrays import Floats, Ints, Standardiser, rank_within
from tabfm_sql.data.target import Target
from tabfm_sql.features.plan import ColumnPlan, read_roles

BORROWED_SHARE = 1 / 16  # of a context, at most, is rows from elsewhere that fill the class floor
CLASS_FLOOR = 4


def divide(pool: Pool, size: int, seed: int) -> Ints:
    """Each row's neighbourhood. They hold ``size`` rows or fewer wherever the columns allow.

    The pool is cut again and again, near the middle, across the column that matters most to the
    label among the rows being cut.
    """
    group = np.zeros(len(pool), np.int64)
    target = pool.target
    if target.is_constant:
        return group
    plain = ColumnPlan(read_roles(pool.features, pool.options)).plain(pool.frame)
    x = Standardiser(plain)(plain)
    pending = [np.arange(len(pool))] if x.shape[1] else []
    while pending:
        rows = pending.pop()
        parts = -(-len(rows) // size)
        if parts == 1:
            continue
        below = _cut(x[rows], target.take(rows), parts, seed)
        if below is not None:
            group[rows[below]] = group.max() + 1
            pending += [rows[below], rows[~below]]
    return group


def _cut(x: NDArray[np.float32], target: Target, parts: int, seed: int) -> np.ndarray | None:
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import

    rng = np.random.default_rng(seed)
    some = rng.permutation(len(x))[:1500]
    outputs = target.take(some).matrix()
    if outputs.shape[1] > 4:  # a few random mixtures of the classes tell as much, and cost less
        outputs = outputs @ rng.normal(size=(outputs.shape[1], 4))
    forest = ExtraTreesRegressor(
        12, min_samples_leaf=10, max_features=min(x.shape[1], 32), random_state=rng.integers(2**31)
    )
    importance = forest.fit(x[some], outputs.squeeze()).feature_importances_
    share = parts // 2 / parts
    for column in np.argsort(-importance, kind="stable"):
        values, counts = np.unique(x[:, column], return_counts=True)
        reached = np.cumsum(counts) / len(x)
        best = np.abs(reached - share).argmin()
        if 0.2 < reached[best] < 0.8:
            return np.asarray(x[:, column] <= values[best])
    return None


class Router:
    """Learns the neighbourhoods' borders from the support alone, so that a replay finds them."""

    def __init__(self, x: Floats, group: Ints) -> None:
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        self._standardise = Standardiser(x)
        self._tree = DecisionTreeClassifier(criterion="entropy", random_state=0)
        self._tree.fit(self._standardise(x), group)

    def __call__(self, x: Floats) -> Ints:
        """``x`` may have further columns on the right, which are not read."""
        return np.asarray(self._tree.predict(self._standardise(x[:, : self._tree.n_features_in_])))


def borrowed_rows(x: Floats, group: Ints, number: int, target: Target) -> Ints:
    """The nearest rows from elsewhere that bring each class of a neighbourhood up to the floor."""
    z, own = Standardiser(x)(x), group == number
    room = int(np.bincount(group).max() * BORROWED_SHARE)
    floor = min(CLASS_FLOOR, room // target.outputs)
    lacking = floor - np.bincount(target.values[own], minlength=target.outputs)
    others = np.flatnonzero(~own & (lacking[target.values] > 0))
    distance = np.square(z[others] - z[own].mean(0)).sum(1)
    others = others[np.argsort(distance, kind="stable")]
    return others[rank_within(target.values[others]) < lacking[target.values[others]]]
