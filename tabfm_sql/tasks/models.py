"""AI_MODELS: every model that has a name."""

from __future__ import annotations

from tabfm_sql.models.registry import NAMED
from tabfm_sql.tasks.call import Row


def run() -> list[Row]:
    return [
        {"name": name, "license": model.license, "max_context": model.max_context}
        | model.describe()
        for name, model in list(NAMED.items())
    ]
