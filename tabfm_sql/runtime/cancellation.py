"""How long work learns that the user has interrupted it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tabfm_sql.runtime.fork import after_fork

POLL_SECONDS = 0.1  # between two checks for an interrupt, while waiting


class Cancelled(BaseException):
    """Unwinds the work, past any `except Exception`."""


class Job:
    """One UDF call, on however many threads."""

    def __init__(self) -> None:
        self.connection = ""
        # The callers that were interrupted while it ran; "" stands for all of them. They are kept,
        # since an interrupt may come before the job has learnt which connection it serves.
        self.interrupted: list[str] = []
        self.may_be_long = False  # whether it has checked for an interrupt

    @property
    def is_cancelled(self) -> bool:
        return self.connection.startswith(tuple(self.interrupted))


RUNNING: set[Job] = set()
after_fork(RUNNING.clear)
_thread = threading.local()


def current_job() -> Job | None:
    return getattr(_thread, "job", None)


@contextmanager
def working_on(job: Job | None) -> Iterator[None]:
    """Within the block, this thread's work is part of ``job``."""
    _thread.job = job
    try:
        yield
    finally:
        _thread.job = None


def work_for(connection: str) -> None:
    """Says which connection the current job serves. Its name starts with the macros' `$caller`."""
    if job := current_job():
        job.connection = connection


def interrupt(caller: str = "") -> None:
    """Cancels the jobs of one `$caller`, or else all jobs."""
    for job in list(RUNNING):
        job.interrupted.append(caller)


def check_cancelled() -> None:
    """Called between the short steps of long work, which ends here if it was interrupted."""
    if job := current_job():
        job.may_be_long = True
        if job.is_cancelled:
            raise Cancelled
