"""The dbt-duckdb plugin. In a profile: ``plugins: [{module: tabfm_sql.dbt}]``."""

from __future__ import annotations

from typing import Any

import duckdb
from dbt.adapters.duckdb.plugins import BasePlugin

import tabfm_sql


class Plugin(BasePlugin):
    def initialize(self, plugin_config: dict[str, Any]) -> None:
        # The profile's DuckDB settings are in there too.
        names = ("device", "cache_size", "cluster")
        self._settings = {name: plugin_config.get(name) for name in names}

    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        """Each of dbt's threads works on a cursor of this connection."""
        tabfm_sql.register(conn, **self._settings)
