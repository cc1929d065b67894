"""The fitted model of each partition of one call, made when a query row first needs it."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from tabfm_sql import settings
from tabfm_sql.context.partitions import Key, Partitions
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import Support, SupportSummary, choose_support
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.fitted.fit import calibrate, fit
from tabfm_sql.fitted.model import FittedModel
from tabfm_sql.models.base import Model
from tabfm_sql.runtime.cache import FITTED_MODELS, ROW_DIGESTS
from tabfm_sql.runtime.progress import set_stage


@dataclass(frozen=True)
class Prepared:
    """A partition that has passed every check, for which no weights have been loaded yet."""

    fitted: FittedModel  # without what is fitted on held-out rows
    summary: SupportSummary
    version: Hashable  # of the weights
    support: Support | None  # kept only if rows of it will be held out


class PartitionModels:
    """Holds the pool. All that is fitted on it lives in the cache, which later calls share."""

    def __init__(self, model: Model, partitions: Partitions) -> None:
        self.model, self.partitions = model, partitions
        self._digest = _digest(partitions.whole)
        self._version = cache(model.version)  # so a statement keeps to one version of the weights

    def prepare(self, key: Key) -> Prepared | None:
        """None for a partition that has nothing to learn from."""
        entry = (self.model, self._digest, key)
        prepared = FITTED_MODELS.get(entry, lambda: self._prepare(key))
        if prepared and prepared.version != (version := self._version(prepared.summary.task)):
            return FITTED_MODELS.get(entry, lambda: self._prepare(key), part=version)
        return prepared

    def complete(self, key: Key, prepared: Prepared) -> FittedModel:
        if (support := prepared.support) is None:
            return prepared.fitted
        return FITTED_MODELS.get(
            (self.model, self._digest, key),
            lambda: calibrate(prepared.fitted, self.model, support),
            part=("calibrated", prepared.version),
        )

    def _prepare(self, key: Key) -> Prepared | None:
        with self.partitions.naming(key, skip=NothingToLearnError):
            if pool := self.partitions.pool(key):
                set_stage("choosing the context")
                support = choose_support(pool, self.model, pool.options.seed)
                holds_out = pool.options.calibrate or pool.options.coverage
                fitted, version = fit(self.model, support), self._version(pool.task)
                return Prepared(fitted, support.summary(), version, support if holds_out else None)
        return None


def _digest(pool: Pool) -> str:
    """Equal for calls with the same rows, in any order, and the same options and device."""
    weights = Column(("", "weight"), "DOUBLE", Kind.FRACTION, pa.array(pool.weight, pa.float32()))
    frame = pool.frame.updated([weights])
    # Sorting the rows again would take longer than predicting a few from a cached context.
    rows = ROW_DIGESTS.get(frame.ordered_sha256(), frame.sha256)
    spelling = [column.path for column in frame.columns.values()]
    call = (rows, spelling, pool.options, settings.device())
    return hashlib.sha256(repr(call).encode()).hexdigest()
