"""`tabfm-sql demo`: a classification and a regression on a small real table."""

from __future__ import annotations

import tabfm_sql
from tabfm_sql.demo import PENGUINS


def run_demo() -> None:
    print("Palmer penguins (CC0): Gorman, Williams and Fraser, Palmer Station Antarctica LTER.\n")
    with tabfm_sql.connect() as con:
        con.execute("CREATE TABLE penguins AS FROM read_csv(?)", [str(PENGUINS)]).fetchall()
        for statement in PENGUINS.with_name("demo.sql").read_text().split("\n\n"):
            print(statement.strip(), flush=True)
            result = con.sql(statement)
            print(result if "AI_PREDICT" in statement else "")
