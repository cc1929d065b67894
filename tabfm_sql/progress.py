"""One line on standard error that says what long work is doing. The caller holds a lock."""

from __future__ import annotations

import sys
import time

QUIET_SECONDS = 2.0


def _is_watched() -> bool:
    """By a person, in a terminal or a notebook. Files and pipes get no progress."""
    maker = type(sys.stderr).__module__.partition(".")[0]
    return maker in ("ipykernel", "marimo") or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    def __init__(self) -> None:
        self.stage = "preparing"
        self.rows = 0
        self._started = time.monotonic()
        self._shown = ""

    def show(self) -> None:
        seconds = time.monotonic() - self._started
        rows = f", {self.rows:,} rows done" if self.rows else ""
        line = f"tabfm-sql: {self.stage}{rows} ({seconds:.0f} s)"
        if seconds >= QUIET_SECONDS and line != self._shown and _is_watched():
            self._write(line)

    def hide(self) -> None:
        if self._shown:
            self._write("")

    def _write(self, line: str) -> None:
        # The cursor goes back to the margin, so that other programs' lines replace this one.
        sys.stderr.write(f"\r{line:{len(self._shown) or 1}}\r")
        self._shown = line
