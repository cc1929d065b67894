"""Finds rows that are copies of one another, as a join makes, so that they are held out together.

A model that is tested on a copy of a row that it has read seems far better than it is. Rows that
are merely alike, as in a table of a few categories, are no copies: new rows will match them too.
"""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, Ints, distinct_rows
from tabfm_sql.data.target import Target

LEAST_SHARE = 0.05  # fewer copies than this bend no result
BEYOND_CHANCE = 4  # times as many equal pairs as the columns' own repeats would make
MOST_DISAGREEMENT = 0.1  # equal numbers with different labels, for each copy


def find_copies(numbers: Floats, target: Target) -> Ints:
    """A number for each row, which its copies share."""
    rows = len(numbers)
    each_its_own = np.arange(rows)
    if not numbers.size:
        return each_its_own
    labelled = np.column_stack([numbers, target.values])
    first, place = distinct_rows(labelled)
    copies = rows - len(first)
    if copies < LEAST_SHARE * rows:
        return each_its_own
    if len(first) - len(distinct_rows(numbers[first])[0]) > MOST_DISAGREEMENT * copies:
        return each_its_own
    # A class may follow from the numbers, and so is no sign of a copy.
    compared = (numbers if target.is_classification else labelled)[first]
    by_chance = np.prod([_share_of_equal_pairs(column) for column in compared.T])
    is_copied = _share_of_equal_pairs(place) > BEYOND_CHANCE * by_chance
    return place if is_copied else each_its_own


def _share_of_equal_pairs(values: np.ndarray) -> float:
    return float(np.square(np.unique(values, return_counts=True)[1] / len(values)).sum())
