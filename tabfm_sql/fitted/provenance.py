"""The record of what a prediction came from, which users store."""

from __future__ import annotations

import json

from tabfm_sql.context.selection import Support
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.version import __version__


def options_json(options: Options, task: str | None) -> str:
    """As AI_PREDICT takes them; or AI_FIT, if it distils."""
    given = options.given() | ({"task": task} if task else {})
    unused = ("folds", "draws", None if options.distill else "distill")
    return json.dumps({name: value for name, value in given.items() if name not in unused})


def provenance(model: Model, fitted: FittedModel, support: Support) -> dict[str, object]:
    scores = (
        {"context": number, **score._asdict()}
        for number, predictor in enumerate(fitted.predictor.predictors)
        for score in predictor.scores()
    )
    return {
        "model": model.name,
        "weights_sha256": model.weights_sha256(support.pool.task),
        "support_sha256": support.sha256,
        "support_rows": len(support.pool),
        "strategy": support.strategy,
        "options": options_json(support.pool.options, support.pool.task),
        "version": __version__,
        "scores": list(scores) if model.has_candidates else None,
    }
