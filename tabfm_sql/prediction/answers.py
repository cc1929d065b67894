"""A prediction, with whatever the options ask for beside it."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass
from functools import cached_property

import tabfm_sql
from tabfm_sql.arrays import Flags, Floats
from tabfm_sql.evaluation.calibration import Calibration
from tabfm_sql.evaluation.conformal import Intervals, Sets, check_size
from tabfm_sql.evaluation.explanation import Explainer
from tabfm_sql.evaluation.held_out import out_of_fold
from tabfm_sql.features.frame import Frame
from tabfm_sql.prediction.problem import Problem


@dataclass
class Answers:
    predicted: Floats  # [rows, classes] probabilities, or [rows, 1] amounts
    bounds: Floats | None = None  # [rows, 2]
    in_set: Flags | None = None  # [rows, classes]
    reasons: Floats | None = None  # [rows, features]


class Answerer:
    def __init__(self, problem: Problem) -> None:
        self.problem, self._fitting = problem, threading.Lock()
        options, pool = problem.options, problem.support.pool
        if options.calibrate and not problem.labels.classes:
            raise pool.label.refuse(
                "is regressed, so there are no probabilities to calibrate",
                "Leave calibrate out; coverage := 0.9 gives intervals",
            )
        if options.coverage:
            check_size(len(pool), options.coverage)
        self.explainer = Explainer(problem) if options.explain else None

    def __call__(self, query: Frame) -> Answers:
        with self._fitting:  # batches arrive on several threads
            calibration, conformal = self._fitted_out_of_fold
        answers = Answers(calibration(self.problem.predict(query)))
        if isinstance(conformal, Intervals):
            answers.bounds = conformal(query, answers.predicted)
        elif conformal:
            answers.in_set = conformal(answers.predicted)
        if self.explainer:
            answers.reasons = self.explainer(query, answers.predicted, calibration)
        return answers

    @cached_property
    def provenance(self) -> dict[str, object]:
        problem = self.problem
        support = problem.support
        given = problem.options.given() | {"task": support.pool.task}
        return {
            "model": problem.model.name,
            "weights_sha256": problem.model.weights_sha256(support.pool.task),
            "support_sha256": support.sha256,
            "support_rows": len(support.pool),
            "strategy": support.strategy,
            "options": json.dumps({k: v for k, v in given.items() if k not in ("folds", "draws")}),
            "version": tabfm_sql.__version__,
            "scores": problem.scores(),
        }

    @cached_property
    def _fitted_out_of_fold(self) -> tuple[Calibration, Intervals | Sets | None]:
        problem, options = self.problem, self.problem.options
        calibration = Calibration()
        if not (options.calibrate or options.coverage):
            return calibration, None
        held = out_of_fold(problem, options.coverage)
        if options.calibrate:
            calibration = Calibration.fit(held)
        if not options.coverage:
            return calibration, None
        if problem.labels.classes:
            return calibration, Sets(held, calibration, options.coverage)
        return calibration, Intervals(problem, held, options.coverage)
