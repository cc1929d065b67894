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

# Has a row if the user has a database or a schema named ai. Ours is hidden, and is not listed.
AI_IS_TAKEN = "FROM duckdb_schemas() WHERE 'ai' IN (lower(database_name), lower(schema_name))"


def macro_sql(caller: str | None = None) -> str:
    """Statements that give one cursor the functions. They write nothing to its database."""
    return Template(_template()).substitute(
        kind="TEMP MACRO", caller=quote_text(caller or new_caller())
    )


def new_caller() -> str:
    """Connection numbers repeat between databases, so each set of macros gets a name of its own."""
    return uuid.uuid4().hex


def bigquery_sql() -> str:
    """Statements that give a whole database AI.PREDICT. Run them on a cursor, then close it."""
    return Template(_read("bigquery.sql")).substitute(DEFAULTS)


@cache
def _template() -> str:
    statements = (_read("internal.sql") + _read("public.sql")).split(";\n")
    return ";\n".join(map(_with_options, statements))


def _read(name: str) -> str:
    return re.sub(r"(?m)^--.*\n", "", (files("tabfm_sql") / "sql" / name).read_text("utf-8"))


def _with_options(statement: str) -> str:
    name = re.search(r"\$kind (AI_\w+)", statement)
    options = OPTIONS_OF[name[1]] if name else []
    return Template(statement).safe_substitute(
        options=", ".join(f'"{name}" := {sql_value(DEFAULTS[name])}' for name in options),
        given="{" + ", ".join(f'"{name}": "{name}"' for name in options) + "}",
    )
