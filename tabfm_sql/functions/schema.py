"""A relation's column names and SQL types, and the checks that need nothing more."""

from __future__ import annotations

from collections.abc import Iterable

from tabfm_sql.errors import DataError, quote_name, quote_text, suggest
from tabfm_sql.features.frame import fold
from tabfm_sql.options import Options


class Schema:
    def __init__(self, side: str, described: Iterable[list[str]]) -> None:
        self.side = side
        self.types: dict[str, str] = {}  # by folded name
        self.names: list[str] = []
        for name, sql_type in described:
            if fold(name) in self.types:
                raise DataError(
                    f"The {side} has two columns named {quote_name(name)}, as after a join. "
                    "Select one of them, or rename the other with AS."
                )
            self.types[fold(name)] = sql_type
            self.names.append(name)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.types

    def check_options(self, options: Options) -> None:
        """For a context: every name in an option is one of its columns."""
        label = options.label_col
        if label not in self:
            raise DataError(
                f"The context has no column {quote_name(label)} to predict. Name it with "
                f"label_col := '...'. {suggest(label, self.names)}{self._title_hint()}"
            )
        for option in ("features", "exclude", "categorical"):
            for name in getattr(options, option) or ():
                if name not in self:
                    raise DataError(
                        f"{option} lists {quote_text(name)}, which is not a column of the context. "
                        + suggest(name, self.names)
                    )
        if any(fold(name) == fold(label) for name in options.features or ()):
            raise DataError(f"features lists the label {quote_text(label)}. Take it out.")
        if options.features == ():
            raise DataError("features is an empty list, which leaves no usable feature. List some.")

    def _title_hint(self) -> str:
        if len(self.names) > 1 and not self.names[-1].startswith("column"):
            return ""
        return (
            " If a CSV has lines above its header, write 'FROM read_csv(''file.csv'', skip = 1)'."
        )
