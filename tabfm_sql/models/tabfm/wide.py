"""More columns than a network reads at once: members sample them, and all share a summary."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Floats, Standardiser
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import Target

MAX_COLUMNS = 500
COMPONENTS = 16


class WideSummary:
    """The columns that plainly bear on the label, and the main directions of all of them.

    Sampling alone would hide a few relevant columns from most members, and would lose a signal that
    is spread thinly over many.
    """

    def __init__(self, inputs: Inputs, target: Target, most: int) -> None:
        from scipy.stats import f as f_distribution  # slow to import
        from sklearn.utils.extmath import randomized_svd

        self._standardise = Standardiser(inputs.x)
        z = self._standardise(inputs.x, limit=6)
        rows, width = z.shape
        _, strength, directions = randomized_svd(z, min(COMPONENTS, rows), random_state=0)
        # Independent columns give no singular value above this. A direction under it is noise, in
        # which context rows spread more widely than new rows would.
        real = strength > 1.03 * (np.sqrt(rows) + np.sqrt(width))
        self._directions = directions[real | (np.arange(len(real)) == 0)].T.astype(np.float64)

        outputs = target.matrix()
        sizes = np.square(outputs).sum(0)
        explained = (np.square(outputs.T @ (z - z.mean(0))) / sizes[:, None]).sum(0) / rows
        degrees = max(outputs.shape[1] - 1, 1), max(rows - outputs.shape[1] - 1, 1)
        by_chance = f_distribution.isf(1 / width, *degrees) * degrees[0] / degrees[1]
        best = np.argsort(-explained, kind="stable")[: most // 2]
        relevant = best[explained[best] > by_chance / (1 + by_chance)]
        self.shared = [*map(int, relevant), *range(width, width + self._directions.shape[1])]

    def __call__(self, x: Floats) -> Floats:
        """``x`` with the main directions as further columns."""
        return np.hstack([x, self._standardise(x, limit=6) @ self._directions])
