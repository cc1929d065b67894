"""A model that is trained on the context, behind the model interface."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tabfm_sql.data.inputs import TrainingSet
from tabfm_sql.models.base import WHOLE_POOL, Model, Predictor
from tabfm_sql.models.estimator import small_seed
from tabfm_sql.models.many_classes import fit_any_classes
from tabfm_sql.options import Options
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.extras import extra_of, require_extra
from tabfm_sql.runtime.progress import set_stage

# One fit has trees or weights for each class, over target encodings for each class. So its cost
# grows with their square, and more classes than this are predicted in steps.
CLASSES_AT_ONCE = 32


@dataclass(frozen=True)
class TrainedModel(Model):
    name: str
    train: Callable[[TrainingSet, int], Predictor]  # the number is a seed
    license: str | None
    package: str = "sklearn"
    max_context: int = WHOLE_POOL

    def version(self, task: str) -> Hashable:
        require_extra(self.package)
        return None

    def describe(self) -> dict[str, object]:
        return {"commercial_use": True, "installed": extra_of(self.package).is_installed}

    def fit(self, data: TrainingSet, options: Options) -> Predictor:
        def train(data: TrainingSet) -> Predictor:
            check_cancelled()
            return self.train(data, small_seed(options))

        set_stage("training on the context")
        return fit_any_classes(train, CLASSES_AT_ONCE, data)
