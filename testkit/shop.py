"""The generated tables of examples/dbt_shop, without dbt."""

from __future__ import annotations

import re
from pathlib import Path

PROJECT = Path(__file__).parent.parent / "examples" / "dbt_shop"


def create_shop(con, customers: int = 600) -> None:
    """Creates `customers`, `orders` and `tickets`."""
    for name in ("habits", "customers", "orders", "tickets"):
        model = (PROJECT / "models" / "generated" / f"{name}.sql").read_text()
        select = re.sub(r"{{ ref\('(\w+)'\) }}", r"\1", model)
        select = select.replace("range(600)", f"range({customers})")
        con.execute(f"CREATE OR REPLACE TABLE {name} AS {select}").fetchall()
