"""AI_ANOMALIES with time_col: each point of each series with how odd it is."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tabfm_sql.cleaning.points import PointJudge
from tabfm_sql.cleaning.surprise import threshold
from tabfm_sql.cleaning.variables import grid_of
from tabfm_sql.data.arrays import Ints
from tabfm_sql.runtime.progress import notify, set_stage
from tabfm_sql.series.panel import Panel
from tabfm_sql.tasks.series_call import SeriesCall, struct


def run(call: SeriesCall) -> Iterator[pa.StructArray]:
    history = call.history
    left_out: dict[int, str] = {}
    order = np.argsort(history.series, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(history.series))[:-1])
    for panels, unread in history.partitions():
        left_out |= unread
        yield from (_verdicts(call, panel, members) for panel in panels)
    if left_out:
        number, reason = min(left_out.items())
        notify(f"{len(left_out):,} series get no scores. {history.names[number]} has {reason}.")


def _verdicts(call: SeriesCall, panel: Panel, members: list[Ints]) -> pa.StructArray:
    set_stage("forecasting each point")
    history = call.history
    values = np.unique(np.concatenate([each.values for each in panel.series]))
    step, places = grid_of(values[~np.isnan(values)])
    # Not the step itself, which for a series of zeros with one spike is that spike.
    judge = PointJudge(call.models[0], panel, 10.0**-places if step else 0, history.options)
    scores, expected = judge.judge()
    points = []
    for each, start in zip(panel.series, judge.starts, strict=True):
        times = history.time.values.take(members[each.number]).cast(pa.float64(), safe=False)
        positions = each.positions(np.unique(times))
        steps = np.flatnonzero((positions >= 0) & (positions < len(each)))
        points.append([np.full(len(steps), each.number), steps + 1, start + positions[steps]])
    found = np.hstack(points)
    series, steps, at = found[:, ~np.isnan(scores[found[2]])]
    label = history.rows.named(history.options.label_col)[0]
    return struct(
        series=series,
        step=steps,
        anomaly_score=scores[at],
        is_anomaly=scores[at] > (threshold(scores[at], len(at)) if len(at) else 0),
        anomaly_column=pa.repeat(label.name, len(at)),
        expected_value=pa.array(expected[at].round(places) + 0.0 if step else expected[at]).cast(
            pa.string()
        ),
    )
