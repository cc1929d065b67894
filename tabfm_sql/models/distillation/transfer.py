"""The transfer set: made-up rows that lie where query rows will, for the teacher to label."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints, Standardiser
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.splits import subsample
from tabfm_sql.runtime.cancellation import check_cancelled

NEIGHBOURS = 30
SEARCHED_ROWS = 2000  # at once, so that the search grows no faster than the rows
# Up to these shares of a made-up row's features come from a neighbour, and from any row at all.
FROM_NEIGHBOUR, FROM_ANY = 0.8, 0.14
BLENDED_SHARE = 0.85  # of the rows, whose numbers lie between the two rows' and are not copied
MIN_VALUES_TO_BLEND = 20


class RowMaker:
    """Each row is a context row, moved some way towards a neighbour or given some of its cells."""

    def __init__(
        self, context: Inputs, owners: tuple[Ints, Ints], rng: np.random.Generator
    ) -> None:
        """``owners`` is the feature of each column and each encoding: its parts stay together."""
        self._context, self._owners, self._rng = context, owners, rng
        x, (of_columns, of_encodings) = context.x, owners
        self._features = int(np.r_[of_columns, of_encodings].max()) + 1
        some = x[subsample(np.arange(len(x)), SEARCHED_ROWS, rng)]
        values = np.array([len(np.unique(column)) for column in some.T])
        is_alone = np.bincount(of_columns, minlength=self._features)[of_columns] == 1
        self._is_blended: Flags = is_alone & ~context.is_category & (values > MIN_VALUES_TO_BLEND)
        self._low, self._high = np.fmin.reduce(x), np.fmax.reduce(x)
        self._neighbours = _neighbours(context, rng)

    def __call__(self, count: int) -> Inputs:
        """Up to a quarter of them, at the end, are the context's own."""
        x, rng, (of_columns, of_encodings) = self._context.x, self._rng, self._owners
        anchors = np.resize(rng.permutation(len(x)), count)
        is_own = (np.arange(count) >= count - min(len(x), count // 4))[:, None]
        rank = self._neighbours.shape[1] * rng.random(count) ** 2  # mostly the nearest
        neighbours = self._neighbours[anchors, rank.astype(int)]
        draw = rng.random((count, self._features))
        of_neighbour, of_any, blends = rng.random((3, count, 1)) * ~is_own
        donors = np.where(
            draw < FROM_NEIGHBOUR * of_neighbour, neighbours[:, None], anchors[:, None]
        )
        is_stray = draw > 1 - FROM_ANY * of_any
        donors[is_stray] = rng.integers(len(x), size=is_stray.sum())
        made = x[donors[:, of_columns], np.arange(x.shape[1])]
        way = rng.uniform(-0.25, 0.75, (count, 1)) + rng.normal(0, 0.15, made.shape)
        between = (x[anchors] + way * (x[neighbours] - x[anchors])).clip(self._low, self._high)
        is_blended = self._is_blended & ~is_stray[:, of_columns] & ~np.isnan(between)
        is_blended &= blends > 1 - BLENDED_SHARE
        parts = zip(self._context.encodings, of_encodings, strict=True)
        return Inputs(
            np.where(is_blended, between, made),
            self._context.is_category,
            tuple(part[donors[:, owner]] for part, owner in parts),
        )


def _neighbours(context: Inputs, rng: np.random.Generator) -> Ints:
    """Each row's nearest others, nearest first, within a random block of the rows."""
    flat, rows = context.flat(), len(context.x)
    standardise = Standardiser(flat.x[:, ~flat.is_category])
    blocks = np.array_split(rng.permutation(rows), -(-rows // SEARCHED_ROWS))
    count = min(NEIGHBOURS, rows - 1)
    found = np.empty((rows, count), np.int64)
    for block in blocks:
        check_cancelled()
        x: Floats = flat.x[block]
        levels = (codes[:, None] == np.unique(codes) for codes in x[:, flat.is_category].T)
        z = np.hstack([standardise(x[:, ~flat.is_category], limit=4), *levels], dtype=np.float32)
        far = np.square(z).sum(1) - 2 * z @ z.T
        np.fill_diagonal(far, np.inf)
        nearest = np.argpartition(far, count - 1)[:, :count]
        order = np.take_along_axis(far, nearest, 1).argsort(kind="stable")
        found[block] = block[np.take_along_axis(nearest, order, 1)]
    return found
