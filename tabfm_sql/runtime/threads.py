"""The threads that work runs on.

They are not those of `concurrent.futures`, which takes no more work once the main thread has
ended, though a program's other threads may go on predicting.
"""

from __future__ import annotations

import atexit
import concurrent.futures.process  # noqa: F401  scikit-learn's import of it would fail by then too
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from tabfm_sql.runtime.cancellation import Job, current_job, interrupt, working_on
from tabfm_sql.runtime.fork import after_fork


class _ThreadPool:
    """Starts a thread only if none is idle."""

    def __init__(self, max_threads: float) -> None:
        self._max_threads = max_threads
        self._reset()
        after_fork(self._reset)
        # Python would end a thread in the middle of a library's code, which can abort the process.
        atexit.register(self._finish)

    def _reset(self) -> None:
        self._queue: SimpleQueue[tuple[Future, Job | None, Callable[[], Any]]] = SimpleQueue()
        self._unfinished: set[Future] = set()
        self._threads = 0
        self._lock = threading.Lock()

    def submit[T](self, job: Job | None, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._threads < min(len(self._unfinished) + 1, self._max_threads):
                threading.Thread(target=self._serve, name="tabfm-sql", daemon=True).start()
                self._threads += 1
            self._unfinished.add(future)
        self._queue.put((future, job, work))
        return future

    def _serve(self) -> None:
        while True:
            self._run_next()

    def _run_next(self) -> None:
        future, job, work = self._queue.get()
        try:
            with working_on(job):
                result = work()
        except BaseException as error:
            self._release(future).set_exception(error)
            del future  # the traceback holds this frame, which must not hold the error in turn
        else:
            self._release(future).set_result(result)

    def _release(self, future: Future) -> Future:
        """Before its owner hears of the result, so that the owner's next work finds this thread."""
        with self._lock:
            self._unfinished.remove(future)
        return future

    def _finish(self) -> None:
        interrupt()
        wait(list(self._unfinished))


WORKERS = _ThreadPool(math.inf)
_DEVICE_THREAD = _ThreadPool(1)


def parallel_map[T](work: Callable[[Any], T], items: Sequence[Any], threads: int) -> list[T]:
    """``work`` for each item, on up to that many threads of the current job."""
    if min(threads, len(items)) <= 1:
        return [work(item) for item in items]
    results: dict[int, T] = {}
    pending = enumerate(items)

    def drain() -> None:
        for at, item in pending:
            results[at] = work(item)

    futures = [WORKERS.submit(current_job(), drain) for _ in range(min(threads, len(items)))]
    wait(futures)
    for future in futures:
        future.result()
    return [results[at] for at in range(len(items))]


def on_device_thread[T](work: Callable[..., T], *arguments: Any) -> T:
    """``work`` on the one thread that runs the network, which is thus the device's lock.

    OpenMP gives each thread that uses it a team of helpers. Once there are more helpers than cores,
    they sleep between operations, and waking them costs a tenth of a CPU's time.
    """
    return _DEVICE_THREAD.submit(current_job(), lambda: work(*arguments)).result()
