"""What scoring needs of a context's structure, without its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from tabfm_sql.data.arrays import Ints
from tabfm_sql.data.frame import Column, ColumnKey, Frame
from tabfm_sql.features.clocks import Clock, is_later
from tabfm_sql.features.encoders import Encoder
from tabfm_sql.features.entities import KnownEntities


class Regime(NamedTuple):
    is_new: bool = False  # of an entity that the context does not have
    is_later: bool = False  # past the context's dates or counters


@dataclass(frozen=True, eq=False)
class Routing:
    """Which columns a query must have, and which regime each of its rows is in."""

    features: list[Column]
    entities: KnownEntities | None
    clocks: list[Clock]
    has_group_by: bool  # whether the user named the entities' columns
    optional_key: ColumnKey | None  # a UUID, which is no feature in itself
    # For messages: each column's encoder, and for categories the column's SQL and one value.
    encoders: dict[ColumnKey, Encoder]
    examples: dict[ColumnKey, tuple[str, str]]

    @cached_property
    def names(self) -> list[str]:
        """The SQL columns that are features. A STRUCT or an ARRAY counts as one."""
        return list(dict.fromkeys(column.name for column in self.features))

    @cached_property
    def regimes(self) -> list[Regime]:
        """All that a row can be in."""
        flags = ((False, True) if found else (False,) for found in (self.entities, self.clocks))
        return [Regime(*each) for each in product(*flags)]

    def columns_for(self, query_has: Callable[[str], bool]) -> list[Column]:
        """The context's columns that a query must have too."""
        if self.entities and self.has_group_by:
            return [*self.features, *self.entities.columns]
        return [c for c in self.features if c.key != self.optional_key or query_has(c.name)]

    def route(self, query: Frame) -> dict[Regime, Ints]:
        """The rows of each regime. If the query lacks the entities' columns, all are new."""
        if len(self.regimes) == 1:
            return {Regime(): np.arange(query.rows)} if query.rows else {}
        is_new = np.full(query.rows, self.entities is not None)
        if self.entities and all(column.key in query.columns for column in self.entities.columns):
            is_new = ~self.entities(query)
        later = is_later(self.clocks, query)
        rows = {
            r: np.flatnonzero((is_new == r.is_new) & (later == r.is_later)) for r in self.regimes
        }
        return {regime: at for regime, at in rows.items() if len(at)}
