"""Where long work reports what it is doing, and learns that the user has interrupted it.

Each UDF call does its work on a worker thread while DuckDB's thread watches. So progress and
interrupts do not wait for a step that cannot be cut short, such as importing torch, and
KeyboardInterrupt never lands in the middle of one.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from tabfm_sql import ctrl_c
from tabfm_sql.errors import TabFMError
from tabfm_sql.progress import Progress

log = logging.getLogger("tabfm_sql")
T = TypeVar("T")

LOOK_SECONDS = 0.1
GRACE_SECONDS = 0.5  # for stopped work to reach a pulse, before it is left to end by itself
IDLE_SECONDS = 1.0  # DuckDB does not say when a statement ends, so a pause this long counts as that


class _Stopped(BaseException):
    """Unwinds the work, past any `except Exception`."""


class _Call:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.done = threading.Event()
        self.value: Any = None
        self.error: BaseException | None = None
        self.connection = ""
        self.interrupted: list[str] = []  # callers; "" stands for all of them

    @property
    def stopped(self) -> bool:
        return self.connection.startswith(tuple(self.interrupted))

    def run(self) -> None:
        _current.call = self
        try:
            self.value = self.work()
        except BaseException as error:
            self.error = error
        _current.call = None
        self.done.set()


@cache
def _workers(process: int, most: int = 1024) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(most, "tabfm-sql")


_current = threading.local()
_lock = threading.RLock()
_running: set[_Call] = set()
_progress = Progress()
_idle_since = -math.inf


def watched(work: Callable[[], Any], new_statement: bool = False) -> Any:
    """``work()``, with progress shown. Raises TabFMError if the user interrupts it."""
    call = _Call(work)
    try:
        _enter(call, new_statement)
        _workers(os.getpid()).submit(call.run)
        while not call.stopped and not call.done.is_set():
            _look()
            call.done.wait(LOOK_SECONDS)
    except BaseException as signalled:  # by Ctrl-C, or by another handler such as a time limit's
        call.interrupted.append("")
        if not isinstance(signalled, KeyboardInterrupt):
            raise
        ctrl_c.pressed()
        interrupt()
    finally:
        _leave(call)
    if call.stopped:
        call.done.wait(GRACE_SECONDS)
        raise TabFMError("Interrupted.")
    if call.error:
        raise call.error
    return call.value


def _enter(call: _Call, new_statement: bool) -> None:
    global _progress
    ctrl_c.listen()
    with _lock:
        if not _running:
            pause = math.inf if new_statement else time.monotonic() - _idle_since
            if pause > LOOK_SECONDS:
                ctrl_c.pressed()  # DuckDB has dealt with that one, or it was not meant for DuckDB
            if pause > IDLE_SECONDS:
                _progress = Progress()
        _running.add(call)


def _look() -> None:
    with _lock:
        if ctrl_c.pressed():
            interrupt()
        _progress.show()


def _leave(call: _Call) -> None:
    global _idle_since
    with _lock:
        _running.discard(call)
        _idle_since = time.monotonic()
        if not _running:  # the result may be printed next
            _progress.hide()


def interrupt(caller: str = "") -> None:
    """Stop the calls that work for one set of macros' `$caller`, or else all calls."""
    with _lock:
        for call in _running:
            call.interrupted.append(caller)


def work_for(connection: str) -> None:
    """This UDF call serves the connection whose name, which starts with `$caller`, is given."""
    if call := getattr(_current, "call", None):
        call.connection = connection


def side_by_side(work: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """``work`` for each item, on threads that count as part of this thread's UDF call."""
    if min(threads, len(items)) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(_as_part_of_this_call(work), items))


def in_turn(work: Callable[..., T], *arguments: Any) -> T:
    """``work`` on the one thread that the process keeps for work that uses every core.

    OpenMP gives each thread that uses it a team of helpers. Once there are more helpers than cores,
    they sleep between operations, and waking them costs a tenth of a CPU's time.
    """
    with _lock:
        thread = _workers(os.getpid(), 1)
    return thread.submit(_as_part_of_this_call(work), *arguments).result()


def _as_part_of_this_call(work: Callable[..., T]) -> Callable[..., T]:
    call = getattr(_current, "call", None)

    def elsewhere(*arguments: Any) -> T:
        _current.call = call
        try:
            return work(*arguments)
        finally:
            _current.call = None

    return elsewhere


def stage(description: str) -> None:
    """This thread's UDF call starts on a new kind of work, such as 'encoding the context'."""
    log.debug(description)
    _progress.stage = description


def scored(rows: int) -> None:
    """That many more query rows of the statement have their predictions."""
    with _lock:
        _progress.rows += rows


def pulse() -> None:
    """Called between short steps of long work, which ends here if it was interrupted."""
    if (call := getattr(_current, "call", None)) and call.stopped:
        raise _Stopped


def tell(message: str) -> None:
    """Something that the user should know of a result, shown on standard error."""
    with _lock:
        _progress.hide()
        log.warning("tabfm-sql: %s", message)
