"""What the tests share. They speak SQL wherever they can."""

from functools import partial

import duckdb
import pytest

from testkit.calls import call, predict, store
from testkit.reference import mixed_table, random_checkpoint

__all__ = [
    "SMALL",
    "assert_same_rows",
    "call",
    "make_tables",
    "predict",
    "random_checkpoint",
    "refused",
]

SMALL = {
    "embed_dim": 16,
    "max_classes": 10,
    "col_num_blocks": 2,
    "col_nhead": 2,
    "col_num_inds": 6,
    "row_num_blocks": 2,
    "row_nhead": 2,
    "row_num_cls": 2,
    "icl_num_blocks": 3,
    "icl_nhead": 4,
    "ff_factor": 2,
    "num_freq": 8,
}


def refused(con, sql, *words):
    """``sql`` fails with one of our own messages, which holds ``words``, and ``con`` lives on."""
    with pytest.raises(duckdb.Error) as caught:
        con.execute(sql if sql.startswith(("FROM", "SELECT")) else f"FROM {sql}").fetchall()
    message = str(caught.value)
    assert message.startswith("Invalid Input Error"), message
    assert "Python exception" not in message, message
    assert [word for word in words if word not in message] == [], message
    assert con.execute("SELECT 1").fetchall() == [(1,)]
    return message


def make_tables(con, context=80, query=20, columns=6, classes=3, seed=0):
    """Creates `context` and `query`, both with a label, and returns them as data frames."""
    table = mixed_table(context + query, columns, classes, seed)
    frames = table[:context], table[context:]
    store(con, context=frames[0], query=frames[1])
    return frames


def assert_same_rows(con, found, expected, tolerance=1e-4):
    """Two relations have the same columns, types and rows, and their numbers are close."""
    relations = [con.sql(f"FROM {each}") for each in (found, expected)]
    assert len({(*each.columns, *map(str, each.types)) for each in relations}) == 1, relations
    ours, theirs = ([*_leaves(each.fetchall())] for each in relations)
    close = partial(pytest.approx, rel=tolerance, abs=tolerance)
    assert ours and ours == [close(each) if isinstance(each, float) else each for each in theirs]


def _leaves(value):
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part)
    else:
        yield value if isinstance(value, float) else repr(value)
