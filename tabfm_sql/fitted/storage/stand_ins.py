"""Other libraries' estimators as plain data that predicts the same.

scikit-learn can save its own only as pickles, and takes a second to import.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, softmax
from tabfm_sql.fitted.storage.boosters import CatBoostTrees, LightGBMTrees, XGBoostTrees


@dataclass(frozen=True)
class LinearModel:
    weights: Floats  # [columns, outputs]; two classes have one output
    intercept: Floats

    @classmethod
    def of(cls, estimator: Any) -> LinearModel:
        return cls(np.atleast_2d(estimator.coef_).T, np.atleast_1d(estimator.intercept_))

    def predict(self, x: Floats) -> Floats:
        return x @ self.weights + self.intercept

    def predict_proba(self, x: Floats) -> Floats:
        logits = self.predict(x)
        return softmax(np.pad(logits, [(0, 0), (1, 0)]) if logits.shape[1] == 1 else logits)


@dataclass(frozen=True)
class Forest:
    """The mean of some trees, whose nodes lie end to end. A leaf is its own child."""

    roots: Ints
    feature: Ints
    threshold: Floats
    children: Ints  # [nodes, 2]: for values up to the threshold, and above it
    value: np.ndarray
    n_features_in_: int

    @classmethod
    def of_regressor(cls, forest: Any) -> Forest:
        trees = [each.tree_ for each in forest.estimators_]
        return cls._of(trees, np.concatenate([tree.value[:, 0, 0] for tree in trees]))

    @classmethod
    def of_classifier(cls, tree: Any) -> Forest:
        return cls._of([tree.tree_], tree.classes_[tree.tree_.value[:, 0].argmax(1)])

    @classmethod
    def _of(cls, trees: list[Any], value: np.ndarray) -> Forest:
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        feature, threshold, left, right = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right")
        )
        children = np.c_[left, right] + np.repeat(roots, sizes)[:, None]
        children[left < 0] = np.flatnonzero(left < 0)[:, None]
        return cls(roots, feature.clip(0), threshold, children, value, int(trees[0].n_features))

    def predict(self, x: np.ndarray) -> np.ndarray:
        """``x`` has no missing value."""
        cells, children, trees = x.ravel(), self.children.ravel(), len(self.roots)
        node, row = np.repeat(self.roots, len(x)), np.tile(np.arange(len(x)) * x.shape[1], trees)
        leaf, place = node.copy(), np.arange(len(node))
        while len(node):
            for _ in range(4):  # sorting out the finished walks costs as much as a step
                last = node
                is_above = cells.take(row + self.feature.take(node)) > self.threshold.take(node)
                node = children.take(2 * node + is_above)
            leaf[place] = node
            going = np.flatnonzero(node != last)
            node, row, place = node[going], row[going], place[going]
        return self.value[leaf].reshape(trees, -1).mean(0).astype(self.value.dtype)


# By package and class, so that none has to be imported to tell.
_STAND_INS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("catboost", "CatBoostClassifier"): CatBoostTrees.of,
    ("catboost", "CatBoostRegressor"): CatBoostTrees.of,
    ("lightgbm", "Booster"): LightGBMTrees.of,
    ("lightgbm", "LGBMClassifier"): lambda trees: LightGBMTrees.of(trees.booster_),
    ("lightgbm", "LGBMRegressor"): lambda trees: LightGBMTrees.of(trees.booster_),
    ("sklearn", "DecisionTreeClassifier"): Forest.of_classifier,
    ("sklearn", "LogisticRegression"): LinearModel.of,
    ("sklearn", "RandomForestRegressor"): Forest.of_regressor,
    ("sklearn", "Ridge"): LinearModel.of,
    ("xgboost", "XGBClassifier"): XGBoostTrees.of,
    ("xgboost", "XGBRegressor"): XGBoostTrees.of,
}


def stand_in_for(estimator: object) -> object | None:
    kind = type(estimator)
    convert = _STAND_INS.get((kind.__module__.partition(".")[0], kind.__name__))
    return convert(estimator) if convert else None
