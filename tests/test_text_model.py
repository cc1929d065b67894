"""`text_model`, on the real all-MiniLM-L6-v2. Where the hub is out of reach, that is skipped."""

import pytest
from helpers import assert_same_rows, call, refused

from tabfm_sql.features.text import embedding

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ANIMALS = "dog cat horse sheep goat rabbit tiger lion wolf bear mouse camel zebra fox cow pig"
TOOLS = "hammer drill wrench saw chisel pliers shovel rake spanner axe mallet clamp vice file lathe"


def notes(part):
    """No thing of one part is named in the other, so only their meaning carries over."""
    pairs = [(w, kind) for kind, words in enumerate([ANIMALS, TOOLS]) for w in words.split()[part]]
    values = ", ".join(f"('I saw a {word}', 'kind {kind}')" for word, kind in pairs)
    return f"FROM (VALUES {values}) t(note, label)"


KNOWN, NEW = notes(slice(4, None)), notes(slice(4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from sentence_transformers import SentenceTransformer

    try:
        model = SentenceTransformer(MINILM, device="cpu")
    except OSError:
        pytest.skip("the hub cannot be reached")
    model.save(path := str(tmp_path_factory.mktemp("minilm")))
    return path


def test_meaning_carries_over_to_new_words_and_each_text_is_embedded_once(con, folder, monkeypatch):
    from sentence_transformers import SentenceTransformer

    seen, encode = [], SentenceTransformer.encode
    monkeypatch.setattr(
        SentenceTransformer,
        "encode",
        lambda self, texts, **options: seen.extend(texts) or encode(self, texts, **options),
    )
    embedding._loaded.cache_clear()
    sql = call(
        "AI_PREDICT", "auto", KNOWN, f"SELECT t.* FROM ({NEW}) t, range(3)", text_model=folder
    )
    assert con.sql(f"SELECT bool_and(predicted_label = label) FROM {sql}").fetchall() == [(True,)]
    con.sql(f"FROM {call('AI_EVALUATE', 'linear', KNOWN, text_model=folder)}").fetchall()
    assert "I saw a dog" in seen and len(seen) == len(set(seen))


def test_a_fitted_table_needs_the_same_model_and_the_access(con, folder, monkeypatch):
    con.execute(f"CREATE TABLE fitted AS FROM {call('AI_FIT', 'linear', KNOWN, text_model=folder)}")
    scored = call("AI_SCORE", "fitted", NEW)
    assert_same_rows(con, scored, call("AI_PREDICT", "linear", KNOWN, NEW, text_model=folder))
    embed = embedding._Loaded.embed
    monkeypatch.setattr(embedding._Loaded, "embed", lambda *given: embed(*given)[:, ::-1])
    refused(con, scored, "no longer the model")
    con.execute("SET enable_external_access = false")
    refused(con, scored, "enable_external_access")


def test_a_model_that_cannot_be_had_is_refused(con, tmp_path, monkeypatch):
    sql = call("AI_PREDICT", "linear", KNOWN, NEW, text_model=str(tmp_path))
    refused(con, sql, "Could not load text_model", MINILM)
    con.execute("SET enable_external_access = false")
    refused(con, sql, "enable_external_access")
    monkeypatch.setattr("tabfm_sql.runtime.extras.find_spec", lambda _: None)
    refused(con, sql, "pip install 'tabfm-sql[text]'")
