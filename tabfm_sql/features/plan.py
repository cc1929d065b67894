"""The column plan: fitted on the context, and applied to both sides. It keeps no rows."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.frame import Column, ColumnKey, Frame
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.splits import Splitter
from tabfm_sql.data.target import Target
from tabfm_sql.errors import DataError, LimitError, NothingToLearnError, raise_together
from tabfm_sql.features.encoders import Encoder
from tabfm_sql.features.roles import LEFT_OUT, Role, choose_role
from tabfm_sql.features.target_encoding import (
    ENCODING_FOLDS,
    TargetEncoding,
    beats_chance,
    net_of_covariates,
)
from tabfm_sql.limits import MAX_FEATURES
from tabfm_sql.names import fold
from tabfm_sql.options import Options, sql_value
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import set_stage

# The order in which Google's pipeline puts columns, which its members' permutations start from.
_ORDER = {"category": 0, "number": 1, "flag": 1, "date": 2}


def role_of(column: Column, options: Options) -> Role:
    def holds(names: Iterable[str] | None) -> bool:
        return any(fold(name) == column.key[0] for name in names or ())

    return choose_role(
        column, holds(options.features), holds(options.categorical), options.text_model
    )


def check_width(count: int) -> None:
    if count > MAX_FEATURES:
        raise LimitError(
            f"The context has {count:,} feature columns, and the limit is {MAX_FEATURES:,}. "
            "Choose among them with features := [...] or exclude := [...]."
        )


def try_roles(
    columns: Iterable[Column], options: Options
) -> tuple[dict[Column, Role], dict[Column, DataError]]:
    """The role of each column that can be read, and the refusal of each other one."""
    roles, refusals = {}, {}
    for column in columns:
        try:
            roles[column] = role_of(column, options)
        except DataError as error:
            refusals[column] = error
    return roles, refusals


def read_roles(columns: Iterable[Column], options: Options) -> dict[Column, Role]:
    roles, refusals = try_roles(columns, options)
    raise_together(list(refusals.values()), is_of_context=True)
    return roles


def check_usable(roles: dict[Column, Role], options: Options) -> None:
    if any(role.name != LEFT_OUT for role in roles.values()):
        return
    reasons = "; ".join(f"{column.sql} is {role.detail}" for column, role in [*roles.items()][:5])
    if options.time_col in options.not_features:
        raise time_is_no_feature("The context has no usable feature", options)
    raise NothingToLearnError(
        f"The context has no usable feature: {reasons or 'it has only the label'}. "
        "Add columns that vary between rows."
    )


def time_is_no_feature(
    cause: str, options: Options, others: Iterable[str] = ()
) -> NothingToLearnError:
    names = [options.time_col, *others]
    return NothingToLearnError(
        f"{cause}. time_col only says when a row became known, so every date would get the same "
        f"prediction. To forecast, make it a feature too: write features := {sql_value(names)}, "
        "and use the model 'auto', which carries a trend on."
    )


class ColumnPlan:
    def __init__(self, roles: dict[Column, Role], key: Column | None = None) -> None:
        """``key`` names each row's entity."""
        self._key = key and key.key
        used = [(column, role) for column, role in roles.items() if role.name != LEFT_OUT]
        self.columns = [column.without_rows() for column, _ in used]
        ordered = {c.key: role for c, role in sorted(used, key=lambda u: _ORDER.get(u[1].name, 3))}
        self._encoders = [(key, role.encoder) for key, role in ordered.items() if role.encoder]
        # Copied, since they are fitted, and several plans may be made from the same roles.
        self._encodings = [(key, copy(e)) for key, role in ordered.items() for e in role.encodings]
        self._categories = sum(role.name == "category" for role in ordered.values())
        self._trusted: list[bool] = []
        self.plain_width = sum(encoder.width for _, encoder in self._encoders)
        # The SQL columns that are used. A STRUCT or an ARRAY counts as one.
        self.names = list(dict.fromkeys(column.name for column in self.columns))

    def fit(self, context: Frame, target: Target, splitter: Splitter, seed: int) -> TrainingSet:
        """The order of the context's rows must depend on their content alone."""
        plain, found = self.plain(context), []
        if self._encodings:
            set_stage("reading text and categories")
            memory.require(
                8 * context.rows * target.outputs * (3 * len(self._encodings) + 3),
                f"Reading {len(self._encodings)} columns of text or many categories for "
                f"{context.rows:,} rows and {target.outputs:,} classes",
                "Lower max_context, or exclude some of them",
            )
            splits, targets = splitter.cover(context.rows, ENCODING_FOLDS, seed), target.matrix()
            encoded = []
            for key, encoding in self._encodings:
                check_cancelled()
                column, own = context.columns[key], targets
                if key == self._key and not target.is_classification:
                    own = net_of_covariates(column, targets, plain[:, self._categories :])
                encoded.append(own)
                found.append(encoding.fit(column, own, splits))
            # The rows of a group agree by nature, so only one tested row of each is judged.
            tested = np.sort(np.concatenate([np.zeros(0, int), *(test for _, test in splits)]))
            first = tested[splitter.take(tested).distinct_groups(len(tested))[0]]
            self._trusted = [
                len(first) > 0 and beats_chance(estimates[first], own[first])
                for (_, estimates), own in zip(found, encoded, strict=True)
            ]
        inputs = self._inputs(plain, found)
        return TrainingSet(replace(inputs, x=np.ascontiguousarray(inputs.x)), target, splitter)

    def layout(self) -> list[tuple[ColumnKey, int]]:
        """For each column of the inputs: the column that it comes from, and which part it is."""
        parts: list[tuple[ColumnKey, Encoder | TargetEncoding]] = [
            *self._encoders,
            *self._encodings,
        ]
        return [(key, place) for key, part in parts for place in range(part.width)]

    def encoding_keys(self) -> list[ColumnKey]:
        """The column that each of the inputs' target encodings comes from."""
        return [key for key, _ in self._encodings]

    def owners(self) -> tuple[Ints, Ints]:
        """Which of ``names`` each column of the inputs comes from, and each target encoding."""
        feature = {fold(name): at for at, name in enumerate(self.names)}
        of_columns = [feature[str(key[0])] for key, _ in self.layout()]
        of_encodings = [feature[str(key[0])] for key in self.encoding_keys()]
        return np.array(of_columns, int), np.array(of_encodings, int)

    def __call__(self, frame: Frame) -> Inputs:
        found = [read(frame.columns[key]) for key, read in self._encodings]
        return self._inputs(self.plain(frame), found)

    def plain(self, frame: Frame) -> Floats:
        """The first ``plain_width`` columns of the inputs, which owe nothing to the label."""
        blocks = [encode(frame.columns[key]) for key, encode in self._encoders]
        return _side_by_side([np.empty((frame.rows, 0)), *blocks])

    def plain_part(self, inputs: Inputs) -> Floats:
        """What `plain` gives, for rows that are already encoded."""
        return inputs.x[:, : self.plain_width]

    def mix(self, first: Inputs, second: Inputs, from_first: Flags) -> Inputs:
        """Rows that take each of ``names`` from one side: ``from_first`` is [rows or 1, names]."""
        of_columns, owners = self.owners()
        sides = zip(owners, first.encodings, second.encodings, strict=True)
        return Inputs(
            np.where(from_first[:, of_columns], first.x, second.x),
            first.is_category,
            tuple(np.where(from_first[:, [owner]], a, b) for owner, a, b in sides),
        )

    def _inputs(self, plain: Floats, found: list[tuple[Floats, Floats]]) -> Inputs:
        x = _side_by_side([plain, *(beside for beside, _ in found)]) if found else plain
        estimates = (
            part * trusted for (_, part), trusted in zip(found, self._trusted, strict=True)
        )
        return Inputs(x, np.arange(x.shape[1]) < self._categories, tuple(estimates))


def _side_by_side(blocks: list[Floats]) -> Floats:
    """As `hstack`, but column-major, which is several times as fast to fill."""
    out = np.empty((sum(block.shape[1] for block in blocks), len(blocks[0])))
    return np.concatenate([block.T for block in blocks], out=out).T
