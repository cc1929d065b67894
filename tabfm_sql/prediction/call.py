"""All that one AI_PREDICT call fits: a predictor for each partition, made when first asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tabfm_sql import activity, settings
from tabfm_sql.arrays import Ints
from tabfm_sql.cache import Cache
from tabfm_sql.errors import DataError, NothingToLearnError, TabFMError
from tabfm_sql.features.frame import Frame
from tabfm_sql.models.base import Model
from tabfm_sql.names import quote_name
from tabfm_sql.options import Options
from tabfm_sql.prediction.answers import Answerer
from tabfm_sql.prediction.problem import Problem
from tabfm_sql.support import partitions
from tabfm_sql.support.partitions import Key
from tabfm_sql.support.pool import Pool, Rows
from tabfm_sql.support.selection import choose_support


class Pools:
    """A context's rows, by partition. Without partition_by there is one, under the key ()."""

    def __init__(self, rows: Rows, options: Options) -> None:
        self.rows, self.options = rows, options
        self.key_columns = partitions.key_columns(rows.frame, options.partition_by)
        self._members = partitions.split(self.key_columns, rows.frame.rows)
        if not self._members or rows.frame.named(options.label_col)[0].is_empty:
            raise self._no_rows()

    def __iter__(self) -> Iterator[tuple[Key, Pool]]:
        for key in sorted(self._members):
            with self.naming(key):
                pool = self.pool(key)
            if pool is not None:
                yield key, pool

    def pool(self, key: Key) -> Pool | None:
        if not key:
            return self.together()
        if key not in self._members:
            return None
        return Pool.read(self.rows.take(self._members[key]), self.options)

    def route(self, query: Frame) -> dict[Key, Ints]:
        columns = [query.columns[column.key] for column in self.key_columns]
        for ours, theirs in zip(self.key_columns, columns, strict=True):
            partitions.check_comparable(ours, theirs)
        return partitions.split(columns, query.rows)

    def show(self, key: Key) -> str | None:
        return partitions.show_key(self.key_columns, key) if key else None

    def together(self) -> Pool:
        """The rows of every partition as one pool."""
        if pool := Pool.read(self.rows, self.options):
            return pool
        raise self._no_rows()

    @contextmanager
    def naming(self, key: Key, skip: type[TabFMError] | tuple[()] = ()) -> Iterator[None]:
        """Errors raised inside name their partition. One of type ``skip`` only skips it."""
        try:
            yield
        except TabFMError as error:
            if not key:
                raise
            error.args = (f"In partition {self.show(key)}: {error}",)
            if not isinstance(error, skip):
                raise
            activity.tell(f"{error} It gets no result.")

    def _no_rows(self) -> DataError:
        options = self.options
        needs = [f"a value in {quote_name(name)}" for name in options.not_null]
        before = f", before {options.as_of}" if options.as_of else ""
        return DataError(
            f"The context has no rows with {' and '.join(needs)}{before}. "
            "Give it rows whose label is known."
        )


class Call:
    def __init__(self, model: Model, rows: Rows, options: Options) -> None:
        self.model, self.pools = model, Pools(rows, options)
        self._answerers: dict[Key, Answerer | None] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        """The rows as they came, the support among them, and its inputs."""
        return 3 * self.pools.rows.frame.nbytes

    def answerer(self, key: Key) -> Answerer | None:
        """None for a partition that has nothing to learn from."""
        with self._lock:
            if key not in self._answerers:
                answerer = None
                with self.pools.naming(key, skip=NothingToLearnError):
                    answerer = self._prepare(key)
                self._answerers[key] = answerer
            return self._answerers[key]

    def drop_stale(self) -> None:
        """Forgets what was prepared for weights that have changed since."""
        with self._lock:
            made = {key: a.problem for key, a in self._answerers.items() if a}
            now = {
                task: self.model.version(task)
                for task in {p.support.pool.task for p in made.values()}
            }
            for key, problem in made.items():
                if problem.version != now[problem.support.pool.task]:
                    del self._answerers[key]

    def _prepare(self, key: Key) -> Answerer | None:
        pool = self.pools.pool(key)
        if pool is None:
            return None
        activity.stage("choosing the context")
        support = choose_support(pool, self.model.max_context, pool.options.seed)
        return Answerer(Problem(self.model, support))


_calls = Cache(share=1 / 8)


def find_call(model: Model, rows: Rows, options: Options) -> Call:
    """The call that these rows make, prepared anew only if none had the same contents."""
    key = (model, rows.sha256(), options, settings.device())
    call = _calls.get(key, lambda: Call(model, rows, options))
    call.drop_stale()
    return call
