"""What `auto` chooses, and what its provenance says of that."""

import numpy as np
import pytest
from helpers import call, predict


def rows(count, label, more=""):
    cells = ", ".join(f"hash(range, {j}) % 1000 / 1000 AS x{j}" for j in range(3))
    return f"SELECT {more}{cells}, {label} AS label FROM range({count})"


def choices(con, context, query, **options):
    """For each query row, each model's held-out error and weight."""
    sql = call("AI_PREDICT", "auto", context, query, provenance=True, **options)
    found = con.sql(f"SELECT predicted_label_provenance.scores FROM {sql}").fetchall()
    return [{s["model"]: (s["error"], s["weight"]) for s in scores} for (scores,) in found]


def trees(choice):
    return sum(weight for name, (_, weight) in choice.items() if "trees" in name)


def test_each_partition_gets_the_models_that_suit_it(con):
    label = "if(tenant = 0, x0 - 2 * x1, (x0 * 6)::INT % 2)"
    context, query = (rows(count, label, "range % 2 AS tenant, ") for count in (240, 2))
    line, steps = choices(con, context, query, partition_by=["tenant"])
    assert trees(line) < 0.1 and steps["linear"][1] < 0.1
    assert all(min(choice.values())[1] > 0.3 for choice in (line, steps))  # the best one's weight
    assert line["linear"][0] < 0.05 < steps["linear"][0]
    assert line["tabfm-mini"][0] > 0
    assert [steps] == choices(
        con, f"FROM ({context}) WHERE tenant = 1", rows(1, 0), exclude=["tenant"]
    )


def test_a_large_pool_drops_a_network_that_adds_nothing(con):
    label = "(x0 > 0.5) <> (x1 * 10 % 2 > 1)"
    con.execute(f"CREATE TABLE pool AS {rows(21_000, label)}")
    [choice] = choices(con, "pool", "FROM pool LIMIT 1")
    assert choice["tabfm-mini"][1] == 0 and trees(choice) > 0.8
    some = "FROM pool LIMIT 3000"
    truth = con.sql(some).fetchnumpy()["label"]
    assert np.mean(predict(con, "pool", some, "auto").argmax(1) == truth) > 0.99


def test_a_random_label_gets_no_confidence(con):
    probs = predict(con, rows(300, "hash(range, 9) % 2 = 0"), rows(1000, 0) + " OFFSET 300", "auto")
    assert np.abs(probs - 0.5).mean() < 0.08


@pytest.mark.parametrize("unit", ["1e-200", "1e300"])
def test_amounts_of_any_size_get_the_same_answer(con, unit):
    found = predict(con, rows(60, f"exp(3 * x0) * {unit}"), "SELECT 0.5 x0, 0.5 x1, 0.5 x2", "auto")
    assert found[0] / float(unit) == pytest.approx(np.exp(1.5), rel=0.1)


def test_a_constant_label_needs_no_model(con):
    assert choices(con, rows(9, "'same'"), rows(1, 0)) == [{}]
