"""The record of what a prediction came from, which users store."""

from __future__ import annotations

import json

from tabfm_sql.context.selection import Support
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.version import __version__


def provenance(
    model: Model, fitted: FittedModel, support: Support, options: Options
) -> dict[str, object]:
    given = options.given() | {"task": support.pool.task}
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
        "options": json.dumps({k: v for k, v in given.items() if k not in ("folds", "draws")}),
        "version": __version__,
        "scores": list(scores) if model.has_candidates else None,
    }
