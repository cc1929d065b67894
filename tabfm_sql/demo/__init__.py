"""`tabfm-sql demo`: a classification and a regression on a small real table."""

from __future__ import annotations

from pathlib import Path

import tabfm_sql

PENGUINS = Path(__file__).with_name("penguins.csv")


def run_demo() -> None:
    print("Palmer penguins (CC0): Gorman, Williams and Fraser, Palmer Station Antarctica LTER.\n")
    with tabfm_sql.connect() as con:
        con.execute("CREATE TABLE penguins AS FROM read_csv(?)", [str(PENGUINS)]).fetchall()
        for statement in Path(__file__).with_name("demo.sql").read_text().split("\n\n"):
            print(statement.strip(), flush=True)
            result = con.sql(statement)
            print(result if "AI_PREDICT" in statement else "")
