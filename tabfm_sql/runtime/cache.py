"""What has been fitted, shared by every connection of the process and kept within `cache_size`."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from tabfm_sql import settings
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cancellation import POLL_SECONDS, check_cancelled
from tabfm_sql.runtime.fork import after_fork
from tabfm_sql.runtime.sizes import Shared, deep_size

_DEFAULT_SIZE = memory.free_bytes() // 4


def cache_size() -> int:
    """The bytes that all caches together may hold."""
    chosen = settings.cache_size()
    return _DEFAULT_SIZE if chosen is None else chosen


class _Item(NamedTuple):
    value: Any
    nbytes: int


class Cache(Shared):
    """Drops the least recently used entry first.

    The newest entry stays even if it alone exceeds the budget, so that a statement does not encode
    its context again for each batch.
    """

    def __init__(self, share: float = 1) -> None:
        self._share = share  # of cache_size
        self.builds = 0
        self.nbytes = 0
        self._entries: OrderedDict[Hashable, dict[Hashable, _Item]] = OrderedDict()
        self.reset_locks()

    def reset_locks(self) -> None:
        self._lock = threading.RLock()  # held only for bookkeeping, never during a build
        self._building: dict[tuple[Hashable, Hashable], threading.Event] = {}

    def get[T](self, key: Hashable, build: Callable[[], T], part: Hashable = None) -> T:
        """The parts of one key are needed together, so they count as one entry.

        Of the threads that want the same part, one builds it and the others wait.
        """
        while True:
            with self._lock:
                if item := self._entries.get(key, {}).get(part):
                    self._entries.move_to_end(key)
                    return item.value
                done = self._building.get((key, part))
                if done is None:
                    done = self._building[key, part] = threading.Event()
                    break
            done.wait(POLL_SECONDS)
            check_cancelled()
        try:
            check_cancelled()
            self._shrink_to_budget(spare=key)
            value = build()
            self._add(key, part, _Item(value, deep_size((key, part, value))))
            return value
        finally:
            with self._lock:
                self._building.pop((key, part), None)
            done.set()

    def clear(self) -> None:
        """Drops every entry, but for those of which another part is being built."""
        with self._lock:
            for key in self._entries.keys() - {key for key, _ in self._building}:
                self._discard(key)

    def _add(self, key: Hashable, part: Hashable, item: _Item) -> None:
        with self._lock:
            self._entries.setdefault(key, {})[part] = item
            self._entries.move_to_end(key)
            self.nbytes += item.nbytes
            self.builds += 1
            self._shrink_to_budget(spare=key)

    def _shrink_to_budget(self, spare: Hashable) -> None:
        budget = self._share * cache_size()
        with self._lock:
            while self.nbytes > budget and len(self._entries) > (spare in self._entries):
                self._discard(next(key for key in self._entries if key != spare))

    def _discard(self, key: Hashable) -> None:
        self.nbytes -= sum(item.nbytes for item in self._entries.pop(key).values())


PREDICTORS = Cache(share=7 / 8)  # encoded contexts and trained models
FITTED_MODELS = Cache(share=1 / 8 - 1e-3)  # column plans, encoded rows and calibrations
ROW_DIGESTS = Cache(share=1e-3)  # of rows in any order, by their digest in the order that they came
for _cache in (PREDICTORS, FITTED_MODELS, ROW_DIGESTS):
    after_fork(_cache.reset_locks)


def clear_caches() -> None:
    """Weights stay loaded."""
    PREDICTORS.clear()
    FITTED_MODELS.clear()
