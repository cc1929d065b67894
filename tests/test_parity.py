"""Through SQL, the same checkpoint, seed and members give what Google's package gives."""

from functools import cache

import numpy as np
import pytest
from helpers import make_tables, predict
from sklearn.preprocessing import PowerTransformer

from tabfm_sql.models.registry import MINI
from tabfm_sql.models.tabfm import encoded, ops
from tabfm_sql.models.tabfm.yeo_johnson import best_powers
from testkit.reference import load_reference, reference_predict

reference = cache(load_reference)
TRAINED = str(MINI.source.root)  # by its name, it would level off beyond the context's range


def assert_parity(con, model, context, query, members, seed=42):
    classify = context["label"].dtype != float
    network = reference(model, "classification" if classify else "regression", "float32")
    expected = reference_predict(network, context, query, members, seed)
    found = predict(con, model=model, n_ensembles=members, seed=seed, precision="fp32")
    unit = 1 if classify else context["label"].std()
    assert np.ptp(expected, axis=0).max() > 100 * 1e-4 * unit, "rows too alike to show an error"
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * unit)


@pytest.mark.parametrize("columns", [1, 3, 6, 40])
@pytest.mark.parametrize("classes", [3, 0])
@pytest.mark.parametrize(
    ("trained", "members"), [(False, 1), (False, 2), (False, 5), (False, 32), (True, 1), (True, 5)]
)
def test_parity(con, random_model, trained, classes, members, columns):
    context, query = make_tables(con, 36, 10, columns, classes, seed=members + columns)
    assert_parity(con, TRAINED if trained else random_model, context, query, members)


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (10, 7)])
def test_parity_for_other_seeds_and_class_counts(con, random_model, classes, seed):
    assert_parity(con, random_model, *make_tables(con, classes=classes), members=4, seed=seed)


def test_parity_when_every_stage_is_tiled(con, random_model, monkeypatch):
    monkeypatch.setattr(ops, "TILE_TOKENS", 97)
    monkeypatch.setattr(ops, "TILE_SCORES", 1)
    monkeypatch.setitem(encoded.BATCH_NUMBERS, "cpu", 5000)
    assert_parity(con, random_model, *make_tables(con, 150, 60, seed=99), members=3)


def test_parity_for_a_tiled_context_with_fewer_rows_than_inducing_vectors(con, monkeypatch):
    monkeypatch.setattr(ops, "TILE_TOKENS", 50)
    assert_parity(con, TRAINED, *make_tables(con, 20, 10, seed=98), members=1)


@pytest.mark.parametrize("seed", range(4))
def test_yeo_johnson_powers_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(int(rng.choice([12, 200, 3000])), 8))
    z[:, 1:4] = np.exp(z[:, 1:4] * [0.3, 1, 2.5]) * [1, -1, 1]
    z[:, 4], z[:, 5] = z[:, 4] > 0.5, np.maximum(z[:, 5] - np.sort(z[:, 5])[-4], 0)
    z[:, 6] = np.round(z[:, 6])
    z = (z - z.mean(0)) / z.std(0)
    expected = PowerTransformer().fit(z).lambdas_
    np.testing.assert_allclose(best_powers(z), expected, rtol=1e-4, atol=1e-5)
