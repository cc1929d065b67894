"""The fitter of each partition of one call, made when a query row first needs it."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from functools import cache, partial

import pyarrow as pa

from tabfm_sql import settings
from tabfm_sql.context.partitions import Key, Partitions
from tabfm_sql.context.pool import Pool
from tabfm_sql.context.selection import ALL, Support, choose_support
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.models.base import Model
from tabfm_sql.runtime.cache import FITTED_MODELS, ROW_DIGESTS
from tabfm_sql.runtime.progress import notify, set_stage


class PartitionFitters:
    """Holds the pool. All that is fitted on it lives in the cache, which later calls share."""

    def __init__(self, model: Model, partitions: Partitions) -> None:
        self.model, self.partitions = model, partitions
        options = partitions.options
        self._positive = partitions.positive if options.explain or options.positive else None
        self._digest = _digest(partitions.whole)
        self._version = cache(model.version)  # so a statement keeps to one version of the weights
        self._has_notified = False

    def __getitem__(self, key: Key) -> Fitter | str | None:
        """For a partition that has nothing to learn from, the reason, or None if it has no rows."""
        entry = (self.model, self._digest, key)
        build = partial(self._prepare, key, entry)
        fitter = FITTED_MODELS.get(entry, build)
        if isinstance(fitter, Fitter):
            version = self._version(fitter.support.pool.task)
            if fitter.version != version:
                return FITTED_MODELS.get(entry, build, part=(version,))
        return fitter

    def for_use(self, key: Key) -> Fitter | str | None:
        """The same. The user is told once if a model does not learn from every row."""
        fitter = self[key]
        if isinstance(fitter, Fitter) and not self._has_notified:
            notice = self._support_notice(fitter.support, key)
            if notice and not self._has_notified:
                self._has_notified = True
                notify(notice)
        return fitter

    def _support_notice(self, support: Support, key: Key) -> str | None:
        if support.pool.is_stored:
            return None
        if support.strategy == ALL:
            if not self.partitions.options.half_life or key:
                return None
            return (
                "half_life changes nothing here, since every labelled row fits in the context. "
                "Lower max_context to prefer recent rows."
            )
        where = f" in partition {self.partitions.show(key)}, and maybe others," if key else ""
        rows, of_pool = len(support.pool), round(support.pool.weight.sum())
        used = f"{rows:,} of about {of_pool:,}" if of_pool > rows else "all"
        return (
            f"the labelled rows{where} exceed max_context, so {used} are used, in "
            f"{support.group.max() + 1} context(s), by support := '{support.strategy}'. "
            "AI_SUPPORT shows them."
        )

    def _prepare(self, key: Key, entry: Hashable) -> Fitter | str | None:
        try:
            with self.partitions.naming(key):
                if (pool := self.partitions.pool(key)) is None:
                    return None
                set_stage("choosing the context")
                support = choose_support(pool, self.model, pool.options.seed)
                return Fitter(
                    self.model,
                    support,
                    cache_key=entry,
                    shares_predictors=True,
                    positive=self._positive,
                )
        except NothingToLearnError as error:
            return str(error)


def _digest(pool: Pool) -> str:
    """Equal for calls with the same rows, in any order, and the same options and device."""
    weights = Column(("", "weight"), "DOUBLE", Kind.FRACTION, pa.array(pool.weight, pa.float32()))
    frame = pool.frame.updated([weights])
    # Sorting the rows again would take longer than predicting a few from a cached context.
    rows = ROW_DIGESTS.get(frame.ordered_sha256(), frame.sha256)
    spelling = [column.path for column in frame.columns.values()]
    call = (rows, spelling, pool.options, settings.device())
    return hashlib.sha256(repr(call).encode()).hexdigest()
