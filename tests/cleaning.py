"""What the tests of AI_IMPUTE and AI_ANOMALIES share."""

import random

import duckdb
from helpers import call, refused
from test_properties import CELLS, READABLE, table


def one(con, sql):
    [row] = con.execute(sql).fetchall()
    return row


def ran_on_any_table(con, function, seed):
    """Makes `t` and from it `result`. Only cells without one reading may be refused."""
    rng, is_readable = random.Random(seed), seed % 2
    cells = rng.sample(READABLE if is_readable else CELLS, 4)
    con.execute(f"CREATE TABLE t AS {table(rng, cells, rng.choice([1, 14, 40]), [0, 2, 9])}")
    try:
        con.execute(f"CREATE TABLE result AS FROM {call(function, 'auto', 't')}")
    except duckdb.Error:
        assert not is_readable
        refused(con, call(function, "auto", "t"))
        return False
    return True
