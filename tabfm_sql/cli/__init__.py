"""The `tabfm-sql` command."""

from tabfm_sql.cli.commands import main

__all__ = ["main"]
