"""Which options each public function takes."""

from __future__ import annotations

from dataclasses import fields

from tabfm_sql.options import UNSET, Options

DEFAULTS = {o.name: UNSET if o.metadata["guards"] else o.default for o in fields(Options)}

_COLUMNS = ["label_col", "features", "exclude", "categorical", "task"]
_SUPPORT = ["seed", "max_context", "support", "partition_by", "time_col", "as_of", "half_life"]
_FITTING = [*_COLUMNS, "n_ensembles", "ensemble", "precision", *_SUPPORT]

OPTIONS_OF = {
    "AI_PREDICT": [*_FITTING, "calibrate", "coverage", "explain", "provenance"],
    "AI_EVALUATE": [*_FITTING, "calibrate", "folds", "draws"],
    "AI_IMPORTANCE": _FITTING,
    "AI_SUPPORT": _FITTING,
    "AI_FEATURES": [*_COLUMNS, *_SUPPORT],
    "AI_MODELS": [],
}
