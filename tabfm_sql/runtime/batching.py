"""Lets many small jobs, each written as if it were alone, share their costly calls.

`together` gives each job a thread, but runs one at a time, until it calls `batched` or ends. Once
all have had their turn, the calls are answered in batches, and the jobs go on.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from copy import copy
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tabfm_sql.runtime.cancellation import POLL_SECONDS, current_job
from tabfm_sql.runtime.memory import return_freed_blocks
from tabfm_sql.runtime.threads import WORKERS

JOBS_AT_ONCE = 12  # each holds its context, whatever the size of the cache
SMALL_ROWS = 256  # with more, a context fills a pass of the network by itself
_thread = threading.local()


class _Call(NamedTuple):
    answer_all: Callable[[list[Any]], list[Any]]
    kind: Hashable
    request: Any
    answer: Future


def is_together() -> bool:
    return getattr(_thread, "calls", None) is not None


def batched[T](answer_all: Callable[[list[Any]], list[T]], kind: Hashable, request: Any) -> T:
    """The answer to ``request``. ``answer_all`` gets it among others of the same ``kind``."""
    if not is_together():
        return answer_all([request])[0]
    _thread.calls.put(call := _Call(answer_all, kind, request, Future()))
    return call.answer.result()


def together[T](work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """``work`` for each item. It raises the error of the first item that has one."""
    if len(items) < 2 or is_together():
        return [work(item) for item in items]
    results: list[T] = []
    for first in range(0, len(items), JOBS_AT_ONCE):
        jobs = running = [_Job(work, item) for item in items[first : first + JOBS_AT_ONCE]]
        while running := [job for job in running if job.take_turn()]:
            _answer(running)
        results += [job.result() for job in jobs]
    return_freed_blocks()
    return results


class _Job:
    def __init__(self, work: Callable[[Any], Any], item: Any) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()  # None once it has ended
        self._done: Future
        self.call: _Call | None = None

        def run() -> Any:
            _thread.calls = self._calls
            try:
                return work(item)
            finally:
                _thread.calls = None
                self._calls.put(None)

        def start() -> None:
            self._done = WORKERS.submit(current_job(), run)

        self.resume: Callable[[], None] | None = start

    def take_turn(self) -> bool:
        """Whether it has more to do."""
        if resume := self.resume:
            self.resume = self.call = None
            resume()
        try:
            self.call = self._calls.get(timeout=POLL_SECONDS)
        except Empty:  # it may be waiting for a cache entry that another job is building
            return True
        return self.call is not None

    def result(self) -> Any:
        return self._done.result()


def _answer(jobs: list[_Job]) -> None:
    batches: dict[Hashable, list[tuple[_Job, _Call]]] = defaultdict(list)
    for job in jobs:
        if call := job.call:
            batches[call.answer_all, call.kind].append((job, call))
    for batch in batches.values():
        try:
            answers = batch[0][1].answer_all([call.request for _, call in batch])
        except BaseException as error:
            for job, call in batch:  # a copy each, since a job may add its name to the message
                own = copy(error).with_traceback(error.__traceback__)
                job.resume = partial(call.answer.set_exception, own)
        else:
            for (job, call), answer in zip(batch, answers, strict=True):
                job.resume = partial(call.answer.set_result, answer)
