"""AI_SCORE: each query row with the prediction of a fitted table."""

from __future__ import annotations

from tabfm_sql.data.schema import Schema
from tabfm_sql.fitted.storage.state import StoredPartition
from tabfm_sql.fitted.storage.table import FittedTable
from tabfm_sql.runtime.progress import notify
from tabfm_sql.tasks.call import ScoreBatch
from tabfm_sql.tasks.fit import license_notice
from tabfm_sql.tasks.scoring import Scoring


def run(table: FittedTable, query: Schema) -> ScoreBatch:
    scoring = Scoring(table.partitions, table.__getitem__, query, table.is_small)
    if isinstance(only := table[()], StoredPartition):  # it is checked even if the query is empty
        scoring.columns_to_read(only.routing)
    if notice := license_notice(table.rows):
        notify(notice)
    return scoring.score
