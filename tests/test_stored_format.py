"""Fitted tables that earlier releases wrote still open, and predict the same."""

import json

import pytest
from helpers import assert_same_rows, call
from pinning import CASES, PINNED, attributes

from tabfm_sql.fitted.storage.classes import FORMAT, MODULE_OF, STORABLE

CHANGED = """For a new class, run `python tests/pinning.py`. For a changed one, first let users' old
tables open: give a new attribute a default on the class, or keep the old class beside a new one of
another name. Then raise FORMAT, and run that script."""


@pytest.mark.parametrize("scored", sorted(PINNED.glob("*/*.scored.parquet")), ids=lambda p: p.stem)
def test_a_pinned_table_predicts_what_it_did(con, scored):
    fitted = str(scored).replace(".scored", "")
    sized = "* REPLACE (readings::FLOAT[501] AS readings)"  # which Parquet made a LIST
    rows = f"(SELECT {sized} FROM '{scored}')"
    query = f"SELECT COLUMNS(lambda c: c NOT LIKE 'predicted%') FROM {rows}"
    assert_same_rows(con, call("AI_SCORE", fitted, query), rows)


def test_the_stored_classes_have_the_pinned_attributes():
    folder = PINNED / f"format_{FORMAT}"
    assert len(MODULE_OF) == sum(map(len, STORABLE.values())), "two classes have one name"
    now = {name: attributes(name) for name in MODULE_OF}
    assert now == json.loads((folder / "classes.json").read_text()), CHANGED
    assert [name for name in CASES if not (folder / f"{name}.parquet").exists()] == []
