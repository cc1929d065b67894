"""The deep models train on a GPU, and repeat there."""

import numpy as np
import pytest
import torch
from helpers import make_tables, predict

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("model", "classes", "columns"),
    [("mlp", 0, 1), ("mlp", 3, 6), ("tabnet", 3, 6), ("saint", 0, 6), ("ft-transformer", 3, 6)],
)
def test_each_learns_repeats_and_ignores_batch_mates(
    con, model, classes, columns, empty_cache, monkeypatch
):
    monkeypatch.setenv("TABFM_SQL_DEVICE", "cuda")
    _, query = make_tables(con, context=300, query=100, columns=columns, classes=classes)
    devices, step = set(), torch.optim.AdamW.step

    def record(optimiser):
        devices.update(each.grad.device.type for each in optimiser.param_groups[0]["params"])
        return step(optimiser)

    monkeypatch.setattr(torch.optim.AdamW, "step", record)
    found = predict(con, model=model, n_ensembles=1)
    assert devices == {"cuda"}
    if classes:
        assert np.mean(found.argmax(1) == query["label"].str[-1].astype(int)) > 0.55
    else:
        assert np.std(found - query["label"]) < 0.7 * np.std(query["label"])
    alone = predict(con, query="FROM query LIMIT 1", model=model, n_ensembles=1)
    np.testing.assert_allclose(alone, found[:1], rtol=1e-5, atol=1e-5)
    empty_cache()
    torch.rand(1, device="cuda")  # moves the global generator
    again = predict(con, "FROM context ORDER BY x0", model=model, n_ensembles=1)
    np.testing.assert_array_equal(again, found)
