"""Over generated schemas, a call gives finite predictions or one of our own errors."""

import random

import duckdb
import numpy as np
import pytest
from helpers import call

# `k` is a small whole number that varies by row.
CELLS = [
    "k",
    "k % 2 = 0",
    "k::DECIMAL(20, 4) / 3",
    "k::UHUGEINT << 120",
    "-(k::HUGEINT << 100)",
    "[0, 1e308, -1e308, 5e-324, 'inf'::DOUBLE, 'nan'::DOUBLE][1 + k % 6]",
    "exp(k * 9)",
    "(k = 1)::INT",
    "NULL",
    "'same'",
    "['a', 'A ', '', ' ', 'n/a', '漢字語', NULL][1 + k % 7]",
    "['1', '2.5', '1,5', '$3', '-', '1e999', '٣', '²', '1e-99999'][1 + k % 9]",
    "k || '.5'",
    "'word ' || md5(k::VARCHAR)",
    "'the same line of text ' || repeat('!', k)",
    "['2024-01-31', '31/31/2024', '1 May 0001', 'soon', '2024-02-30'][1 + k % 5]",
    "DATE '2000-01-01' + k * 100000",
    "['infinity', '-infinity', '2020-02-29 23:59:59.999999', '1900-01-01'][1 + k % 4]::TIMESTAMP",
    "to_timestamp(k * 1e8)",
    "to_months(k) - to_seconds(k)",
    "md5(k::VARCHAR)::UUID",
    "['x', 'y'][1 + k % 2]::ENUM('x', 'y')",
    "{'a': k, 'b': {'c': 'v' || k % 3}}",
    "[k, NULL]::FLOAT[2]",
    "[k]",
    "(k, 'a')",
    "k::VARIANT",
    "union_value(n := k)",
    "to_json(k)",
]
OPTIONS = [
    *[{}] * 4,
    {"task": "regression"},
    {"task": "classification"},
    {"categorical": ["c0"]},
    {"partition_by": ["c0"]},
    {"time_col": "c0", "half_life": 3, "max_context": 12},
    {"max_context": 16},
    {"max_context": 12, "support": "chunked"},
    {"coverage": 0.5, "explain": True},
    {"calibrate": True, "provenance": True},
]


# Cells that have one reading, so that a table of them has to be predicted.
READABLE = [CELLS[at] for at in (0, 1, 2, 3, 4, 6, 12, 16, 18, 19, 21, 22, 23)]
LABELS = ["k % 2 = 0", "k / 3", "k::DECIMAL(20, 4) / 3", "'class ' || k % 13"]


def table(rng, cells, rows, gaps):
    columns = []
    for j, cell in enumerate(cells):
        name = "label" if j == len(cells) - 1 else f"c{j}"
        k = f"(hash(range, {rng.randrange(99)}) % {rng.choice([2, 5, 70])})::INT"
        filled = f"hash(range, {j}) % 10 >= {rng.choice(gaps)}"
        columns.append(f"list_transform([{k}], lambda k: {cell})[if({filled}, 1, 2)] AS {name}")
    return f"SELECT {', '.join(columns)} FROM range({rows})"


def assert_predicts(con, model, options):
    sql = call("AI_PREDICT", model, "c", "q", n_ensembles=2, **options)
    rows = con.sql(f"SELECT COLUMNS('^predicted_label(_probs)?$') FROM {sql}").fetchall()
    assert len(rows) == 6
    for value, *probs in rows:
        assert value is not None or "partition_by" in options
        assert not isinstance(value, float) or np.isfinite(value)
        assert not any(probs) or sum(probs[0].values()) == pytest.approx(1)


MODELS = [*["tabfm-mini"] * 8, "auto", "linear", "lightgbm", "xgboost"]


@pytest.mark.parametrize(("seed", "model"), list(enumerate(MODELS)))
def test_any_readable_schema_predicts(con, seed, model):
    rng = random.Random(seed)
    for _ in range(6):
        cells = [*rng.choices(READABLE, k=rng.randint(1, 3)), rng.choice(LABELS)]
        con.execute(f"CREATE OR REPLACE TABLE c AS {table(rng, cells, 90, [0, 0, 3])}")
        con.execute(f"CREATE OR REPLACE TABLE q AS {table(rng, cells, 6, [0, 3, 9])}")
        options = [{}, {"max_context": 40}, {"coverage": 0.5, "explain": True, "provenance": True}]
        assert_predicts(con, model, rng.choice(options))


@pytest.mark.parametrize(("seed", "model"), list(enumerate(MODELS)))
def test_any_schema_predicts_or_is_refused_clearly(con, seed, model):
    rng, refusals, gaps = random.Random(seed), 0, [0, 0, 0, 0, 3, 9]
    for _ in range(20):
        cells = [*rng.choices(CELLS, k=rng.randint(1, 3)), rng.choice(LABELS * 20 + CELLS)]
        others = [rng.choice(CELLS) if rng.random() < 0.1 else cell for cell in cells]
        rows = rng.choice([1, 2, 5, 30, 30, 90, 90])
        con.execute(f"CREATE OR REPLACE TABLE c AS {table(rng, cells, rows, gaps)}")
        con.execute(f"CREATE OR REPLACE TABLE q AS {table(rng, others, 6, gaps)}")
        options = rng.choice(OPTIONS)
        try:
            assert_predicts(con, model, options)
        except duckdb.Error as error:
            message, refusals = str(error), refusals + 1
            assert message.startswith("Invalid Input Error"), (cells, others, options)
            assert "Python exception" not in message, (cells, others, options)
            assert "damaged" not in message, (cells, others, options)
    assert refusals <= 14  # many of the cells, labels and options are meant to be refused
