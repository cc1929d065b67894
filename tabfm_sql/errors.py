"""Errors written for the user. Each says what is wrong, where, and what to type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

MAX_CAUSES = 10  # that one message spells out; its fixes cover them all


class Fix(NamedTuple):
    """What to change in a call, so that a column is no longer refused. All but its name is SQL."""

    column: str
    value: str | None = None  # to select in its place
    added: str | None = None  # a further column, with its name
    where: str | None = None
    option: str | None = None
    exclude: bool = False


class TabFMError(Exception):
    """Its message reaches SQL as it is, with no traceback."""


class ArgumentError(TabFMError):
    """An argument or a setting is not valid."""


class DataError(TabFMError):
    """A column or a label cannot be read as its owner meant it."""

    def __init__(
        self, message: str, fixes: Iterable[Fix] = (), is_of_context: bool = False
    ) -> None:
        super().__init__(message)
        self.fixes, self.is_of_context = list(fixes), is_of_context


def raise_together(errors: list[DataError], is_of_context: bool) -> None:
    """One refusal with every cause, if there is any."""
    if errors:
        lines = [str(error) for error in errors[:MAX_CAUSES]]
        if rest := [fix.column for error in errors[MAX_CAUSES:] for fix in error.fixes]:
            lines.append(f"Also refused: {', '.join(rest)}.")
        fixes = (fix for error in errors for fix in error.fixes)
        raise DataError("\n".join(lines), fixes, is_of_context) from None


class NothingToLearnError(DataError):
    """The context's rows are too few or too alike."""


class LimitError(TabFMError):
    """The input is past a stated limit, or does not fit in memory."""


class CheckpointError(TabFMError):
    """Weights are missing, damaged or not licensed."""
