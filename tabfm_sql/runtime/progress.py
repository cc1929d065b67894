"""What the user sees on standard error: one line that says what long work is doing, and notices."""

from __future__ import annotations

import logging
import sys
import time
from dataclasses import dataclass, field

from tabfm_sql.runtime.fork import ProcessLock

QUIET_SECONDS = 2.0

log = logging.getLogger("tabfm_sql")


@dataclass
class _Progress:
    stage: str = "preparing"
    rows: int = 0
    started: float = field(default_factory=time.monotonic)
    shown: str = ""


_progress = _Progress()
_lock = ProcessLock()


def restart() -> None:
    """For a new statement."""
    global _progress
    _progress = _Progress()


def set_stage(description: str) -> None:
    """A new kind of work starts, such as 'encoding the context'."""
    log.debug(description)
    _progress.stage = description


def add_rows(count: int) -> None:
    """That many more query rows of the statement have their predictions."""
    with _lock:
        _progress.rows += count


def notify(message: str) -> None:
    """Tells the user something that they should know about a result."""
    with _lock:
        hide()
        log.warning("tabfm-sql: %s", message)


def show() -> None:
    with _lock:
        seconds = time.monotonic() - _progress.started
        rows = f", {_progress.rows:,} rows done" if _progress.rows else ""
        line = f"tabfm-sql: {_progress.stage}{rows} ({seconds:.0f} s)"
        if seconds >= QUIET_SECONDS and line != _progress.shown and _is_interactive():
            _write(line)


def hide() -> None:
    with _lock:
        if _progress.shown:
            _write("")


def _write(line: str) -> None:
    # The cursor goes back to the margin, so that other programs' lines replace this one.
    sys.stderr.write(f"\r{line:{len(_progress.shown) or 1}}\r")
    _progress.shown = line


def _is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook. Files and pipes get no progress."""
    maker = type(sys.stderr).__module__.partition(".")[0]
    return maker in ("ipykernel", "marimo") or (sys.stderr is not None and sys.stderr.isatty())
