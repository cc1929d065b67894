"""Many categories, free text and very wide tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import call, predict
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from tabfm_sql.data.splits import Splitter
from tabfm_sql.features.text.words import WordTfIdf
from tabfm_sql.features.text_encoding import RIDGE_PENALTY, _ridge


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


def sentences(classes, rows, seed=0):
    """Only the order of its first two words tells a sentence's class from its mirror's."""
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(300)]
    label = rng.integers(classes, size=rows)
    notes = [" ".join([words[c], words[c ^ 1], *rng.choice(words[50:], 6)]) for c in label]
    return pd.DataFrame({"note": notes, "label": label})


@pytest.mark.parametrize("classes", [2, 12])
def test_sentences_predict_through_their_words_and_their_order(con, classes):
    assert scores(con, sentences(classes, 500), 400, model="auto", task="classification")[0] > 0.8


def test_sentences_score_at_chance_on_a_random_label(con):
    table = sentences(12, 500).assign(label=sentences(12, 500, seed=1)["label"])
    assert scores(con, table, 300, model="auto", task="classification")[1] < np.log(12) + 0.06


@pytest.mark.parametrize("seed", range(3))
def test_words_are_weighed_as_scikit_learn_weighs_them(seed):
    rng = np.random.default_rng(seed)
    parts = ["é", "b2", "cat", "dog", " ", " ", ", ", "-", "\n"]
    known, new = (["".join(rng.choice(parts, rng.integers(12))) for _ in range(60)] for _ in "ab")
    theirs = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\w+")
    expected, found = theirs.fit(known).transform(new), WordTfIdf(known, 10_000)(new)
    np.testing.assert_allclose((found @ found.T).toarray(), (expected @ expected.T).toarray())


@pytest.mark.parametrize(("rows", "width"), [(30, 50), (60, 20), (200, 8)])
def test_a_fold_of_the_ridge_is_a_ridge_of_its_training_rows(rows, width):
    rng = np.random.default_rng(rows)
    x, targets = csr_array(rng.normal(size=(rows, width))), rng.normal(size=(rows, 3))
    for splitter in (Splitter(), Splitter(time=rng.random(rows))):
        splits = splitter.cover(rows, 10, 0)
        _, estimates = _ridge(x, targets, splits)
        for train, test in splits:
            line = Ridge(RIDGE_PENALTY, fit_intercept=False).fit(x[train].toarray(), targets[train])
            np.testing.assert_allclose(estimates[test], line.predict(x[test]), atol=1e-7)
