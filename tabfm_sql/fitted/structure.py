"""How a context's rows hang together, and so how far a query row lies from them.

A row may be of a known entity or a new one, and within the context's times or later. Each such
regime has a fitted model of its own, validated on rows that are held out in the same way.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabfm_sql.context.pool import Pool
from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.frame import Column, ColumnKey, Frame
from tabfm_sql.data.inputs import TrainingSet, View
from tabfm_sql.data.splits import Split, Splitter, subsample
from tabfm_sql.data.trends import LinearFit
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.clocks import find_clocks, is_later
from tabfm_sql.features.entities import KnownEntities
from tabfm_sql.features.groups import (
    MIN_GROUPS,
    Grouping,
    entity_codes,
    find_grouping,
    is_fixed_by,
    label_distances,
    named_grouping,
)
from tabfm_sql.features.leaks import find_leaks
from tabfm_sql.features.plan import ColumnPlan, check_usable, read_roles, time_is_no_feature
from tabfm_sql.features.roles import LEFT_OUT, Role, entity_role

FIND = Grouping(())  # in place of a grouping, to have it found
DATE_ITSELF, WEEKDAY = 0, 4  # among the columns that a date becomes
# A group whose labels are this far apart, as a share of any two labels, is as good as no group.
INDEPENDENT = 0.97
# A clock that explains this share of the label is kept unless that does worse on later rows. Any
# other is left out unless it does better.
DECISIVE = 0.5


class Regime(NamedTuple):
    is_new: bool = False  # of an entity that the context does not have
    is_later: bool = False  # past the context's dates or counters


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

    def route(self, query: Frame, minds_time: bool) -> dict[Regime, Ints]:
        """The rows of each regime. If the query lacks the entities' columns, all are new."""
        is_new = np.full(query.rows, self.entities is not None)
        if self.entities and all(column.key in query.columns for column in self.entities.columns):
            is_new = ~self.entities(query)
        both = 2 * is_new + is_later(self.clocks if minds_time else [], query)
        return {
            Regime(bool(n // 2), bool(n % 2)): np.flatnonzero(both == n) for n in np.unique(both)
        }

    def splitter(self, regime: Regime) -> Splitter:
        pool, groups = self._pool, self.groups if regime.is_new else None
        if pool.options.time_col:
            return Splitter(groups, pool.time, pool.known_at, pool.weight)
        return (
            Splitter(groups, self._time, None, pool.weight) if regime.is_later else Splitter(groups)
        )

    def plan(self, regime: Regime) -> ColumnPlan:
        """A key says nothing about a new entity, unless it is made of words."""
        roles = self.roles
        if regime.is_new and self.key and roles[self.key].name != "text":
            roles = {column: role for column, role in roles.items() if column is not self.key}
        return ColumnPlan(roles)

    def with_views(self, data: TrainingSet, plan: ColumnPlan, regime: Regime) -> TrainingSet:
        views = [View("all", np.ones(data.inputs.x.shape[1], bool))]
        if regime.is_later:
            views = self._views_of_time(data, plan)
        if regime.is_new:
            views = self._views_of_entities(views, plan)
        is_plain = len(views) == 1 and views[0].columns.all() and not views[0].one_row_per_group
        return data if is_plain else replace(data, views=tuple(views))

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

    def _views_of_time(self, data: TrainingSet, plan: ColumnPlan) -> list[View]:
        is_clock, grows = self.clock_columns(plan)
        views = [View("without time", ~is_clock)]
        explained = _explained_by(data, np.flatnonzero(is_clock))
        if not explained:
            return views
        views.insert(0 if explained > DECISIVE else 1, View("with the trend", ~is_clock | grows))
        if (is_clock != grows).any():
            views.append(View("with the calendar", np.ones(len(grows), bool)))
        return views

    def _views_of_entities(self, views: list[View], plan: ColumnPlan) -> list[View]:
        assert self.grouping and self.groups is not None
        thinned = [view._replace(one_row_per_group=True) for view in views]
        if self.grouping.is_copies:
            return thinned
        distances = label_distances(self.groups, self._pool.target)
        if not len(distances) or distances.mean() > INDEPENDENT:
            return views
        used = (column for column, role in self.roles.items() if role.name != LEFT_OUT)
        fixed = {column.key for column in used if is_fixed_by(self.groups, column)}
        is_fixed = np.array([key in fixed for key, _ in plan.layout()], bool)
        without = [view._replace(columns=view.columns & ~is_fixed) for view in views]
        if len(np.unique(self.groups)) < MIN_GROUPS:
            thinned = []
        # Where a group has one label, its further rows add little, and one row is the safest view.
        ordered = [*thinned, *views] if distances.mean() < 0.1 else [*views, *thinned]
        return ordered + without * bool(is_fixed.any())


def _explained_by(data: TrainingSet, columns: Ints) -> float:
    """The share of the label's variance that the best column's tenths explain beyond chance."""
    from scipy.stats import chi2  # slow to import

    target = data.target
    if target.is_classification:
        rows = subsample(np.arange(len(target)), 10**7 // (100 + target.outputs), 0)
        shares = target.take(rows).mean()
        outputs = (target.take(rows).matrix() - shares) / np.sqrt(shares.clip(1e-12))
    else:  # what the other columns leave unexplained, since they could hide a small trend
        others = np.setdiff1d(np.arange(data.inputs.x.shape[1]), columns)
        line = LinearFit.fit(data.inputs.only(others), target)
        rows, outputs = line.rows, line.residuals[:, None] / (line.residuals.std() or 1)

    def explained(values: Floats) -> float:
        edges = np.unique(np.nanquantile(values, np.arange(1, 10) / 10))
        tenth = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
        members = tenth == np.arange(tenth.max() + 1)[:, None]
        statistic = (np.square(members @ outputs).sum(1) / members.sum(1)).sum()
        free = max(1, target.outputs - 1)
        is_real = chi2.sf(statistic, max(1, tenth.max() * free)) < 0.01
        return float(is_real * statistic / (free * len(rows)))

    return max((explained(data.inputs.x[rows, column]) for column in columns), default=0)
