"""Runs the manual's SQL. `python -m testkit.manual PAGE...` writes the results into the pages.

A block of SQL that is followed by `<!-- result -->` shows the rows of its last statement there, as
a table, or its error, as text. A line `.read FILE` runs that file, as it does in the shell.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import duckdb

import tabfm_sql

ROOT = Path(__file__).parent.parent
MARK = "<!-- result -->"
_BLOCK = re.compile(
    rf"```sql\n((?s:.*?))```\n(?:\n{MARK}\n((?:\|.*\n)*|```text\n(?s:.*?)```\n)(?=\n|\Z))?"
)
_NUMBER = re.compile(r"(?<![\w-])(-?\d+(?:\.\d+)?)(?![\w:-])")
TOLERANCE = 0.04  # of a number, or of 1 if it is a share, since models differ a little by CPU


def results(page: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each block that shows a result, which is its second group, and the result of today's code."""
    with contextlib.chdir(ROOT), tabfm_sql.connect() as con:
        con.execute("CREATE TEMP TABLE penguins AS FROM 'examples/penguins.csv'")
        for block in _BLOCK.finditer(page):
            sql = re.sub(r"(?m)^\.read (\S+)$", lambda line: Path(line[1]).read_text(), block[1])
            try:
                rows = con.execute(sql).fetchall()
                found = _table([name for name, *_ in con.description], rows)
            except duckdb.Error as error:
                if block[2] is None:
                    raise
                message = str(error).removeprefix("Invalid Input Error: ").partition("\n\nLINE ")[0]
                found = f"```text\n{message}\n```\n"
            if block[2] is not None:
                yield block, found


def agree(shown: str, found: str) -> bool:
    """The same words, and nearly the same numbers."""
    ours, theirs = _NUMBER.split(shown), _NUMBER.split(found)
    return ours[::2] == theirs[::2] and all(
        abs(float(a) - float(b)) <= TOLERANCE * max(abs(float(a)), 1) + 1e-9
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def _table(names: list[str], rows: list[tuple]) -> str:
    is_number = [any(type(row[at]) in (int, float) for row in rows) for at in range(len(names))]
    rule = "|" + "".join("--:|" if each else "---|" for each in is_number)
    header, *lines = (f"| {' | '.join(map(_cell, row))} |" for row in [names, *rows])
    return "\n".join([header, rule, *lines]) + "\n"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:z.0f}" if abs(value) >= 100 else f"{value:z.3g}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={_cell(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "NULL" if value is None else str(value).replace("|", "\\|")


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        page = path.read_text()
        for block, found in reversed(list(results(page))):
            page = page[: block.start(2)] + found + page[block.end(2) :]
        path.write_text(page)


if __name__ == "__main__":
    main()
