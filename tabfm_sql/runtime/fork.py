"""State that a forked child must not inherit.

A child has only the thread that forked. A lock that another thread held at that moment would stay
locked for ever, and a pool would wait for threads that are gone.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Has ``reset`` called in every forked child."""
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(after_in_child=reset)


class ProcessLock:
    """A reentrant lock for a module's global state. It is free again in a forked child."""

    def __init__(self) -> None:
        self._renew()
        after_fork(self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
