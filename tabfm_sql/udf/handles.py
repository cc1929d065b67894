"""Keeps what a statement has fitted for as long as that statement may still be scoring.

DuckDB does not tell a UDF when a statement ends. But a connection runs one statement at a time, so
its next one ends the last, as does closing it; and a handle unused for an hour is let go.
"""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass
from typing import Any

from tabfm_sql.errors import TabFMError
from tabfm_sql.runtime.cancellation import work_for
from tabfm_sql.runtime.fork import ProcessLock

IDLE_SECONDS = 3600

_every: list[Handles[Any]] = []


@dataclass
class _Held[T]:
    value: T
    connection: str
    statement: str
    used_at: float


class Handles[T]:
    def __init__(self) -> None:
        self._held: dict[int, _Held[T]] = {}
        self._numbers = itertools.count()
        self._lock = ProcessLock()
        _every.append(self)

    def __len__(self) -> int:
        return len(self._held)

    def hold(self, value: T, connection: str, statement: str) -> int:
        handle, now = next(self._numbers), time.monotonic()
        with self._lock:
            self._held = {
                key: held
                for key, held in self._held.items()
                if now - held.used_at < IDLE_SECONDS
                and (held.connection != connection or held.statement == statement)
            }
            self._held[handle] = _Held(value, connection, statement, now)
        return handle

    def __getitem__(self, handle: int) -> T:
        with self._lock:
            held = self._held.get(handle)
        if held is None:
            raise TabFMError("This result was left unread for over an hour. Run the query again.")
        held.used_at = time.monotonic()
        work_for(held.connection)
        return held.value

    def release(self, caller: str) -> None:
        with self._lock:
            self._held = {
                k: h for k, h in self._held.items() if not h.connection.startswith(caller)
            }


def release(caller: str) -> None:
    """The connection that has this `$caller` is closed."""
    for handles in _every:
        handles.release(caller)
