"""Predictions from one line of DuckDB SQL, with no training.

>>> con = tabfm_sql.connect()
>>> con.sql("FROM AI_PREDICT('tabfm-mini', 'customers', 'prospects', label_col := 'churned')")
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tabfm_sql import settings
from tabfm_sql.version import __version__

# The rest is imported on first use: `tabfm-sql shell` needs none of it, and has to start quickly.
if TYPE_CHECKING:
    import duckdb

    from tabfm_sql.reporting import Report

__all__ = ["__version__", "connect", "register", "register_model", "report"]


def connect(
    *args: Any,
    device: str | None = None,
    cache_size: str | int | None = None,
    cluster: str | None = None,
    **kwargs: Any,
) -> duckdb.DuckDBPyConnection:
    """``duckdb.connect``, with the functions added. See `register` for the settings."""
    from tabfm_sql.udf import connection

    settings.configure(device, cache_size, cluster)
    return connection.connect(*args, **kwargs)


def register(
    con: duckdb.DuckDBPyConnection,
    *,
    device: str | None = None,
    cache_size: str | int | None = None,
    cluster: str | None = None,
) -> duckdb.DuckDBPyConnection:
    """Add the functions to an open connection and to its future cursors, and return it.

    ``device`` ('cpu', 'cuda', 'cuda:1'), ``cache_size`` ('4GB') and ``cluster`` (a Ray address)
    hold for the whole process.
    """
    from tabfm_sql.udf.connection import add_functions

    settings.configure(device, cache_size, cluster)
    return add_functions(con)


def register_model(name: str, *, classifier: Any = None, regressor: Any = None) -> None:
    """Make scikit-learn estimators a model, for every connection of the process.

    >>> tabfm_sql.register_model("forest", classifier=RandomForestClassifier())
    >>> con.sql("FROM AI_PREDICT('forest', 'customers', 'prospects', label_col := 'churned')")

    They are copied, and the copies are fitted. Registering a name again replaces its estimators.
    """
    from tabfm_sql.models import registry

    registry.register_model(name, classifier, regressor)


def report(
    con: duckdb.DuckDBPyConnection,
    model: str | list[str],
    context_query: str,
    test_table: str | None = None,
    *,
    rows: int = 0,
    **options: Any,
) -> Report:
    """AI_EVALUATE's arguments to an HTML page, which a notebook shows and `save` writes.

    With ``rows``, the page shows that many of the table's rows, each with its reasons.
    """
    from tabfm_sql.reporting import evaluation_report

    models = [model] if isinstance(model, str) else model
    return evaluation_report(con, models, context_query, test_table, rows, options)


def load_ipython_extension(ipython: Any) -> None:
    """Called by ``%load_ext tabfm_sql``."""
    from tabfm_sql.notebook import load

    load(ipython)
