"""The column plan: fitted on the context, and applied to both sides. It keeps no rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.data.copies import find_copies
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.splits import Splitter
from tabfm_sql.data.target import Target
from tabfm_sql.errors import LimitError, NothingToLearnError
from tabfm_sql.features.encoders import Encoder
from tabfm_sql.features.roles import LEFT_OUT, Role, choose_role
from tabfm_sql.features.target_encoding import FOLDS, TargetEncoding, beats_chance
from tabfm_sql.limits import MAX_FEATURES
from tabfm_sql.names import fold
from tabfm_sql.options import Options
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import set_stage

# The order in which Google's pipeline puts columns, which its members' permutations start from.
_ORDER = {"category": 0, "number": 1, "flag": 1, "date": 2}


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
    def __init__(self, columns: list[Column], options: Options, may_be_empty: bool = False) -> None:
        roles = [(column, role_of(column, options)) for column in columns]
        used = [(column, role) for column, role in roles if role.name != LEFT_OUT]
        if not used and not may_be_empty:
            reasons = "; ".join(f"{column.sql} is {role.detail}" for column, role in roles[:5])
            raise NothingToLearnError(
                f"The context has no usable feature: {reasons or 'it has only the label'}. "
                "Add columns that vary between rows."
            )
        self.columns = [column.without_rows() for column, _ in used]
        self._roles = {
            c.key: role for c, role in sorted(used, key=lambda u: _ORDER.get(u[1].name, 3))
        }
        self._seed = options.seed
        self._encoders = [(key, role.encoder) for key, role in self._roles.items() if role.encoder]
        self._encodings = [(key, e) for key, role in self._roles.items() for e in role.encodings]
        self._categories = sum(role.name == "category" for role in self._roles.values())
        self._trusted: list[bool] = []
        self.plain_width = sum(encoder.width for _, encoder in self._encoders)
        # The SQL columns that are used. A STRUCT or an ARRAY counts as one.
        self.names = list(dict.fromkeys(column.name for column in self.columns))

    def fit(self, context: Frame, target: Target, splitter: Splitter | None = None) -> TrainingSet:
        """The order of the context's rows must depend on their content alone.

        Without a ``splitter``, folds are random but for copies of a row, which stay together.
        """
        plain, found = self.plain(context), []
        splitter = splitter or Splitter(find_copies(self.numbers(plain), target))
        if self._encodings:
            set_stage("reading text and categories")
            memory.require(
                8 * context.rows * target.outputs * (3 * len(self._encodings) + 3),
                f"Reading {len(self._encodings)} columns of text or many categories for "
                f"{context.rows:,} rows and {target.outputs:,} classes",
                "Lower max_context, or exclude some of them",
            )
            folds, targets = splitter.random_folds(FOLDS, self._seed), target.matrix()
            for key, encoding in self._encodings:
                check_cancelled()
                found.append(encoding.fit(context.columns[key], targets, folds))
            first, _ = splitter.distinct_groups()
            self._trusted = [
                beats_chance(estimates[first], targets[first]) for _, estimates in found
            ]
        return TrainingSet(self._inputs(plain, found), target, splitter)

    def __call__(self, frame: Frame) -> Inputs:
        found = [read(frame.columns[key]) for key, read in self._encodings]
        return self._inputs(self.plain(frame), found)

    def plain(self, frame: Frame) -> Floats:
        """The first ``plain_width`` columns of the inputs, which owe nothing to the label."""
        blocks = [encode(frame.columns[key]) for key, encode in self._encoders]
        return np.hstack([np.empty((frame.rows, 0)), *blocks])

    def plain_part(self, inputs: Inputs) -> Floats:
        """What `plain` gives, for rows that are already encoded."""
        return inputs.x[:, : self.plain_width]

    def numbers(self, plain: Floats) -> Floats:
        """Those of the plain columns that are no categories."""
        return plain[:, self._categories :]

    def mix(self, first: Inputs, second: Inputs, from_first: Flags) -> Inputs:
        """Rows that take each of ``names`` from one side: ``from_first`` is [rows or 1, names]."""
        feature = {fold(name): at for at, name in enumerate(self.names)}
        parts: list[tuple[Any, Encoder | TargetEncoding]] = [*self._encoders, *self._encodings]
        owners = [feature[str(key[0])] for key, _ in parts]
        of_columns = np.repeat(np.array(owners), [part.width for _, part in parts])
        sides = zip(owners[len(self._encoders) :], first.encodings, second.encodings, strict=True)
        return Inputs(
            np.where(from_first[:, of_columns], first.x, second.x),
            first.is_category,
            tuple(np.where(from_first[:, [owner]], a, b) for owner, a, b in sides),
        )

    def _inputs(self, plain: Floats, found: list[tuple[Floats, Floats]]) -> Inputs:
        x = np.hstack([plain, *(beside for beside, _ in found)])
        estimates = (
            part * trusted for (_, part), trusted in zip(found, self._trusted, strict=True)
        )
        return Inputs(x, np.arange(x.shape[1]) < self._categories, tuple(estimates))
