"""The batches of each training step, which depend on the seed and the step's number alone."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from tabfm_sql.data.target import CLASSIFICATION, TASKS
from tabfm_sql.pretraining.prior import sample_tables

# Columns by context rows. A step has one batch from each lane. The shapes are few, since a GPU
# records its kernels for each.
LANES = (
    {20: 3, 30: 8, 40: 18, 50: 1, 60: 5, 70: 45, 85: 11, 100: 26, 110: 7, 130: 85, 150: 15, 180: 4},
    {210: 10, 250: 2, 280: 22, 320: 6, 360: 60, 400: 13}
    | {450: 9, 500: 35, 560: 4, 620: 17, 680: 100, 750: 8},
    {820: 28, 900: 12, 950: 7, 1000: 50, 1050: 19, 1100: 9}
    | {1200: 5, 1300: 72, 1500: 14, 2048: 24, 2300: 10, 3500: 7, 5000: 18, 8192: 11},
)
ROW_COST = 12  # of a row's pass through the in-context stage, in cells
KEYS_PER_CELL = 1000  # attending to this many context rows costs a row one cell more
SHARED = 0.66  # of all steps; each task then has half of the rest to itself
WARM_UP = 150  # steps
AT_FORK = 0.4  # of the highest learning rate


@dataclass(frozen=True)
class Plan:
    """What decides the final weights. A run resumes only under the plan that it started with."""

    steps: int
    cells: int  # in one batch
    seed: int
    rate: float  # the highest learning rate
    start: str | None = None  # a checkpoint folder to continue from

    @property
    def fork(self) -> int:
        """The step before which both tasks train one trunk, and from which each has a copy."""
        return round(self.steps * SHARED)

    @property
    def switch(self) -> int:
        """The first step of regression's own."""
        return (self.fork + self.steps) // 2

    def task(self, step: int, lane: int) -> str:
        return TASKS[(step + lane) % 2 if step < self.fork else step >= self.switch]

    def learning_rate(self, step: int) -> float:
        """It warms up, sinks until the fork, and then falls to zero once for each task."""
        if step < self.fork:
            warming = (step + 1) / min(WARM_UP, self.fork)
            return self.rate * min(warming, 1 - (1 - AT_FORK) * step / self.fork)
        start, end = (self.fork, self.switch) if step < self.switch else (self.switch, self.steps)
        return self.rate * AT_FORK * (end - step) / (end - start)


class Batch(NamedTuple):
    x: np.ndarray  # [tables, context + queries, columns]
    shown: np.ndarray  # [tables, context]
    asked: np.ndarray  # [tables, queries, draws]
    is_category: np.ndarray  # [tables, columns]


class Steps(Dataset[list[Batch]]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __getitem__(self, step: int) -> list[Batch]:
        rng = np.random.default_rng([self._plan.seed, step])
        batches = []
        for lane, shapes in enumerate(LANES):
            context, width = list(shapes.items())[rng.integers(len(shapes))]
            queries = min(96 + context // 4, max(384, context // 8))
            cost = (context + queries) * (width + ROW_COST + context / KEYS_PER_CELL)
            count = max(round(self._plan.cells / cost), 1)
            classify = self._plan.task(step, lane) == CLASSIFICATION
            tables = itertools.islice(sample_tables(rng, context, queries, width, classify), count)
            x, labels, is_category = map(np.stack, zip(*tables, strict=True))
            labels = labels.astype(np.int8) if classify else labels
            batches.append(
                Batch(x, labels[:, :context, 0].copy(), labels[:, context:], is_category)
            )
        return batches
