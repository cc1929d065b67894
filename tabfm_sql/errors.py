"""Errors written for the user. Each says what is wrong, where, and what to type."""


class TabFMError(Exception):
    """Its message reaches SQL as it is, with no traceback."""


class ArgumentError(TabFMError):
    """An argument or a setting is not valid."""


class DataError(TabFMError):
    """A column or a label cannot be read as its owner meant it."""


class NothingToLearnError(DataError):
    """The context's rows are too few or too alike."""


class LimitError(TabFMError):
    """The input is past a stated limit, or does not fit in memory."""


class CheckpointError(TabFMError):
    """Weights are missing, damaged or not licensed."""
