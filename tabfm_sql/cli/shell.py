"""`tabfm-sql shell`: becomes the stock DuckDB CLI, with an init file that loads the functions."""

from __future__ import annotations

import os
import signal
import sys
from importlib.resources import files
from itertools import islice
from typing import NoReturn

from tabfm_sql.extension.build import LOCK_SQL, c_string, load_sql, script
from tabfm_sql.udf.macros import NO_PROGRESS_BAR

DUCKDB = str(files("duckdb_cli") / "duckdb")
HINT = (
    "tabfm-sql: FROM AI_HELP(); lists the functions, and FROM AI_HELP('AI_PREDICT'); explains one."
)

# duckdb's options that are followed by a value, which may itself look like an option.
WITH_VALUE = {
    *("c", "cmd", "f", "format-file", "init", "manual"),
    *("newline", "nullvalue", "s", "separator", "storage-version"),
}
# These would keep the extension from loading, so our init file does their work after it has.
_DEFERRED = {"init", "no-init", "safe", "unsigned"}


def run_shell(arguments: list[str]) -> NoReturn:
    passed, deferred = _split(arguments)
    # The dot commands leave out the line "Loading resources from" our file.
    init = f".startup_text version\n{load_sql()}{NO_PROGRESS_BAR}.startup_text all\n"
    if "unsigned" not in deferred:
        init += LOCK_SQL
    rc = deferred.get("init", os.path.expanduser("~/.duckdbrc"))
    if "no-init" not in deferred and ("init" in deferred or os.path.exists(rc)):
        init += f".read {c_string(rc)}\n"
    if "safe" in deferred:
        init += ".safe_mode\n"
    if sys.stdin.isatty() and sys.stdout.isatty() and not _runs_and_ends(passed):
        print(HINT, flush=True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(DUCKDB, ["duckdb", "-unsigned", "-init", str(script(init)), *passed])


def _runs_and_ends(arguments: list[str]) -> bool:
    """Whether duckdb is given SQL to run, by an option or after the database's name."""
    remaining, plain = iter(arguments), 0
    for argument in remaining:
        name = _option_name(argument)
        if name in ("c", "f", "s", "batch", "help", "version"):
            return True
        plain += not name
        if name in WITH_VALUE:
            next(remaining, None)
    return plain > 1


def _option_name(argument: str) -> str:
    return argument[1:].removeprefix("-") if argument.startswith("-") else ""


def _split(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    passed: list[str] = []
    deferred: dict[str, str] = {}
    remaining = iter(arguments)
    for argument in remaining:
        name = _option_name(argument)
        values = list(islice(remaining, name in WITH_VALUE))
        if name in _DEFERRED and len(values) == (name in WITH_VALUE):
            deferred[name] = "".join(values)
        else:
            passed += [argument, *values]
    return passed, deferred
