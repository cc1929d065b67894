"""The column plan: fitted on the context, and applied to both sides."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tabfm_sql.arrays import Flags, Floats, Ints
from tabfm_sql.errors import DataError, LimitError
from tabfm_sql.features.evidence import FOLDS
from tabfm_sql.features.frame import Column, Frame, fold
from tabfm_sql.features.labels import Target
from tabfm_sql.features.roles import LEFT_OUT, Role, choose_role
from tabfm_sql.limits import MAX_FEATURES
from tabfm_sql.options import Options

# The order in which Google's pipeline puts columns, which its members' permutations start from.
_ORDER = {"category": 0, "number": 1, "flag": 1, "date": 2}


@dataclass(frozen=True)
class Inputs:
    """Rows as a model reads them."""

    x: Floats  # [rows, columns], NaN for missing
    is_category: Flags  # [columns]; such a column holds codes, and -1 for unknown
    evidence: tuple[Floats, ...] = ()  # each [rows, outputs]; see evidence.py

    def flat(self) -> Inputs:
        """The evidence as ordinary columns. Of two classes, one says it all."""
        parts = [part[:, 1:] if part.shape[1] == 2 else part for part in self.evidence]
        x = np.hstack([self.x, *parts])
        return Inputs(x, np.pad(self.is_category, (0, x.shape[1] - self.x.shape[1])))

    def take(self, rows: Ints) -> Inputs:
        return Inputs(self.x[rows], self.is_category, tuple(part[rows] for part in self.evidence))

    def grouped(self, group_of_class: Ints) -> Inputs:
        """The same rows for a task whose classes are groups of the present ones."""
        merge = (group_of_class[:, None] == np.arange(group_of_class.max() + 1)).astype(np.float64)
        return replace(self, evidence=tuple(part @ merge for part in self.evidence))


def role_of(column: Column, options: Options) -> Role:
    def holds(names: Iterable[str] | None) -> bool:
        return any(fold(name) == column.key[0] for name in names or ())

    return choose_role(column, holds(options.features), holds(options.categorical))


def check_width(count: int) -> None:
    if count > MAX_FEATURES:
        raise LimitError(
            f"The context has {count:,} feature columns, and the limit is {MAX_FEATURES:,}. "
            "Choose among them with features := [...] or exclude := [...]."
        )


class ColumnPlan:
    def __init__(self, columns: list[Column], options: Options) -> None:
        roles = [(column, role_of(column, options)) for column in columns]
        used = [(column, role) for column, role in roles if role.name != LEFT_OUT]
        if not used:
            reasons = "; ".join(f"{column.sql} is {role.detail}" for column, role in roles[:5])
            raise DataError(
                f"The context has no usable feature: {reasons or 'it has only the label'}. "
                "Add columns that vary between rows."
            )
        self.columns = [column for column, _ in used]
        self._roles = {
            c.key: role for c, role in sorted(used, key=lambda u: _ORDER.get(u[1].name, 3))
        }
        self._seed = options.seed

    def fit(self, context: Frame, target: Target) -> Inputs:
        """The context's inputs. The order of its rows must depend on their content alone."""
        if not any(role.evidence for role in self._roles.values()):
            return self(context)
        folds = np.random.default_rng(self._seed).permutation(context.rows) % FOLDS
        targets = target.matrix()
        found = [
            evidence.fit(context.columns[key], targets, folds)
            for key, role in self._roles.items()
            for evidence in role.evidence
        ]
        return self._inputs(context, found)

    def __call__(self, frame: Frame) -> Inputs:
        found = [
            evidence(frame.columns[key])
            for key, role in self._roles.items()
            for evidence in role.evidence
        ]
        return self._inputs(frame, found)

    def _inputs(self, frame: Frame, found: list[tuple[Floats, Floats]]) -> Inputs:
        roles = self._roles.items()
        blocks = [role.encoder(frame.columns[key]) for key, role in roles if role.encoder]
        x = np.hstack([*blocks, *(plain for plain, _ in found)])
        categories = sum(role.name == "category" for _, role in roles)
        return Inputs(x, np.arange(x.shape[1]) < categories, tuple(part for _, part in found))
