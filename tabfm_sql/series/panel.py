"""Series on their grids, and a panel of those that share a frequency."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, Ints
from tabfm_sql.series.frequency import Frequency, Grid

BLOCK_CELLS = 250_000  # series times steps that are worked on at once


@dataclass(frozen=True)
class Series:
    number: int  # which its reader was given
    grid: Grid
    first: int  # the step of its first value
    values: Floats  # one for each step; NaN where it is unknown
    end: float  # the time of its last known value, as it was read
    # [steps, covariates] from the first step, and on past the last as far as they are known.
    covariates: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def known(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values)))

    def positions(self, times: Floats) -> Ints:
        """Where in `values` each time falls."""
        return self.grid.steps(times) - self.first

    def clock(self, positions: Ints) -> Floats:
        return self.grid.clock(positions + self.first)

    def cutoff(self, position: int) -> float:
        """The wall clock half a step before that one, where series a little out of step agree."""
        return float(self.clock(np.array([position]))[0] - self.grid.frequency.length / 2)

    def times(self, positions: Ints) -> Floats:
        return self.grid.times(positions + self.first)

    def steps_without_covariates(self, horizon: int) -> int:
        if not self.covariates.shape[1]:
            return 0
        ahead = self.covariates[len(self) : len(self) + horizon]
        return horizon - int((~np.isnan(ahead)).any(1).sum())

    def head(self, count: int) -> Series:
        """As it was after that many steps. Its covariates are known ahead, and so stay."""
        return replace(self, values=self.values[:count])

    def tail(self, count: int) -> Series:
        """Without what came before its last ``count`` steps. It keeps a known value."""
        if len(self) <= count:
            return self
        cut = len(self) - count
        known = np.flatnonzero(~np.isnan(self.values))
        cut = int(known.take(np.searchsorted(known, cut), mode="clip"))
        values, covariates = self.values[cut:], self.covariates[cut:]
        return replace(self, first=self.first + cut, values=values, covariates=covariates)


@dataclass(frozen=True)
class Panel:
    """Series that may learn from each other. They need not start or end together."""

    frequency: Frequency
    series: list[Series]
    seasons: tuple[float, ...]  # the lengths in steps of its cycles, the shortest first
    is_category: Flags = field(default_factory=lambda: np.zeros(0, bool))  # of each covariate

    def __len__(self) -> int:
        return len(self.series)

    @cached_property
    def lengths(self) -> Ints:
        return np.array([*map(len, self.series)], np.int64)

    @property
    def is_signed(self) -> Flags:
        """Whether each series has a negative value."""
        return np.array([np.fmin.reduce(each.values) < 0 for each in self.series], bool)

    @property
    def season(self) -> int:
        """The lag of the seasonal naive forecast; 1 without a season."""
        return round(self.seasons[0]) if self.seasons else 1

    def of(self, series: Iterable[Series]) -> Panel:
        return replace(self, series=list(series))

    def take(self, rows: Ints) -> Panel:
        return self.of(self.series[row] for row in rows)

    def matrix(self) -> Floats:
        """[series, steps], each with its last step in the last column, and NaN before its first."""
        values = np.full((len(self), self.lengths.max()), np.nan)
        for row, series in zip(values, self.series, strict=True):
            row[len(row) - len(series) :] = series.values
        return values

    def following(self, starts: Ints, count: int) -> Floats:
        """[series, count]: each one's values from that position on, and NaN past its end."""
        values = np.full((len(self), count), np.nan)
        for row, series, start in zip(values, self.series, starts, strict=True):
            own = series.values[start : start + count]
            row[: len(own)] = own
        return values

    def lengths_before(self, clock: float) -> Ints:
        """How many steps each series had at that time on the wall clock."""
        before = (np.count_nonzero(s.clock(np.arange(len(s))) < clock) for s in self.series)
        return np.fromiter(before, np.int64)

    def heads(self, counts: Ints) -> Panel:
        return self.of(map(Series.head, self.series, counts))

    def covariates(self, horizon: int) -> Floats:
        """[series, steps + horizon, covariates], whose steps are the columns of `matrix`."""
        width = self.lengths.max()
        values = np.full((len(self), width + horizon, len(self.is_category)), np.nan)
        for row, series in zip(values, self.series if values.size else (), strict=False):
            known = series.covariates[: len(series) + horizon]
            row[width - len(series) :][: len(known)] = known
        return values

    def blocks(
        self, horizon: int = 0, most_cells: int = BLOCK_CELLS
    ) -> Iterator[tuple[Ints, Panel]]:
        """Parts of bounded size whose series are of like length, each with its rows."""
        lengths = self.lengths
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            cells = (lengths[order[0]] + horizon) * (1 + len(self.is_category))
            rows, order = np.split(order, [max(most_cells // cells, 1)])
            yield rows, self.take(rows)
