"""Where long work reports what it is doing, and learns that the user has interrupted it."""

from __future__ import annotations

import logging

log = logging.getLogger("tabfm_sql")


def stage(description: str) -> None:
    """This thread's UDF call starts on a new kind of work, such as 'encoding the context'."""
    log.debug(description)


def scored(rows: int) -> None:
    """That many more query rows of the statement have their predictions."""
    log.debug("scored %d rows", rows)


def pulse() -> None:
    """Called between short steps of long work."""


def tell(message: str) -> None:
    """Something that the user should know of a result, shown on standard error."""
    log.warning("tabfm-sql: %s", message)
