"""Finds the entities that have several rows in a context, such as patients or orders.

A model that is tested on another row of an entity that it has read seems far better than it is.
Rows that are merely alike, as in a table of a few categories, are no group: new rows will match
them too. At most one grouping is found, in this order:

1. A repeating column that is named like an id, unless the rows of 2 or 3 agree far more.
2. Columns that together identify an entity, or one that fixes the label or other columns. The rows
   of one entity must agree on the label more than those of two similar entities do.
3. Copies of whole rows, as a join makes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, Standardiser
from tabfm_sql.data.frame import Column, ColumnKey, Kind
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import Target
from tabfm_sql.features.roles import LEFT_OUT, NEARLY_UNIQUE, Role, is_id

MIN_GROUPS = 20  # fewer are categories, such as regions
MIN_GROUPS_OF_A_PLAIN_COLUMN, MAX_SIZE_OF_A_PLAIN_GROUP = 50, 100  # for one not named like an id
MIN_REPEATED = 0.8  # the share of rows that are not alone in their group, without an id
MIN_COPIES = 0.05  # the share of rows; fewer bend no result
BEYOND_CHANCE = 4  # times as many equal pairs as the columns' own repeats would make
MAX_DISAGREEMENT = 0.1  # equal features with different labels, for each copy
CLEARLY_CLOSER = 0.7  # one distance between labels as a share of another
ANCHORS, MAX_COLUMNS, SEARCHED_ROWS = 3, 40, 4000  # that the search for columns looks at


@dataclass(frozen=True)
class Grouping:
    columns: tuple[ColumnKey, ...]  # rows that are equal in these are one entity
    is_key: bool = False  # whether they only name the entity, and so say nothing about a new one
    is_named: bool = False  # by the user or by a key, in which case NULL is nobody
    is_copies: bool = False


def find_grouping(roles: dict[Column, Role], target: Target) -> Grouping | None:
    if len(target) < 2 * MIN_GROUPS:
        return None
    used = {column: role for column, role in roles.items() if role.name != LEFT_OUT}
    codes = {column: value_codes(column) for column in used}
    key, distance = _best_id(roles, target)
    by_key = Grouping((key.key,), is_key=True, is_named=True) if key else None
    if distance < MAX_DISAGREEMENT:
        return by_key

    def entities_of(grouping: Grouping) -> Ints:
        return _combined(*(codes[column] for column in codes if column.key in grouping.columns))

    found, copies = _identifying_columns(codes, used, target), _copies(codes, target)
    # Some of a copy's columns identify it too, and then they are no more than that.
    if copies and (not found or _count(entities_of(found)) > 0.9 * _count(entities_of(copies))):
        found = copies
    # An id may be only a foreign key, such as the clinic's beside a patient who has none.
    if found and label_distances(entities_of(found), target).mean() < CLEARLY_CLOSER * distance:
        return found
    return by_key


def named_grouping(columns: list[Column], roles: dict[Column, Role]) -> Grouping | None:
    """The one that group_by names."""
    if not columns:
        return None
    for column in columns:
        if column.kind is Kind.OTHER:
            raise column.refuse(
                f"is {column.sql_type[:60]}, which group_by cannot compare",
                f"Select {column.sql}::VARCHAR in its place",
            )
    first = columns[0]
    is_measure = first in roles and roles[first].read is not None and first.kind is not Kind.INTEGER
    is_key = len(columns) == 1 and (is_id(first) or not is_measure)
    return Grouping(tuple(column.key for column in columns), is_key, is_named=True)


def is_fixed_by(groups: Ints, column: Column) -> bool:
    """Whether nearly every group has one value in the column."""
    return _equal_pairs(_combined(groups, value_codes(column))) > 0.9 * _equal_pairs(groups)


def value_codes(column: Column) -> Ints:
    """A number from 0 for each different value, NULL among them."""
    return np.asarray(column.values.dictionary_encode(null_encoding="encode").indices, np.int64)


def entity_codes(columns: list[Column], is_named: bool) -> Ints:
    """Each row's entity. Where those are named, a row whose whole name is NULL is on its own."""
    codes = _combined(*map(value_codes, columns))
    if not is_named:
        return codes
    is_null = np.all([np.asarray(column.values.is_null()) for column in columns], axis=0)
    codes[is_null] = codes.max() + 1 + np.arange(is_null.sum())
    return codes


def _combined(first: Ints, *others: Ints) -> Ints:
    for codes in others:
        first = np.unique(first * (codes.max() + 1) + codes, return_inverse=True)[1]
    return first.copy()


def _equal_pairs(codes: Ints) -> float:
    """The chance that two different rows have the same code."""
    sizes = np.bincount(codes).astype(np.float64)
    return float(sizes @ (sizes - 1) / (len(codes) * (len(codes) - 1)))


def _repeated(codes: Ints) -> float:
    """The share of rows whose code another row has too."""
    return float(np.mean(np.bincount(codes)[codes] > 1))


def _count(codes: Ints) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _best_id(roles: dict[Column, Role], target: Target) -> tuple[Column | None, float]:
    """The one whose rows agree most on the label, and the mean of their `label_distances`."""
    distances = {}
    for column in filter(is_id, roles):
        codes, nulls = entity_codes([column], is_named=True), column.values.null_count
        if MIN_GROUPS <= _count(codes) - nulls < NEARLY_UNIQUE * (len(target) - nulls):
            distances[column] = float(label_distances(codes, target).mean())
    return min(distances.items(), key=lambda item: item[1], default=(None, np.inf))


def label_distances(groups: Ints, target: Target) -> Floats:
    """Between pairs of rows of one group, as a share of the distance between any two rows."""
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
    same = np.flatnonzero(np.diff(groups[order]) == 0)
    return _distances(target, order[same], order[same + 1])


def _distances(target: Target, a: Ints, b: Ints) -> Floats:
    if target.is_classification:
        return (target.values[a] != target.values[b]) / (1 - np.square(target.mean()).sum())
    # By rank, so that a few huge labels do not decide alone.
    _, place, counts = np.unique(target.values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[place]
    return np.asarray(np.square(ranks[a] - ranks[b]) / (2 * ranks.var()))


class _Found(NamedTuple):
    columns: list[Column]
    codes: Ints


def _identifying_columns(
    codes: dict[Column, Ints], roles: dict[Column, Role], target: Target
) -> Grouping | None:
    chance = {c: _equal_pairs(each) for c, each in codes.items() if _repeated(each) >= MIN_REPEATED}
    finest = sorted(chance, key=chance.__getitem__)[:MAX_COLUMNS]
    for anchor in finest[:ANCHORS]:
        columns = _fixed_together(anchor, {column: codes[column] for column in finest}, chance)
        found = _Found(columns, _combined(*(codes[column] for column in columns)))
        if _is_entity(found, chance, roles, target):
            # A text that identifies the entity by itself is its name.
            if roles[anchor].read is None and _count(found.codes) == _count(codes[anchor]):
                return Grouping((anchor.key,), is_key=True, is_named=True)
            return Grouping(tuple(column.key for column in columns))
    return None


def _fixed_together(
    anchor: Column, codes: dict[Column, Ints], chance: dict[Column, float]
) -> list[Column]:
    """The anchor, and the columns in which rows that share it agree far beyond chance."""
    # Sampled by the anchor's value, so that each group is there whole or not at all.
    draws = np.random.default_rng(0).random(codes[anchor].max() + 1)[codes[anchor]]
    last = min(SEARCHED_ROWS, len(draws) - 1)
    rows = np.flatnonzero(draws <= np.partition(draws, last)[last])
    columns, current = [anchor], codes[anchor][rows]
    pairs, repeated = _equal_pairs(current), _repeated(current)
    for column in (column for column in codes if column is not anchor):
        joint = _combined(current, codes[column][rows])
        kept = _equal_pairs(joint) / (pairs or 1)
        # Half as many again as chance keeps, or where chance keeps most, three in four of the rest.
        is_fixed = kept > min(1.5 * chance[column], (3 + chance[column]) / 4)
        if is_fixed and (still := _repeated(joint)) >= max(0.9 * repeated, MIN_REPEATED):
            columns.append(column)
            current, pairs, repeated = joint, pairs * kept, still
    return columns


def _is_entity(
    found: _Found, chance: dict[Column, float], roles: dict[Column, Role], target: Target
) -> bool:
    (anchor, *others), count = found.columns, _count(found.codes)
    is_plain = _equal_pairs(found.codes) == chance[anchor]
    if count < (MIN_GROUPS_OF_A_PLAIN_COLUMN if is_plain else MIN_GROUPS):
        return False
    if len(target) > MAX_SIZE_OF_A_PLAIN_GROUP * count or _repeated(found.codes) < MIN_REPEATED:
        return False
    within = label_distances(found.codes, target)
    by_chance = np.prod([chance[column] for column in found.columns])
    is_beyond_chance = _equal_pairs(found.codes) > BEYOND_CHANCE * by_chance
    fixes_label = not others and within.mean() < MAX_DISAGREEMENT
    if not (is_beyond_chance or fixes_label or _is_measured_finely(anchor, roles[anchor])):
        return False
    between = _distances(target, *_similar_entities(found, roles))
    # The gap must be clear, large enough to matter, and more than sampling error. An entity that
    # has only one label needs less proof.
    errors_needed = 1.5 if within.mean() < MAX_DISAGREEMENT else 3
    gap = between.mean() - within.mean()
    error = np.sqrt(between.var() / len(between) + within.var() / len(within))
    return bool(gap > max(0.15, (1 - CLEARLY_CLOSER) * between.mean(), errors_needed * error))


def _is_measured_finely(column: Column, role: Role) -> bool:
    """Whether its values could hardly repeat by chance, as fractions with many digits cannot."""
    if column.kind is not Kind.FRACTION or role.read is None:
        return False
    values = np.unique(role.read(column))
    steps = np.diff(values[~np.isnan(values)] / 2)
    return bool(len(steps) and np.median(steps) > 20 * steps.min())


def _similar_entities(found: _Found, roles: dict[Column, Role]) -> tuple[Ints, Ints]:
    """A row of each of some entities, and beside it a row of the nearest other one."""
    shuffled = np.random.default_rng(0).permutation(len(found.codes))
    rows = subsample(shuffled[np.unique(found.codes[shuffled], return_index=True)[1]], 1000, 0)
    distance = np.random.default_rng(0).random((len(rows), len(rows))) * 1e-9  # breaks ties
    for column in found.columns:
        if read := roles[column].read:
            ranks = np.unique(read(column)[rows], return_inverse=True)[1][:, None].astype(
                np.float64
            )
            z = Standardiser(ranks)(ranks)
            distance += np.square(z - z.T)
        else:
            codes = value_codes(column)[rows]
            distance += codes[:, None] != codes
    np.fill_diagonal(distance, np.inf)
    return rows, rows[distance.argmin(1)]


def _copies(codes: dict[Column, Ints], target: Target) -> Grouping | None:
    rows = len(target)
    if not codes or max(map(_count, codes.values())) > (1 - MIN_COPIES) * rows:
        return None
    equal = np.zeros(rows, np.int64)
    for each in sorted(codes.values(), key=_equal_pairs):
        equal = _combined(equal, each)
        if _count(equal) > (1 - MIN_COPIES) * rows:
            return None
    labels = np.unique(target.values, return_inverse=True)[1]
    labelled = _combined(equal, labels)
    copies = rows - _count(labelled)
    if copies < MIN_COPIES * rows or _count(labelled) - _count(equal) > MAX_DISAGREEMENT * copies:
        return None
    # A class may follow from the features, and so is no sign of a copy.
    compared = [*codes.values()] if target.is_classification else [*codes.values(), labels]
    first = np.unique(labelled, return_index=True)[1]
    by_chance = np.prod([_equal_pairs(each[first]) + 1 / len(first) for each in compared])
    if _count(equal) < MIN_GROUPS or _equal_pairs(labelled) < BEYOND_CHANCE * by_chance:
        return None
    return Grouping(tuple(column.key for column in codes), is_copies=True)
