"""The ensemble's members: each sees the columns, and the classes, in an order of its own.

The draws are those of Google's package, so that the same seed gives the same members there.
"""

from __future__ import annotations

import itertools
import random
from typing import NamedTuple

from tabfm_sql.data.target import Target


class Member(NamedTuple):
    columns: list[int]
    shift: int  # added to each class code, modulo the number of classes
    power: bool  # whether its columns pass through Yeo-Johnson


def draw_members(count: int, width: int, target: Target, seed: int) -> list[Member]:
    for_columns, for_rest = random.Random(seed), random.Random(seed)
    if count == 1:
        orders = [list(range(width))]
    elif width <= 5:
        every = [list(order) for order in itertools.permutations(range(width))]
        orders = for_columns.sample(every, min(count, len(every)))
    else:
        orders = [for_columns.sample(range(width), width) for _ in range(count)]
    return pair_members(count, orders, target, for_rest)


def pair_members(
    count: int, orders: list[list[int]], target: Target, rng: random.Random
) -> list[Member]:
    """Pairs the ``orders`` of columns with shifts of the classes."""
    shifts = [0]
    if count > 1 and target.is_classification:
        shifts = rng.sample(range(target.outputs), target.outputs)
    pairs = [(orders[i % len(orders)], shifts[i % len(shifts)]) for i in range(count)]
    rng.shuffle(pairs)
    return [Member(order, shift, i % 2 == 1) for i, (order, shift) in enumerate(pairs)]


def sample_columns(members: list[Member], width: int, shared: list[int], seed: int) -> list[Member]:
    """Gives each member the ``shared`` columns, and fills it up with others of the ``width``."""
    rng = random.Random(seed)
    others = sorted(set(range(width)) - set(shared))
    sampled = []
    for member in members:
        columns = shared + rng.sample(others, len(member.columns) - len(shared))
        sampled.append(member._replace(columns=[columns[place] for place in member.columns]))
    return sampled
