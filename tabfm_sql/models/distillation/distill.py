"""Has a teacher label a transfer set, and trains the smallest student that comes close to it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.data.inputs import Inputs, TrainingSet
from tabfm_sql.data.metrics import CLIP
from tabfm_sql.data.splits import subsample
from tabfm_sql.data.target import Target
from tabfm_sql.data.trends import LinearFit, Ranges
from tabfm_sql.models.base import Predictor
from tabfm_sql.models.distillation.basis import Basis, share_ramps
from tabfm_sql.models.distillation.student import Student
from tabfm_sql.models.distillation.training import fit_network
from tabfm_sql.models.distillation.transfer import RowMaker
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.progress import set_stage

# For a context of USUAL_ROWS. The effort grows with the root of the rows, within EFFORTS.
USUAL_ROWS, TRANSFER_ROWS, EFFORTS = 1000, 12_000, (0.25, 2.5)
FOR_CHEAP_TEACHER = 4  # times as many rows
MAX_TRANSFER_CELLS = 2 * 10**7
LABELLED_AT_ONCE = 2048
JUDGED_SHARE = 0.08  # of the transfer set, on which the students are compared
SHUFFLED_ROWS, MAX_SHUFFLED_COLUMNS = 256, 300
PROBED_ROWS, PROBED_COLUMNS = 4, 32


class Size(NamedTuple):
    ramps: int
    hidden: tuple[int, ...]
    steps: int
    tried_from: float  # the expected gap that the smaller students have to leave


# With the unit that carries the bias, each layer's width is a multiple of 16.
SIZES = (
    Size(48, (47, 31), 4000, 0),
    Size(128, (127, 31), 9000, 0.005),
    Size(256, (255, 127), 6000, 0.1),
)
WORTH_GROWING = 0.8  # a larger student is kept if it leaves less than this share of the gap


class Distillation(NamedTuple):
    effort: float  # scales the transfer set and the training; 1 is the usual
    is_teacher_cheap: bool
    teacher_error: float | None = None  # log loss or RMSE on held-out rows


def distill(
    teacher: Predictor,
    data: TrainingSet,
    owners: tuple[Ints, Ints],
    at_end: Flags,
    how: Distillation,
    seed: int,
) -> Student:
    """``owners`` is as `RowMaker` takes it. Query rows lie at or past the top of ``at_end``."""
    rng, ranges = np.random.default_rng(seed), Ranges.fit(data.inputs)
    effort = how.effort * float(np.clip(np.sqrt(len(data) / USUAL_ROWS), *EFFORTS))
    count = effort * TRANSFER_ROWS * (FOR_CHEAP_TEACHER if how.is_teacher_cheap else 1)
    count = round(
        np.clip(count, 100, MAX_TRANSFER_CELLS / (data.inputs.width + data.target.outputs))
    )
    rows = RowMaker(data.inputs, owners, rng)(count)
    rows.x[np.ix_(rng.random(count) < 0.75, at_end)] = ranges.high[at_end]
    answers = []
    for batch in np.array_split(np.arange(count), -(-count // LABELLED_AT_ONCE)):
        check_cancelled()
        answers.append(teacher.predict(rows.take(batch)).values)
    student = _smallest_student(data, rows, np.vstack(answers), how._replace(effort=effort), rng)
    if data.target.is_classification or not (slopes := _trends(teacher, data, ranges, rng)).any():
        return student
    return replace(student, trends=student.basis.trends(ranges, slopes))


def _smallest_student(
    data: TrainingSet, rows: Inputs, answers: Floats, how: Distillation, rng: np.random.Generator
) -> Student:
    set_stage("training the student")
    judged, learnt = np.split(np.arange(len(answers)), [round(JUDGED_SHARE * len(answers))])
    best, least, tested = None, np.inf, rows.take(judged)
    for size in SIZES:
        if least < size.tried_from:
            break
        ramps = share_ramps(data.inputs, size.ramps, _importance(best, tested))
        basis = Basis(data.inputs, ramps)
        steps = round(size.steps * max(how.effort, np.sqrt(how.effort)))
        student = fit_network(
            data.target, basis, rows.take(learnt), answers[learnt], size.hidden, steps, rng
        )
        found = student.predict(tested).values
        gap = _expected_gap(found, answers[judged], data.target, how.teacher_error)
        if best is None or gap < least * WORTH_GROWING:
            best, least = student, gap
    assert best
    return best


def _importance(student: Student | None, rows: Inputs) -> Floats:
    """How far its predictions move when each column is shuffled. All count alike where many."""
    rows = rows.flat().take(np.arange(min(len(rows.x), SHUFFLED_ROWS)))
    moves = np.ones(rows.width)
    if student and rows.width <= MAX_SHUFFLED_COLUMNS:
        before = student.predict(rows).values
        for at in range(rows.width):
            x = np.where(np.arange(rows.width) == at, np.roll(rows.x, 1, axis=0), rows.x)
            after = student.predict(replace(rows, x=x)).values
            moves[at] = np.abs(after / 2 - before / 2).mean() / student.scaler.spread
    return moves


def _expected_gap(found: Floats, answers: Floats, target: Target, error: float | None) -> float:
    """The share by which the student's error would exceed the teacher's, if that were right."""
    error = np.inf if error is None else max(error, 1e-3 * target.scaler.spread)
    if target.is_classification:
        return float(
            (answers * np.log(answers.clip(CLIP) / found.clip(CLIP))).sum(1).mean() / error
        )
    return float(np.sqrt(1 + np.square((found / 2 - answers / 2) / (error / 2)).mean()) - 1)


def _trends(
    teacher: Predictor, data: TrainingSet, ranges: Ranges, rng: np.random.Generator
) -> Floats:
    """[2, columns]: how the teacher's scaled prediction moves below and above each range."""
    context, span = data.inputs, ranges.high - ranges.low
    columns = np.flatnonzero(np.isfinite(span) & (span > 0))
    if len(columns) > PROBED_COLUMNS:
        line = LinearFit.fit(context, data.target)
        strength = np.abs(line.slopes * line.spreads)[columns]
        columns = columns[np.argsort(-strength, kind="stable")[:PROBED_COLUMNS]]
    slopes = np.zeros((2, len(span)))
    if not len(columns):
        return slopes
    low, high, step = ranges.low[columns], ranges.high[columns], span[columns] / 2
    probes = np.column_stack([low - step, low, high, high + step])
    some = subsample(np.arange(len(data)), PROBED_ROWS, rng)
    rows = context.take(np.tile(some, probes.size))
    moved = np.repeat(columns, 4 * len(some))
    rows.x[np.arange(len(moved)), moved] = np.repeat(probes, len(some))
    found = data.target.scaler.transform(teacher.predict(rows).values)
    means = found.reshape(*probes.shape, -1).mean(2).T
    change = means[1::2] - means[::2]
    slopes[:, columns] = np.where(np.abs(change) > 1e-3, change / step, 0)
    return slopes
