"""The column plan: fitted on the context, and applied to both sides."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabfm_sql import activity, memory
from tabfm_sql.arrays import Flags, Floats, Ints
from tabfm_sql.errors import LimitError, NothingToLearnError
from tabfm_sql.features.copies import originals
from tabfm_sql.features.encoders import Encoder
from tabfm_sql.features.evidence import FOLDS, Evidence, beats_chance
from tabfm_sql.features.frame import Column, Frame
from tabfm_sql.features.labels import Target
from tabfm_sql.features.roles import LEFT_OUT, Role, choose_role
from tabfm_sql.limits import MAX_FEATURES
from tabfm_sql.names import fold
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
        if not self.evidence:
            return self
        parts = [part[:, 1:] if part.shape[1] == 2 else part for part in self.evidence]
        x = np.hstack([self.x, *parts])
        return Inputs(x, np.pad(self.is_category, (0, x.shape[1] - self.x.shape[1])))

    @property
    def width(self) -> int:
        return self.x.shape[1] + sum(part.shape[1] for part in self.evidence)

    def take(self, rows: Ints | None, outputs: Ints | None = None) -> Inputs:
        """Some rows, and the evidence for some classes. None stands for all."""
        at = slice(None) if rows is None else rows
        evidence = (part[at] if outputs is None else part[at][:, outputs] for part in self.evidence)
        return Inputs(self.x[at], self.is_category, tuple(evidence))

    def varying(self) -> Ints:
        return np.flatnonzero(np.fmax.reduce(self.x) > np.fmin.reduce(self.x))

    @property
    def has_evidence(self) -> bool:
        return any(np.ptp(part, axis=0).any() for part in self.evidence)

    def only(self, columns: Ints) -> Inputs:
        return Inputs(self.x[:, columns], self.is_category[columns], self.evidence)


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
            raise NothingToLearnError(
                f"The context has no usable feature: {reasons or 'it has only the label'}. "
                "Add columns that vary between rows."
            )
        self.columns = [column for column, _ in used]
        self._roles = {
            c.key: role for c, role in sorted(used, key=lambda u: _ORDER.get(u[1].name, 3))
        }
        self._seed = options.seed
        self._encoders = [(key, role.encoder) for key, role in self._roles.items() if role.encoder]
        self._evidence = [(key, e) for key, role in self._roles.items() for e in role.evidence]
        self._categories = sum(role.name == "category" for role in self._roles.values())
        self._trusted: list[bool] = []
        self.plain_width = sum(encoder.width for _, encoder in self._encoders)
        # The SQL columns that are used. A STRUCT or an ARRAY counts as one.
        self.names = list(dict.fromkeys(column.name for column in self.columns))

    def fit(self, context: Frame, target: Target) -> Inputs:
        """The context's inputs. The order of its rows must depend on their content alone."""
        plain, found = self.plain(context), []
        if self._evidence:
            activity.stage("reading text and categories")
            _check_memory(context.rows, target.classes, len(self._evidence))
            first, place = originals(self.numbers(plain), target)
            folds = np.random.default_rng(self._seed).permutation(len(first))[place] % FOLDS
            targets = target.matrix()
            for key, evidence in self._evidence:
                activity.pulse()
                found.append(evidence.fit(context.columns[key], targets, folds))
            self._trusted = [
                beats_chance(estimates[first], targets[first]) for _, estimates in found
            ]
        return self._inputs(plain, found)

    def __call__(self, frame: Frame) -> Inputs:
        found = [read(frame.columns[key]) for key, read in self._evidence]
        return self._inputs(self.plain(frame), found)

    def plain(self, frame: Frame) -> Floats:
        """The first ``plain_width`` columns of the inputs, which owe nothing to the label."""
        blocks = [encode(frame.columns[key]) for key, encode in self._encoders]
        return np.hstack([np.empty((frame.rows, 0)), *blocks])

    def numbers(self, plain: Floats) -> Floats:
        """Those of the plain columns that are no categories."""
        return plain[:, self._categories :]

    def mix(self, first: Inputs, second: Inputs, from_first: Flags) -> Inputs:
        """Rows that take each of ``names`` from one side: ``from_first`` is [rows or 1, names]."""
        feature = {fold(name): at for at, name in enumerate(self.names)}
        parts: list[tuple[Any, Encoder | Evidence]] = [*self._encoders, *self._evidence]
        owners = [feature[str(key[0])] for key, _ in parts]
        of_columns = np.repeat(np.array(owners), [part.width for _, part in parts])
        sides = zip(owners[len(self._encoders) :], first.evidence, second.evidence, strict=True)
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


def _check_memory(rows: int, classes: int, sources: int) -> None:
    needed = 8 * rows * max(classes, 1) * (3 * sources + 3)
    if needed > 10**8 and needed > (free := memory.free_bytes()):
        raise LimitError(
            f"Reading {sources} columns of text or many categories for {rows:,} rows and "
            f"{classes:,} classes needs about {memory.show_bytes(needed)} of memory, and "
            f"{memory.show_bytes(free)} is free. Lower max_context, or exclude some of them."
        )
