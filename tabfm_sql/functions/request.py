"""A call's models and options: checked at bind time, and carried to run time as JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass

from tabfm_sql.models.base import Model
from tabfm_sql.models.registry import find_model
from tabfm_sql.options import Options


@dataclass(frozen=True)
class Request:
    model_names: list[str]
    options: Options
    external_access: bool
    as_bigquery: bool = False  # every numeric label regresses, and probabilities are a list

    @property
    def models(self) -> list[Model]:
        return [find_model(name, self.external_access) for name in self.model_names]

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"options": self.options.given()})

    @classmethod
    def from_json(cls, text: str) -> Request:
        fields = json.loads(text)
        return cls(**fields | {"options": Options.parse(fields["options"])})
