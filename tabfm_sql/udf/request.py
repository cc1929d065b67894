"""A call's function, models and options: checked at bind time, and carried to run time as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from tabfm_sql import settings
from tabfm_sql.cluster import ClusterBackend
from tabfm_sql.errors import ArgumentError
from tabfm_sql.features.text.embedding import check_text_model
from tabfm_sql.models.auto.model import Auto
from tabfm_sql.models.base import Model
from tabfm_sql.models.registry import find_model
from tabfm_sql.options import Options
from tabfm_sql.udf.access import has_external_access
from tabfm_sql.udf.functions import FORECAST, FUNCTIONS, PREDICT, SERIES_ANOMALIES, Function

BIGQUERY_PREDICT, BIGQUERY_FORECAST = "AI.PREDICT", "AI.FORECAST"


def function_named(name: str) -> Function:
    if name == SERIES_ANOMALIES.name:
        return SERIES_ANOMALIES
    return {BIGQUERY_PREDICT: PREDICT, BIGQUERY_FORECAST: FORECAST}.get(name) or FUNCTIONS[name]


@dataclass(frozen=True)
class Request:
    name: str  # of the SQL function
    model_names: list[str]
    options: Options
    caller: str
    sources: Sequence[str] = ()  # each relation as a user would write it after FROM

    @property
    def as_bigquery(self) -> bool:
        """Then every numeric label regresses, and the columns have BigQuery's types."""
        return self.name == BIGQUERY_PREDICT

    @property
    def function(self) -> Function:
        return function_named(self.name)

    @cached_property
    def models(self) -> list[Model]:
        """Refuses what this caller may not load, `text_model` included."""
        self.check_text_model()
        models, names = [*map(self.find_model, self.model_names)], self.options.candidates
        if not names:
            return models
        if not any(isinstance(model, Auto) for model in models):
            raise ArgumentError("candidates is for the model 'auto'. Use that, or leave it out.")
        return [m.among(names, self.find_model) if isinstance(m, Auto) else m for m in models]

    def check_text_model(self) -> None:
        if name := self.options.text_model:
            check_text_model(name, has_external_access(self.caller))

    def find_model(self, name: str) -> Model:
        model = find_model(name, partial(has_external_access, self.caller))
        return model.on(ClusterBackend(address)) if (address := settings.cluster()) else model

    def to_json(self) -> str:
        options = self.options.given()
        return json.dumps([self.name, self.model_names, options, self.caller, *self.sources])

    @classmethod
    def from_json(cls, text: str) -> Request:
        name, model_names, options, caller, *sources = json.loads(text)
        return cls(name, model_names, Options.parse(options), caller, sources)
