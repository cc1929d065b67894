"""The macros of ../sql, with each function's options filled in."""

from __future__ import annotations

import re
import uuid
from functools import cache
from importlib.resources import files
from string import Template

from tabfm_sql.functions.signatures import DEFAULTS, OPTIONS_OF
from tabfm_sql.names import quote_text
from tabfm_sql.options import sql_value


def macro_sql() -> str:
    """Statements that give one cursor the functions. They write nothing to its database."""
    # Connection numbers repeat between databases, so each set of macros gets a name of its own.
    caller = quote_text(uuid.uuid4().hex)
    return Template(_template()).substitute(kind="TEMP MACRO", caller=caller)


@cache
def _template() -> str:
    folder = files("tabfm_sql") / "sql"
    internal, public = ((folder / name).read_text() for name in ("internal.sql", "public.sql"))
    statements = re.sub(r"(?m)^--.*\n", "", internal + public).split(";\n")
    return ";\n".join(map(_with_options, statements))


def _with_options(statement: str) -> str:
    name = re.search(r"\$kind (AI_\w+)", statement)
    options = OPTIONS_OF[name[1]] if name else []
    return Template(statement).safe_substitute(
        options=", ".join(f'"{name}" := {sql_value(DEFAULTS[name])}' for name in options),
        given="{" + ", ".join(f'"{name}": "{name}"' for name in options) + "}",
    )
