"""Which options each public function takes."""

from __future__ import annotations

from dataclasses import fields

from tabfm_sql.options import Options

DEFAULTS = {option.name: option.default for option in fields(Options)}
OPTIONS_OF = {
    "AI_PREDICT": list(DEFAULTS),
    "AI_FEATURES": [
        "label_col",
        "features",
        "exclude",
        "categorical",
        "task",
        "seed",
        "max_context",
    ],
    "AI_MODELS": [],
}
