"""Runs a UDF's work on a worker thread, while DuckDB's thread watches for Ctrl-C.

So progress and interrupts do not wait for a step that cannot be cut short, such as importing torch,
and KeyboardInterrupt never lands in the middle of one.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import wait
from contextlib import suppress

from tabfm_sql.errors import TabFMError
from tabfm_sql.runtime import ctrl_c, progress
from tabfm_sql.runtime.cancellation import (
    POLL_SECONDS,
    RUNNING,
    Cancelled,
    Job,
    interrupt,
    working_on,
)
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.runtime.threads import WORKERS

GRACE_SECONDS = 0.5  # for cancelled work to notice, before it is left to end by itself
BRIEF_SECONDS = 0.02
IDLE_SECONDS = 1.0  # DuckDB does not say when a statement ends, so a pause this long counts as that

_thread = threading.local()
_lock = ProcessLock()
_idle_since = -math.inf


def watched[T](work: Callable[[], T], new_statement: bool = False, job: Job | None = None) -> T:
    """``work()``, with progress shown. Raises TabFMError if the user interrupts it."""
    job, futures = job or Job(), []
    try:
        _enter(job, new_statement)
        _poll()
        futures.append(WORKERS.submit(job, work))
        while not job.is_cancelled and not futures[0].done():
            if wait(futures, POLL_SECONDS).not_done:
                _poll()
    except BaseException as signalled:  # by Ctrl-C, or by another handler such as a time limit's
        job.interrupted.append("")
        if not isinstance(signalled, KeyboardInterrupt):
            raise
        ctrl_c.pressed()
        interrupt()
    finally:
        _leave(job)
    if job.is_cancelled:
        wait(futures, GRACE_SECONDS)
        raise TabFMError("Interrupted.")
    # Popped, since an error's traceback would hold this frame, and the future the error: a cycle
    # that keeps the failed work's arrays until the garbage collector happens to run.
    return futures.pop().result()


def watched_unless_brief[T](work: Callable[[], T], series: Hashable) -> T:
    """For one of a series of like calls, which can be done twice.

    After a brief one, the next few run on this thread, since handing them over would add a sixth to
    their time. One that turns out to check for an interrupt, as long work does, starts again.
    """
    started = time.monotonic()
    last_series, until = getattr(_thread, "brief", (None, 0))
    if series == last_series and started < until:
        job = Job()
        job.interrupted.append("")
        try:
            with suppress(Cancelled), working_on(job):
                return work()
        except KeyboardInterrupt:
            interrupt()
            raise TabFMError("Interrupted.") from None
    result = watched(work, job=(job := Job()))
    is_brief = not job.may_be_long and time.monotonic() - started < BRIEF_SECONDS
    _thread.brief = series, started + is_brief * POLL_SECONDS / 2
    return result


def _poll() -> None:
    if ctrl_c.pressed():
        interrupt()
    progress.show()


def _enter(job: Job, new_statement: bool) -> None:
    ctrl_c.listen()
    with _lock:
        if not RUNNING:
            pause = math.inf if new_statement else time.monotonic() - _idle_since
            if pause > POLL_SECONDS:
                ctrl_c.pressed()  # DuckDB has dealt with that one, or it was not meant for DuckDB
            if pause > IDLE_SECONDS:
                progress.restart()
        RUNNING.add(job)


def _leave(job: Job) -> None:
    global _idle_since
    with _lock:
        RUNNING.discard(job)
        _idle_since = time.monotonic()
        if not RUNNING:  # the result may be printed next
            progress.hide()
