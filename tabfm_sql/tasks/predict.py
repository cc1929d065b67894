"""AI_PREDICT: each query row with its prediction."""

from __future__ import annotations

from tabfm_sql.context.partitions import Key
from tabfm_sql.data.schema import Schema
from tabfm_sql.errors import DataError, NothingToLearnError
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.fitted.partitioned import PartitionFitters
from tabfm_sql.runtime.batching import SMALL_ROWS
from tabfm_sql.tasks.call import Call, ScoreBatch
from tabfm_sql.tasks.scoring import Scoring


def run(call: Call, query: Schema) -> ScoreBatch:
    fitters = PartitionFitters(call.model, call.partitions)

    def is_small(key: Key) -> bool:
        return call.model.stacks_contexts and call.partitions.size(key) <= SMALL_ROWS

    scoring = Scoring(call.partitions, fitters.for_use, query, is_small, call.duckdb_version)
    reasons = []
    for key in call.partitions.keys:  # until one is found that can be learnt from
        try:
            fitter = fitters[key]
        except DataError:
            if not key:
                raise
            return scoring.score  # it is raised again if a query row reaches that partition
        if isinstance(fitter, Fitter):
            if not key:
                scoring.columns_to_read(fitter.routing)
            return scoring.score
        reasons += [fitter] if fitter else []
    if reasons:
        raise NothingToLearnError(reasons[0])
    return scoring.score
