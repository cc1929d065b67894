"""Open with `marimo edit examples/marimo_penguins.py`. The data is the Palmer penguins (CC0)."""

import marimo

app = marimo.App()


@app.cell
def _():
    import marimo as mo
    import pandas as pd

    import tabfm_sql
    from tabfm_sql.demo import PENGUINS

    con = tabfm_sql.connect()
    penguins = pd.read_csv(PENGUINS)
    known, held_back = penguins[penguins.id % 4 != 0], penguins[penguins.id % 4 == 0]
    return con, held_back, known, mo


@app.cell
def _(con, held_back, known, mo):
    predictions = mo.sql(
        """
        WITH context AS (FROM known), query AS (FROM held_back)
        SELECT id, species, predicted_species,
               predicted_species_probs[predicted_species] AS probability
        FROM AI_PREDICT('tabfm-mini', 'context', 'query', label_col := 'species')
        """,
        engine=con,
    )
    return (predictions,)


if __name__ == "__main__":
    app.run()
