"""What the tests of the interfaces share: one prediction, one that never ends, and a terminal."""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import pexpect

import tabfm_sql
from tabfm_sql.demo import PENGUINS
from tabfm_sql.names import quote_text

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent

TABLES = f"""
    CREATE TABLE penguins AS FROM {quote_text(str(PENGUINS))};
    CREATE TABLE known AS FROM penguins WHERE id % 4 <> 0;
    CREATE TABLE held_back AS FROM penguins WHERE id % 4 = 0;
"""
PREDICT = (
    "SELECT predicted_species_probs[predicted_species] AS probability "
    "FROM AI_PREDICT('tabfm-mini', known, held_back, label_col := 'species')"
)
# Its first batch alone takes minutes, so only stopping within a batch ends it in a test's time.
ENDLESS = (
    "SELECT sum(predicted_label) FROM AI_PREDICT('tabfm-mini', "
    "'SELECT sin(range) AS x, cos(range) AS y, sqrt(range) AS label FROM range(20000)', "
    "'SELECT sin(range) AS x, cos(range) AS y FROM range(1000000)', "
    "n_ensembles := 32, max_context := 20000)"
)
PATIENCE = 60


@functools.cache
def from_python():
    with tabfm_sql.connect() as con:
        con.execute(TABLES).fetchall()
        return [probability for (probability,) in con.execute(PREDICT).fetchall()]


def assert_as_python(probabilities):
    np.testing.assert_allclose(np.array(probabilities, float), from_python(), atol=1e-4)


def in_terminal(*command):
    env = os.environ | {"TERM": "dumb"}
    return pexpect.spawn(
        str(command[0]), list(command[1:]), timeout=PATIENCE, encoding="utf-8", env=env
    )


def sql_blocks(page):
    """The fenced SQL of a page of the docs."""
    blocks = (ROOT / "docs" / page).read_text().split("```sql\n")[1:]
    return [block.partition("```")[0] for block in blocks]
