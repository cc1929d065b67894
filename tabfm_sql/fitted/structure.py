"""How a context's rows hang together, and so how far a query row lies from them.

A row may be of a known entity or a new one, and within the context's times or later. Each such
regime has a fitted model of its own, validated on rows that are held out in the same way.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.context.pool import Pool
from tabfm_sql.data.arrays import Flags
from tabfm_sql.data.frame import Column, ColumnKey
from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.data.splits import Split, Splitter
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.clocks import find_clocks
from tabfm_sql.features.entities import KnownEntities
from tabfm_sql.features.groups import (
    Grouping,
    entity_codes,
    find_grouping,
    named_grouping,
)
from tabfm_sql.features.leaks import find_leaks
from tabfm_sql.features.plan import ColumnPlan, check_usable, read_roles, time_is_no_feature
from tabfm_sql.features.roles import LEFT_OUT, Role, entity_role, is_uuid
from tabfm_sql.fitted.routing import Regime, Routing

FIND = Grouping(())  # passed in place of a grouping, it has one looked for; None stands for none
DATE_ITSELF, WEEKDAY = 0, 4  # among the columns that a date becomes


class Structure:
    def __init__(
        self, pool: Pool, grouping: Grouping | None = FIND, roles: dict[Column, Role] | None = None
    ) -> None:
        """A part of a pool is given the ``grouping`` of the whole."""
        self._pool, options = pool, pool.options
        if roles is None:  # if the label is constant no column is read, and so none is refused
            roles = {} if pool.target.is_constant else read_roles(pool.features, options)
        self.roles = roles
        if not roles or pool.target.is_constant:
            grouping = None
        elif grouping is FIND and options.group_by is None:
            grouping = find_grouping(self.roles, pool.target)
        elif grouping is FIND:
            named = [part for name in options.group_by or () for part in pool.frame.named(name)]
            grouping = named_grouping(named, self.roles)
        self.grouping, self.groups, self.entities = grouping, None, None
        self.key: Column | None = None
        if grouping:
            columns = [pool.frame.columns[key] for key in grouping.columns]
            self.groups = entity_codes(columns, grouping.is_named)
            if grouping.is_key and columns[0] in self.roles:
                self.key = columns[0]
                self.roles[self.key] = entity_role(self.key, self.roles[self.key])
            readers = {c: self.roles[c].read if c in self.roles else None for c in columns}
            self.entities = KnownEntities(readers, grouping.is_named)
        others = {column: role for column, role in self.roles.items() if column is not self.key}
        self.clocks, self._time = find_clocks(others, pool.time if options.time_col else None)

    def check_usable(self) -> None:
        """Refuses a context that can teach nothing, or only a flat line for each series."""
        pool, options = self._pool, self._pool.options
        if pool.target.is_constant:
            return
        check_usable(self.roles, options)
        if pool.target.is_classification or options.time_col not in options.not_features:
            return
        used = [column for column, role in self.roles.items() if role.name != LEFT_OUT]
        if any(self.roles[column].read and column is not self.key for column in used):
            return
        series, (_, step) = entity_codes(used, False), np.unique(pool.time, return_inverse=True)
        cells = (series.max() + 1) * (step.max() + 1)
        is_one_row_a_step = len(np.unique(series * (step.max() + 1) + step)) == len(pool)
        if is_one_row_a_step and step.max() >= 3 and len(pool) > 0.6 * cells:
            names = list(dict.fromkeys(column.name for column in used))
            cause = f"The context's only features are the names of its series: {', '.join(names)}"
            raise time_is_no_feature(cause, options, names)

    def routing(self, plan: ColumnPlan, minds_time: bool) -> Routing:
        """``plan`` is that for known entities, which reads the most columns."""
        key, encoded = self.key, [(c, role) for c, role in self.roles.items() if role.encoder]
        return Routing(
            plan.columns,
            self.entities,
            self.clocks if minds_time else [],
            has_group_by=bool(self.entities and self._pool.options.group_by),
            optional_key=key.key if key and is_uuid(key) else None,
            encoders={column.key: role.encoder for column, role in encoded if role.encoder},
            examples={
                column.key: (column.sql, str(column.values.drop_null()[0])[:40])
                for column, role in encoded
                if role.name == "category" and column is not key
            },
        )

    @property
    def is_dated(self) -> bool:
        """Whether the rows surely have an order in time, which a counter alone only suggests."""
        return bool(self._pool.options.time_col) or any(clock.is_date for clock in self.clocks)

    def splitter(self, regime: Regime) -> Splitter:
        pool, groups = self._pool, self.groups if regime.is_new else None
        if pool.options.time_col:
            return Splitter(groups, pool.time, pool.known_at, pool.weight)
        if regime.is_later:
            return Splitter(groups, self._time, None, pool.weight)
        return Splitter(groups, spread=None if regime.is_new else self.groups)

    def plan(self, regime: Regime) -> ColumnPlan:
        """A key says nothing about a new entity, unless it is made of words."""
        roles = self.roles
        if regime.is_new and self.key and roles[self.key].name != "text":
            roles = {column: role for column, role in roles.items() if column is not self.key}
        return ColumnPlan(roles, self.key)

    def find_leaks(self, plan: ColumnPlan, data: TrainingSet) -> dict[ColumnKey, bool]:
        """A group's key gives the label away only for known entities, which is no leak."""
        found = find_leaks(plan, replace(data, splitter=Splitter(self.groups)))
        return found | ({self.key.key: False} if self.key else {})

    def validation_splits(self, regime: Regime, folds: int) -> list[Split]:
        splits = self.splitter(regime).split(self._pool.target, folds, self._pool.options.seed)
        if not splits:
            raise NothingToLearnError(
                "The context cannot be split into rows to learn from and rows to test on. It needs "
                "two rows or more, of two groups if it has groups, and with time_col two different "
                "times that lie at least the horizon apart."
            )
        return splits

    def clock_columns(self, plan: ColumnPlan) -> tuple[Flags, Flags]:
        """Of the inputs: those that come from a clock, and of those the ones that only grow."""
        clocks, layout = {clock.column.key for clock in self.clocks}, plan.layout()
        is_clock = np.array([key in clocks and place != WEEKDAY for key, place in layout], bool)
        return is_clock, is_clock & np.array([place == DATE_ITSELF for _, place in layout], bool)

    def describe(self) -> str:
        """The grouping, as in 'patient_id' or 'copies of rows'."""
        assert self.grouping and self.entities
        if self.grouping.is_copies:
            return "copies of rows"
        return ", ".join(c.sql if len(c.path) > 1 else c.name for c in self.entities.columns)
