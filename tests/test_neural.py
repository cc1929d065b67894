"""The MLP, TabNet, SAINT and FT-Transformer. Most tests train one network for a few rounds."""

import random
from dataclasses import fields, is_dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import call, make_tables, predict, refused
from test_properties import LABELS, READABLE, table

from tabfm_sql.models.neural import model as neural
from tabfm_sql.models.neural import training
from tabfm_sql.models.neural.predictor import NeuralPredictor
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.threads import parallel_map

pytestmark = pytest.mark.usefixtures("empty_cache")
MODELS = ["mlp", "tabnet", "saint", "ft-transformer"]
predict_one = partial(predict, n_ensembles=1)


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(training, "MAX_ROUNDS", 2)


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` is a list that gets the arguments of each call of that method."""

    def watch(owner, name):
        seen, method = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(a) or method(*a, **k))
        return seen

    return watch


@pytest.mark.parametrize("model", MODELS)
def test_each_learns_what_a_line_cannot_despite_an_outlier_and_an_offset(con, model, monkeypatch):
    monkeypatch.setattr(training, "MAX_ROUNDS", 15)
    con.execute("""
        CREATE TABLE context AS
        SELECT 'shop ' || range % 4 AS shop, if(range = 9, 1e300, 1e9 + range % 7) AS x,
               1e6 + abs(range % 7 - 3) * if(range % 2 = 0, 1, -1) AS label FROM range(280);
        CREATE TABLE query AS FROM (VALUES ('shop 0', 1e9), ('shop 1', 1e9 + 6),
            ('shop 2', 1e9 + 3), ('new', NULL), (NULL, -1e308)) t(shop, x)""")
    found = predict_one(con, model=model, task="regression") - 1e6
    np.testing.assert_allclose(found[:3], [3, -3, 0], atol=0.8)
    assert np.isfinite(found).all() and abs(found[3]) < 4


@pytest.mark.parametrize("model", MODELS)
def test_only_the_context_the_row_and_the_seed_matter(con, model, briefly, empty_cache):
    make_tables(con)
    state = torch.get_rng_state()
    found = predict_one(con, model=model)
    assert torch.equal(torch.get_rng_state(), state) and found.std(0).min() > 0.01
    alone = predict_one(con, query="FROM query LIMIT 1", model=model)
    np.testing.assert_allclose(alone, found[:1], atol=1e-5)
    empty_cache()
    torch.rand(1)
    np.testing.assert_array_equal(predict_one(con, "FROM context ORDER BY x2", model=model), found)
    assert np.abs(predict_one(con, model=model, seed=1) - found).max() > 0.01


def test_networks_that_train_side_by_side_give_the_same(con, briefly, empty_cache, monkeypatch):
    make_tables(con)
    found = predict(con, model="mlp")
    empty_cache()
    monkeypatch.setattr(neural, "parallel_map", lambda work, items, _: parallel_map(work, items, 4))
    np.testing.assert_array_equal(predict(con, model="mlp"), found)


def test_a_network_trains_on_one_core_and_gives_the_rest_back(con, briefly, at_stage, monkeypatch):
    make_tables(con)
    usual, during, after = torch.get_num_threads(), set(), []

    def restore():
        after.append(torch.get_num_threads())
        torch.set_num_threads(usual)

    at_stage("training on the context", lambda: torch.set_num_threads(3))
    at_stage("predicting", restore)
    monkeypatch.setattr(training, "check_cancelled", lambda: during.add(torch.get_num_threads()))
    predict_one(con, model="mlp")
    assert (during, after[0]) == ({1}, 3)


def test_noise_is_not_learnt_and_training_stops_early(con, calls):
    noise = "SELECT hash(range, 1) % 99 AS x, hash(range, 2) % 5 = 0 AS label FROM range(200)"
    steps = calls(training, "check_cancelled")
    found = predict_one(con, noise, noise, "mlp")[:, 1]
    assert found.std() < 0.07 and abs(found.mean() - 0.2) < 0.07
    assert len(steps) < training.MIN_STEPS * training.MAX_ROUNDS / 2


def test_whole_groups_are_held_out_and_each_network_has_its_own(con, briefly, calls):
    context = "SELECT range // 6 AS who, sin(range) AS x, x + cos(who) AS label FROM range(120)"
    fits, stops = calls(neural.NeuralModel, "_fit"), calls(training.Trainer, "stop_early")
    predict(con, context, "SELECT 99 AS who, 0.5 AS x", "mlp", group_by=["who"])
    groups = fits[-1][-1].splitter.groups
    splits = [split for _, split, _ in stops[-4:]]
    assert not any(np.isin(groups[test], groups[train]).any() for train, test in splits)
    assert len(np.unique(groups[np.concatenate([test for _, test in splits])])) == 16


def test_with_time_the_latest_rows_stop_the_training_and_are_then_learnt(con, calls, monkeypatch):
    monkeypatch.setattr(training, "MAX_ROUNDS", 12)
    context = """SELECT DATE '2024-01-01' + range::INT AS day, range % 5 AS x,
        if(range >= 110 AND range % 2 = 0, 'new', 'old') AS shop,
        x + 9.5 * (shop = 'new')::INT AS label FROM range(120)"""
    query = "SELECT DATE '2024-05-01' AS day, 2 AS x, unnest(['new', 'old']) AS shop"
    fits, stops = calls(neural.NeuralModel, "_fit"), calls(training.Trainer, "stop_early")
    new, old = predict_one(con, context, query, "mlp", time_col="day")
    time, (train, test) = fits[-1][-1].splitter.time, stops[-1][1]
    assert time[train].max() < time[test].min() and time[test].max() == time.max()
    assert new - old > 5


def leaves(value):
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


@pytest.mark.parametrize("model", MODELS)
def test_a_predictor_is_rebuilt_from_plain_data(con, model, briefly, calls):
    make_tables(con, classes=0)
    asked = calls(NeuralPredictor, "predict")
    found = predict_one(con, model=model)
    [(predictor, inputs)] = asked
    assert {type(leaf) for leaf in leaves(predictor)} == {str, int, float, np.ndarray}
    rebuilt = replace(predictor)
    assert "networks" not in vars(rebuilt)
    np.testing.assert_array_equal(rebuilt.predict(inputs).values[:, 0], found)


@pytest.mark.parametrize(("seed", "model"), list(enumerate(MODELS)))
def test_any_readable_table_is_predicted_row_by_row(con, seed, model, briefly):
    rng = random.Random(seed)
    for rows, columns in ((12, 3), (40, 1), (60, 30)):
        cells = [*rng.choices(READABLE, k=columns), rng.choice(LABELS)]
        con.execute(f"CREATE OR REPLACE TABLE context AS {table(rng, cells, rows, [0, 0, 3])}")
        con.execute(f"CREATE OR REPLACE TABLE query AS {table(rng, cells, 6, [0, 3, 9])}")
        found = predict_one(con, model=model).astype(float)
        assert len(found) == 6 and np.isfinite(found).all()
        last = predict_one(con, query="FROM query OFFSET 5", model=model).astype(float)
        np.testing.assert_allclose(last, found[5:], rtol=1e-4, atol=1e-5)


def test_two_rows_and_many_classes(con, briefly):
    two = "SELECT range AS x, range = 1 AS label FROM range(2)"
    np.testing.assert_allclose(predict_one(con, two, two, "tabnet").sum(1), 1)
    many = "SELECT 'k' || 10 + range % 40 AS x, x || '!' AS label FROM range(400)"
    found = predict_one(con, many, f"{many} LIMIT 40", "mlp")
    assert np.mean(found.argmax(1) == np.arange(40)) > 0.9


def test_too_little_memory_and_a_missing_package_are_explained(con, monkeypatch):
    make_tables(con)
    sql = call("AI_PREDICT", "saint", "context", "query")
    monkeypatch.setattr(neural, "HOST_BYTES_A_CELL", memory.free_bytes())
    refused(con, sql, "Training on 80 rows", "Lower max_context")
    monkeypatch.setattr(
        "tabfm_sql.runtime.extras.find_spec", lambda name: None if "rtdl" in name else name
    )
    refused(con, sql, "'saint'", "pip install 'tabfm-sql[deep]'")
    absent = con.sql("SELECT list(name) FROM AI_MODELS() WHERE NOT installed").fetchall()
    assert absent == [(MODELS,)]
