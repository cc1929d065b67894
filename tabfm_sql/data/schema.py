"""A relation's column names and SQL types, and the checks that need nothing more."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tabfm_sql.errors import DataError
from tabfm_sql.names import fold, quote_name, quote_text, suggest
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
            if fold(name).startswith("__tabfm_"):
                raise DataError(f"Names like {quote_name(name)} are reserved. Rename it with AS.")
            self.types[fold(name)] = sql_type
            self.names.append(name)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.types

    def check_options(self, options: Options) -> None:
        """For a context: every name in an option is one of its columns."""
        label = options.label_col
        if options.has_label and label not in self:
            raise DataError(
                f"The context has no column {quote_name(label)} to predict. Name it with "
                f"label_col := '...'. {suggest(label, self.names)}{self._csv_hint()}"
            )
        named = {
            option: getattr(options, option) or ()
            for option in ("features", "exclude", "categorical", "partition_by", "group_by")
        } | {"series_by": options.series_by or ()}
        named["columns"] = options.columns or ()
        for option, names in (named | {"time_col": filter(None, [options.time_col])}).items():
            for name in names:
                if name not in self:
                    raise DataError(
                        f"{option} has {quote_text(name)}, which is not a column of the context. "
                        + suggest(name, self.names)
                    )

    def count_cells(self, options: Options) -> int:
        """About how many values of each row a call reads."""
        names = {*map(fold, options.features or self.types)} - {*map(fold, options.exclude or ())}
        sizes = (re.search(r"\[(\d+)\]$", self.types[name]) for name in names)
        return sum(int(size[1]) if size else 1 for size in sizes)

    def _csv_hint(self) -> str:
        if len(self.names) == 1 and re.search("[,;\t|]", self.names[0]):
            return (
                " DuckDB could not split this CSV, as happens when a line has another number of "
                "fields. Pass its path, or read it with tabfm_read_csv, which names that line."
            )
        if all(re.fullmatch(r"column\d+", name) for name in self.names):
            return " These are DuckDB's names for the columns of a CSV without a header line."
        if len(self.names) == 1 or self.names[-1].startswith("column"):
            return " If a CSV has a title above its header, pass its path, or use tabfm_read_csv."
        return ""
