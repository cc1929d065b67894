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

    def __init__(self, share: float = 1) -> None:
        self._share = share
        self._being_built: Hashable = None
        self.builds = 0
        self.nbytes = 0
        self._entries: OrderedDict[Hashable, dict[int, tuple[Any, int]]] = OrderedDict()
        self._default_budget = memory.free_bytes() // 4
        self._lock = threading.RLock()
        # One build at a time: each uses every core, and checks the free memory before it starts.
        self._building = threading.RLock()

    @property
    def budget(self) -> int:
        chosen = settings.cache_size()
        return int(self._share * (self._default_budget if chosen is None else chosen))

    def get(self, key: Hashable, build: Callable[[], T], part: int = 0) -> T:
        """The parts of one key are needed together, so they count as one entry."""
        found: T | None = self._find(key, part)
        if found is not None:
            return found
        with self._building:
            if (found := self._find(key, part)) is not None:
                return found
            self._shrink(self.budget, spare=key)
            self._being_built = key
            try:
                built = build()
            finally:
                self._being_built = None
            size = built.nbytes
            with self._lock:
                self._entries.setdefault(key, {})[part] = (built, size)
                self._entries.move_to_end(key)
                self.nbytes += size
                self.builds += 1
            self._shrink(self.budget, spare=key)
            return built

    def grow(self, key: Hashable, more: int) -> None:
        """The entry's first part has come to hold that many more bytes."""
        with self._lock:
            if parts := self._entries.get(key):
                parts[0] = (parts[0][0], parts[0][1] + more)
                self.nbytes += more

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self.nbytes -= sum(size for _, size in self._entries.pop(key, {}).values())

    def clear(self) -> None:
        """Drops everything but the other parts of an entry that is being built."""
        self._shrink(-1, spare=self._being_built)

    def _find(self, key: Hashable, part: int) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key].get(part, (None,))[0]

    def _shrink(self, budget: int, spare: Hashable) -> None:
        with self._lock:
            while self.nbytes > budget and (oldest := next(iter(self._entries), spare)) != spare:
                self.discard(oldest)


CACHE = Cache()
