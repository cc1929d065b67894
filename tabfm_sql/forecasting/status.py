"""What a reader should know about each series' forecast."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median_high

from tabfm_sql.forecasting.decomposition import LEAST_CYCLES
from tabfm_sql.forecasting.smoothing import FEW_VALUES
from tabfm_sql.series.panel import Panel, Series

OK = "ok"
MANY_GAPS = 0.2


def statuses(panel: Panel, is_main: bool, horizon: int = 0) -> list[str]:
    """A panel that is not the main one of its partition has another frequency than most series."""
    usual_end = median_high(each.end for each in panel.series)

    def notes(series: Series) -> Iterator[str]:
        known, frequency = series.known, panel.frequency
        if known < FEW_VALUES:
            yield f"short: it has only {known} value{'s' * (known > 1)}"
        elif len(series) < LEAST_CYCLES * panel.season:
            yield f"short: {len(series):,} steps are too few to show a season of {panel.season:,}"
        if (unknown := len(series) - known) > MANY_GAPS * len(series):
            yield f"gaps: {unknown:,} of {len(series):,} steps are read as unknown, not as zero"
        if series.end < usual_end - frequency.length / 2:
            yield "ended early: the forecast follows its own last value"
        if not is_main:
            yield f"own frequency: its step is {frequency}, unlike that of the others"
        if lacking := series.steps_without_covariates(horizon):
            yield f"covariates: future has none for {lacking:,} of {horizon:,} steps"

    return ["; ".join(notes(series)) or OK for series in panel.series]
