"""All that one AI_PREDICT call fits: a predictor for each partition, made when first asked for."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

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

T = TypeVar("T")


class Pools:
    """A context's rows, by partition. Without partition_by there is one, under the key ()."""

    def __init__(self, rows: Rows, options: Options) -> None:
        self.rows, self.options = rows, options
        self.key_columns = partitions.key_columns(rows.frame, options.partition_by)
        self._members = partitions.split(self.key_columns, rows.frame.rows)
        if not self._members or rows.frame.named(options.label_col)[0].is_empty:
            raise self._no_rows()

    def each(self, work: Callable[[Key, Pool], Iterable[T]]) -> list[T]:
        """What ``work`` gives for each partition that has something to learn from."""
        found: list[T] = []
        for key in sorted(self._members):
            with self.naming(key, skip=NothingToLearnError):
                pool = self.pool(key)
                found += work(key, pool) if pool else ()
        return found

    def pool(self, key: Key) -> Pool | None:
        if key not in self._members:
            return None
        pool = Pool.read(self.rows.take(self._members[key]) if key else self.rows, self.options)
        if pool is None and not key:
            raise self._no_rows()
        return pool

    def route(self, query: Frame) -> dict[Key, Ints]:
        columns = [partitions.comparable(query.columns[c.key], c) for c in self.key_columns]
        return partitions.split(columns, query.rows)

    def show(self, key: Key) -> str | None:
        return partitions.show_key(self.key_columns, key) if key else None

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
    def __init__(self, model: Model, rows: Rows, options: Options, name: Hashable) -> None:
        self._name = name
        self.model, self.pools = model, Pools(rows, options)
        self._answerers: dict[Key, Answerer | None] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        """Before any partition is prepared."""
        return self.pools.rows.frame.nbytes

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
        support = choose_support(pool, self.model, pool.options.seed)
        problem = Problem(self.model, support)
        _calls.grow(self._name, problem.nbytes)
        return Answerer(problem)


_calls = Cache(share=1 / 8)


def find_call(model: Model, rows: Rows, options: Options) -> Call:
    """The call that these rows make, prepared anew only if none had the same contents."""
    spelling = tuple(column.path for column in rows.frame.columns.values())
    key = (model, spelling, rows.sha256(), options, settings.device())
    call = _calls.get(key, lambda: Call(model, rows, options, key))
    call.drop_stale()
    return call
