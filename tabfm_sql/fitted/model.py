"""A model that has read one support, and predicts rows as they come from SQL."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from tabfm_sql.data.calibration import Calibration
from tabfm_sql.data.frame import Frame
from tabfm_sql.data.inputs import Inputs
from tabfm_sql.data.target import Prediction
from tabfm_sql.errors import CheckpointError
from tabfm_sql.features.plan import ColumnPlan
from tabfm_sql.fitted.contexts import Contexts
from tabfm_sql.fitted.explanation import Explainer
from tabfm_sql.fitted.intervals import Uncertainty
from tabfm_sql.fitted.sets import Sets


@dataclass(frozen=True)
class FittedModel:
    """It never changes, so any number of threads may use it. `fit.py` makes one."""

    name: str  # of the model
    classes: list[str]  # empty for regression
    plan: ColumnPlan
    predictor: Contexts
    leaks: list[str]  # the columns that give the label away by themselves
    calibration: Calibration = field(default_factory=Calibration)
    uncertainty: Uncertainty | None = None
    sets: Sets | None = None
    explainer: Explainer | None = None

    def predict(self, query: Frame) -> Prediction:
        """With whatever the options ask for beside the probabilities or the mean."""
        inputs = self.plan(query)
        prediction = self.predict_inputs(inputs)
        if self.sets:
            prediction = replace(prediction, in_set=self.sets(prediction.values))
        if self.uncertainty:
            prediction = self.uncertainty.add_to(prediction, inputs, self.predict_inputs)
        if self.explainer:
            prediction = self.explainer.add_to(prediction, inputs, self.predict_inputs)
        return prediction

    def predict_inputs(self, inputs: Inputs) -> Prediction:
        """The calibrated probabilities or the mean alone, for rows that are already encoded."""
        prediction = self.predictor.predict(inputs)
        if not np.isfinite(prediction.values).all():
            raise CheckpointError(
                f"Model '{self.name}' gave a value that is not a number. "
                "Its weights are probably damaged."
            )
        return Prediction(prediction.task, self.calibration(prediction.values))
