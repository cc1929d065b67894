"""Many categories, free text and very wide tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import call, predict


def scores(con, table, rows, **options):
    """Accuracy and log loss on the rows after the first ``rows``."""
    con.register("context", table[:rows])
    con.register("query", table[rows:])
    probs = predict(con, n_ensembles=2, **options)
    truth = table["label"][rows:].to_numpy().astype(int)
    return np.mean(probs.argmax(1) == truth), -np.log(probs[np.arange(len(truth)), truth]).mean()


def test_many_categories_predict_through_their_target_statistics(con):
    rng = np.random.default_rng(0)
    party = rng.integers(150, size=1200)
    table = pd.DataFrame({"party": [f"P{p}" for p in party], "label": rng.random(150)[party] < 0.5})
    assert scores(con, table, 900)[0] > 0.95
    assert con.sql(f"SELECT role FROM {call('AI_FEATURES', 'context')}").fetchall()[0] == (
        "group",  # since it fixes the label
    )


@pytest.mark.parametrize("distinct", [100, 400, 3000])
def test_random_categories_and_text_score_at_chance(con, distinct):
    rng = np.random.default_rng(distinct)
    code = rng.integers(distinct, size=1000)
    table = pd.DataFrame({"code": [f"C{c}" for c in code], "label": rng.random(1000) < 0.5})
    table["note"] = [f"note {n:x} item {n % 97}" for n in rng.integers(10**6, size=1000)]
    assert scores(con, table, 600)[1] < np.log(2) + 0.03


def test_free_text_predicts_through_its_ngrams(con):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(300)]
    label = rng.random(500) < 0.5
    notes = [
        " ".join(rng.permutation([*rng.choice(words, 4), "REFUNDED" if yes else "delivered"]))
        for yes in label
    ]
    assert scores(con, pd.DataFrame({"note": notes, "label": label}), 300)[0] > 0.97


@pytest.mark.parametrize("signal", ["in two columns", "spread thinly"])
def test_more_than_500_columns_keep_their_signal(con, signal):
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(400, 1200)), rng.normal(size=400)
    if signal == "in two columns":
        hidden = x[:, 17] + x[:, 1100]
    else:
        x += 0.12 * np.outer(hidden, rng.normal(size=1200))
    con.register("numbers", pd.DataFrame({"v": list(x), "label": hidden > 0}))
    table = con.sql("SELECT v::DOUBLE[1200] AS v, label FROM numbers")
    con.register("context", table.limit(300).to_arrow_table())
    con.register("query", table.limit(100, 300).to_arrow_table())
    assert np.mean(predict(con, n_ensembles=2).argmax(1) == (hidden[300:] > 0)) > 0.85
