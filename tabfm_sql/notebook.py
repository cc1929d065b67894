"""``%load_ext tabfm_sql``: JupySQL's magics on a database in memory that has the functions."""

from __future__ import annotations

from importlib.metadata import distributions
from typing import Any

from tabfm_sql.errors import TabFMError
from tabfm_sql.udf.connection import connect

CONNECTION = "tabfm_con"


def load(ipython: Any) -> None:
    """After ``%reload_ext`` the database, and so the notebook's tables, are still there."""
    if not any(distributions(name="jupysql")):
        raise TabFMError("%load_ext tabfm_sql needs JupySQL. Run: %pip install jupysql")
    ipython.extension_manager.load_extension("sql")
    if CONNECTION not in ipython.user_ns:
        ipython.push({CONNECTION: connect()})
    ipython.run_line_magic("sql", f"{CONNECTION} --alias tabfm")
