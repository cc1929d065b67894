"""The macros of ../sql, with each function's options filled in."""

from __future__ import annotations

import re
import uuid
from dataclasses import fields
from functools import cache
from importlib.resources import files
from string import Template

from tabfm_sql.names import quote_name, quote_text
from tabfm_sql.options import UNSET, Options, sql_value
from tabfm_sql.udf.functions import FUNCTIONS, Function, Shape

DEFAULTS = {o.name: UNSET if o.metadata["refuses_null"] else o.default for o in fields(Options)}

CLI_CALLER = "cli"  # a CLI has one connection at a time, so one name serves for all
# Has a row if the user has a database or a schema named ai. Ours is hidden, and is not listed.
AI_IS_TAKEN = "FROM duckdb_schemas() WHERE 'ai' IN (lower(database_name), lower(schema_name))"
# DuckDB estimates the time left from the rows that it has scanned, which says nothing of a model's.
NO_PROGRESS_BAR = "SET enable_progress_bar = false;\n"


def macro_sql(caller: str) -> str:
    """Statements that give one cursor the functions. They write nothing to its database."""
    return Template(_read("internal.sql")).substitute(caller=quote_text(caller)) + _public_macros()


def new_caller() -> str:
    """Connection numbers repeat between databases, so each set of macros gets a name of its own."""
    return uuid.uuid4().hex


def bigquery_sql() -> str:
    """Statements that give a whole database the AI.* macros. Run them on a throwaway cursor."""
    return Template(_read("bigquery.sql")).substitute(DEFAULTS, unset=UNSET)


@cache
def _public_macros() -> str:
    return "".join(map(_public_macro, FUNCTIONS.values()))


def parameters(function: Function) -> tuple[list[str], dict[str, object]]:
    """Those that are required, and the others with their defaults."""
    required = list(function.relations)
    optional: dict[str, object] = {}
    if function.shape in (Shape.TABLE, Shape.SERIES) and len(required) == 2:
        optional[required.pop()] = UNSET
    optional |= {name: DEFAULTS[name] for name in function.options} | function.defaults
    if function.default_model:
        optional["model"] = function.default_model
    elif function.takes_model:
        required.insert(0, "model")
    return required, optional


def _public_macro(function: Function) -> str:
    required, optional = parameters(function)
    defaults = (f'"{name}" := {sql_value(value)}' for name, value in optional.items())
    return Template(_read("public.sql")).substitute(
        name=function.name,
        parameters=", ".join([*map(quote_name, required), *defaults]),
        hidden=f"EXCLUDE ({', '.join(function.hidden_columns)})" if function.hidden_columns else "",
        model="model" if function.takes_model else "NULL",
        relations=_struct(function.relations),
        options=_struct(function.options),
    )


def _struct(names: tuple[str, ...]) -> str:
    return "{" + ", ".join(f'"{name}": "{name}"' for name in names) + "}" if names else "NULL"


@cache
def _read(name: str) -> str:
    return re.sub(r"(?m)^--.*\n", "", (files("tabfm_sql") / "sql" / name).read_text("utf-8"))
