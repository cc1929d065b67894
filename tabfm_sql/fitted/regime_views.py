"""Which views of a training set are worth trying for a regime. models/views.py tries them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.inputs import TrainingSet, View
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.trends import LinearFit
from tabfm_sql.features.groups import MIN_GROUPS, is_fixed_by, label_distances
from tabfm_sql.features.plan import ColumnPlan
from tabfm_sql.features.roles import LEFT_OUT
from tabfm_sql.fitted.routing import Regime
from tabfm_sql.fitted.structure import Structure

# A group whose labels are this far apart, as a share of any two labels, is as good as no group.
INDEPENDENT = 0.97
# A clock that explains this share of the label is kept unless that does worse on later rows. Any
# other is left out unless it does better.
DECISIVE = 0.5
IN_STEP = 0.6  # the correlation from which a part of a date says the same as the date


def with_views(
    structure: Structure, data: TrainingSet, plan: ColumnPlan, regime: Regime
) -> TrainingSet:
    views = [View("all", np.ones(data.inputs.x.shape[1], bool))]
    if regime.is_later:
        views = _views_of_time(structure, data, plan)
    if regime.is_new:
        views = _views_of_entities(structure, data, plan, views)
    is_plain = len(views) == 1 and views[0].columns.all() and not views[0].one_row_per_group
    return data if is_plain else replace(data, views=tuple(views))


def _views_of_time(structure: Structure, data: TrainingSet, plan: ColumnPlan) -> list[View]:
    is_clock, grows = structure.clock_columns(plan)
    views = [View("without time", ~is_clock)]
    if not structure.is_dated:
        # A counter by itself may be an age or a size after all, so it stays unless it does harm.
        return [View("with the trend", np.ones(len(grows), bool)), *views]
    explained = _explained_by(data, np.flatnonzero(is_clock))
    if not explained:
        return views
    views.insert(0 if explained > DECISIVE else 1, View("with the trend", ~is_clock | grows))
    repeats = _repeating(data.inputs.x, is_clock & ~grows, grows)
    if repeats.any():
        views.append(View("with the calendar", ~is_clock | grows | repeats))
    return views


def _repeating(x: Floats, is_part: Flags, grows: Flags) -> Flags:
    """The parts of a date that have come round again.

    The month of a single year rises with the date, and so would take a share of the trend, which it
    would give back in January.
    """
    repeats = np.zeros(len(is_part), bool)
    for column in np.flatnonzero(is_part):
        date = x[:, np.flatnonzero(grows[:column])[-1]]
        if np.ptp(x[:, column]) and np.ptp(date):
            repeats[column] = np.corrcoef(x[:, column], date)[0, 1] < IN_STEP
    return repeats


def _views_of_entities(
    structure: Structure, data: TrainingSet, plan: ColumnPlan, views: list[View]
) -> list[View]:
    assert structure.grouping and structure.groups is not None
    thinned = [view._replace(one_row_per_group=True) for view in views]
    if structure.grouping.is_copies:
        return thinned
    distances = label_distances(structure.groups, data.target)
    if not len(distances) or distances.mean() > INDEPENDENT:
        return views
    used = (column for column, role in structure.roles.items() if role.name != LEFT_OUT)
    fixed = {column.key for column in used if is_fixed_by(structure.groups, column)}
    is_fixed = np.array([key in fixed for key, _ in plan.layout()], bool)
    without = [view._replace(columns=view.columns & ~is_fixed) for view in views]
    if len(np.unique(structure.groups)) < MIN_GROUPS:
        thinned = []
    # Where a group has one label, its further rows add little, and one row is the safest view.
    ordered = [*thinned, *views] if distances.mean() < 0.1 else [*views, *thinned]
    return [*ordered, *without] if is_fixed.any() else ordered


def _explained_by(data: TrainingSet, columns: Ints) -> float:
    """The share of the label's variance that the best column's tenths explain beyond chance."""
    from scipy.stats import chi2  # slow to import

    target = data.target
    if target.is_classification:
        rows = subsample(np.arange(len(target)), 10**7 // (100 + target.outputs), 0)
        sample = target.take(rows)
        shares = sample.mean()
        outputs = (sample.matrix() - shares) / np.sqrt(shares.clip(1e-12))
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
