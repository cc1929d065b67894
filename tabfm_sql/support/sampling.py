"""A seeded sample of a pool that is larger than one context."""

from __future__ import annotations

import numpy as np

from tabfm_sql.arrays import Ints
from tabfm_sql.errors import LimitError
from tabfm_sql.features.labels import Target


def sample_rows(target: Target, size: int, seed: int) -> Ints:
    """``size`` row numbers in rising order, drawn uniformly but with a row of every class."""
    if target.classes > size:
        raise LimitError(
            f"The label has {target.classes:,} classes, which {size:,} context rows cannot show. "
            "Raise max_context."
        )
    priority = np.random.default_rng(seed).random(len(target.values))
    if target.classes:
        order = np.argsort(priority)
        priority[order[np.unique(target.values[order], return_index=True)[1]]] = -1
    return np.sort(np.argsort(priority)[:size])
