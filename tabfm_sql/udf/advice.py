"""Turns the fixes of a refusal into the arguments that mend all its causes at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tabfm_sql.data.schema import Schema
from tabfm_sql.errors import DataError, Fix
from tabfm_sql.names import fold, quote_name, quote_text
from tabfm_sql.options import sql_value
from tabfm_sql.udf.functions import Shape
from tabfm_sql.udf.request import Request


@contextmanager
def advising(request: Request, second: Schema | None = None) -> Iterator[None]:
    """``second`` describes the query or the test table."""
    try:
        yield
    except DataError as error:
        if arguments := _arguments(request, error, second):
            lines = ",\n".join(f"    {argument}" for argument in arguments)
            raise DataError(f"{error}\nTo mend all of this, pass\n{lines}") from None
        raise


def _arguments(request: Request, error: DataError, second: Schema | None) -> list[str]:
    fixes, sides = error.fixes, [error.fixes if error.is_of_context else []]
    if second is not None:
        sides.append(_shared(request, fixes, second) if error.is_of_context else fixes)
    arguments = [
        f"{quote_name(name) if name == 'table' else name} := {_quoted(select)}"
        for name, source, own in zip(
            request.function.relations, request.sources, sides, strict=False
        )
        if (select := _select(source, own))
    ]
    if request.function.options and (excluded := [fix.column for fix in fixes if fix.exclude]):
        names = dict.fromkeys([*(request.options.exclude or ()), *excluded])
        arguments.append(f"exclude := {sql_value(list(names))}")
    return [*arguments, *dict.fromkeys(fix.option for fix in fixes if fix.option)]


def _shared(request: Request, fixes: list[Fix], second: Schema) -> list[Fix]:
    """What the other side needs of the context's fixes. A query's label is never read."""
    unread = request.function.shape is Shape.QUERY_ROWS and fold(request.options.label_col)
    return [
        Fix(fix.column, fix.value if sql_type == "VARCHAR" else None, fix.added)
        for fix in fixes
        if (sql_type := second.types.get(fold(fix.column))) and fold(fix.column) != unread
    ]


def _select(source: str, fixes: Sequence[Fix]) -> str | None:
    values = {fix.column: fix.value for fix in fixes if fix.value}
    added = "".join(dict.fromkeys(f", {fix.added}" for fix in fixes if fix.added))
    tests = " AND ".join(dict.fromkeys(fix.where for fix in fixes if fix.where))
    if not (values or added or tests):
        return None
    replaced = ", ".join(f"{value} AS {quote_name(name)}" for name, value in values.items())
    select = f"SELECT * REPLACE ({replaced})" if values else "SELECT *"
    return f"{select}{added} FROM {source}" + (f" WHERE {tests}" if tests else "")


def _quoted(sql: str) -> str:
    return quote_text(sql) if "$$" in sql + "$" else f"$${sql}$$"
