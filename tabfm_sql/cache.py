"""Encoded contexts, shared by every connection of the process and kept within a byte budget."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from tabfm_sql import memory, settings


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class Cache:
    """Drops the least recently used entry first.

    The newest entry stays even if it alone exceeds the budget, so that a statement does not encode
    its context again for each batch.
    """

    def __init__(self) -> None:
        self.builds = 0
        self.nbytes = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._default_budget = memory.free_bytes() // 4
        self._lock = threading.Lock()
        # One build at a time: each uses every core, and checks the free memory before it starts.
        self._building = threading.RLock()

    @property
    def budget(self) -> int:
        chosen = settings.cache_size()
        return self._default_budget if chosen is None else chosen

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        found: T | None = self._find(key)
        if found is not None:
            return found
        with self._building:
            if (found := self._find(key)) is not None:
                return found
            self._shrink(self.budget, keep=0)
            built = build()
            size = built.nbytes
            with self._lock:
                self._entries[key] = (built, size)
                self.nbytes += size
                self.builds += 1
            self._shrink(self.budget, keep=1)
            return built

    def clear(self) -> None:
        self._shrink(-1, keep=0)

    def _find(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def _shrink(self, budget: int, keep: int) -> None:
        with self._lock:
            while self.nbytes > budget and len(self._entries) > keep:
                self.nbytes -= self._entries.popitem(last=False)[1][1]


CACHE = Cache()
