"""Scores each row by the surprise of its cells, from models that have not seen it.

A row's fold follows from its contents, so the rows that stream past need no mark of the sample.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabfm_sql.cleaning.judges import ClassJudge, NumberJudge
from tabfm_sql.cleaning.sample import Rows, Sample
from tabfm_sql.cleaning.surprise import row_scores, threshold
from tabfm_sql.cleaning.variables import Categorical, Numeric
from tabfm_sql.data.arrays import Flags, Floats, Ints, hash_rows, rank_within
from tabfm_sql.data.frame import Frame
from tabfm_sql.runtime.progress import set_stage

MIN_ROWS = 12  # with a value, for a column to be judged
MAX_CATEGORIES = 100  # a column of more is only learnt from, unless `columns` names it
FOLDS, FOLDS_OF_MANY, MANY_ROWS = 3, 2, 6000
CALIBRATED_ROWS = 20_000
COPIES = 3  # equal rows share a fold up to this many, so that those of a join vouch for nothing
SUSPECTS, ODD_CELL = 3, 1  # how many of a row's cells may be its fault, and from what surprise


class Verdicts(NamedTuple):
    score: Floats  # NaN for a row with nothing to judge
    is_anomaly: Flags
    column: pa.Array
    expected: pa.Array


class Detector:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._folds = FOLDS if sample.frame.rows <= MANY_ROWS else FOLDS_OF_MANY
        self._targets = [at for at in sample.chosen if self._is_judged(at)]
        hashes = self._hashes(sample.rows)
        fold = (hashes + rank_within(hashes) // COPIES) % self._folds
        self._judges, surprises = [], []
        own_fold = hashes[:CALIBRATED_ROWS] % self._folds
        for at in self._targets:
            is_numeric = isinstance(sample.variables[at], Numeric)
            judge = (NumberJudge if is_numeric else ClassJudge)(sample, at, fold, self._folds)
            self._judges.append(judge)
            surprises.append(judge.calibrate(sample.rows, own_fold))
        if surprises:
            cells = self._allowing_for_gaps(np.column_stack(surprises), sample.frame, own_fold)
            self._threshold = threshold(row_scores(cells), sample.table_rows)

    def __bool__(self) -> bool:
        return bool(self._judges)

    def __call__(self, frame: Frame) -> Verdicts:
        set_stage("judging rows")
        table = self._sample.read(frame)
        fold = self._hashes(table) % self._folds
        cells, expected = self._judge(table, fold)
        cells = self._allowing_for_gaps(cells, frame, fold)
        is_judged = ~np.isnan(cells).all(1)
        score = np.where(is_judged, row_scores(cells), np.nan)
        ranked = np.argsort(-cells, axis=1, kind="stable")[:, :SUSPECTS]
        worst = ranked[:, 0]

        # One wrong cell makes those that depend on it look wrong too. The culprit is the one whose
        # repair leaves the least odd row.
        is_suspect = (np.take_along_axis(cells, ranked, 1) > ODD_CELL) & (score > 0)[:, None]
        rows, rank = np.nonzero(is_suspect & (is_suspect.sum(1) > 1)[:, None])
        if len(rows):
            values, column = table.values[rows], ranked[rows, rank]
            values[np.arange(len(rows)), np.take(self._targets, column)] = expected[rows, column]
            repaired = self._sample.rows_of(frame.take(rows), values)
            left = np.full(ranked.shape, np.inf)
            left[rows, rank] = np.nansum(self._judge(repaired, fold[rows])[0], axis=1)
            worst = ranked[np.arange(frame.rows), left.argmin(1)]
        variables = [self._sample.variables[at] for at in self._targets]
        texts = [
            each.write(np.nan_to_num(expected[worst == at, at]))
            for at, each in enumerate(variables)
        ]
        place = np.argsort(np.argsort(worst, kind="stable"))
        return Verdicts(
            score,
            score > self._threshold,
            pa.array([each.column.name for each in variables]).take(
                pa.array(worst, mask=~is_judged)
            ),
            pa.concat_arrays(texts).take(pa.array(place, mask=~is_judged)),
        )

    def _judge(self, table: Rows, fold: Ints) -> tuple[Floats, Floats]:
        """Each cell's surprise and expected value."""
        surprises, expected = zip(*(judge(table, fold) for judge in self._judges), strict=True)
        return np.column_stack(surprises), np.column_stack(expected)

    def _allowing_for_gaps(self, cells: Floats, frame: Frame, fold: Ints) -> Floats:
        """A cell counts as odd only if it still is once the gaps of its row are filled.

        Its model may never have met a gap in a column that it relies on.
        """
        if len(rows := np.flatnonzero(np.isnan(cells).any(1) & (row_scores(cells) > 0))):
            frame, fold = frame.take(rows), fold[rows]
            table = self._sample.read(frame)
            _, expected = self._judge(Rows(np.nan_to_num(table.values), table.features), fold)
            own = table.values[:, self._targets]
            table.values[:, self._targets] = np.where(np.isnan(own), expected, own)
            again, _ = self._judge(self._sample.rows_of(frame, table.values), fold)
            cells[rows] = np.minimum(cells[rows], again)
        return cells

    def _is_judged(self, target: int) -> bool:
        sample = self._sample
        variable, values = sample.variables[target], sample.rows.values[:, target]
        is_wide = isinstance(variable, Categorical) and variable.count > MAX_CATEGORIES
        has_enough = int(np.count_nonzero(~np.isnan(values))) >= MIN_ROWS
        return (
            has_enough
            and not sample.refusal(target)
            and bool(sample.options.columns or not is_wide)
        )

    def _hashes(self, table: Rows) -> Ints:
        """Of the cells that any model reads, to 32 bits: a logarithm's last bits differ by CPU."""
        read = sorted({*self._sample.features, *self._targets})
        parts = (np.frexp(table.values[:, at]) for at in read)
        rounded = (np.ldexp(np.trunc(digits * 2.0**32), power - 32) for digits, power in parts)
        hashes = hash_rows(rounded, len(table.values))
        return (hashes >> np.uint64(2)).astype(np.int64)
