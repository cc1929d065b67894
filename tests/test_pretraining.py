"""The prior and the training command."""

import numpy as np
import pytest
import torch
from helpers import make_tables, predict
from safetensors.torch import load_file

from tabfm_sql.models.tabfm.ops import rms_norm
from tabfm_sql.pretraining import batches, train
from tabfm_sql.pretraining.prior import sample_tables


@pytest.mark.parametrize("classify", [True, False])
def test_the_prior_gives_usable_tables(classify):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rows, width = int(rng.integers(24, 90)), int(rng.integers(1, 25))
        x, labels, is_category = next(sample_tables(rng, rows, 10, width, classify))
        assert x.shape == (rows + 10, width) and is_category.shape == (width,)
        assert np.isfinite(x).all() and np.isfinite(labels).all()
        shown = labels[:rows, 0]
        if classify:
            assert 1 <= shown.max() <= 9 and set(shown) == set(range(shown.max() + 1))
        else:
            assert shown.std() == pytest.approx(1, abs=1e-3)


def test_a_resumed_run_equals_an_unbroken_one_and_predicts(con, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "LANES", [{40: 3, 30: 5}] * 3)
    options = ["--steps", "5", "--cells", "1000", "--device", "cpu"]
    train.main([str(tmp_path / "whole"), *options])
    for pause in ("1", "4"):  # on each side of the fork
        train.main([str(tmp_path / "paused"), *options, "--pause-at", pause])
    with pytest.raises(SystemExit, match="same options"):
        train.main([str(tmp_path / "paused"), "--steps", "6"])
    train.main([str(tmp_path / "paused"), *options])

    for task, classes in (("classification", 2), ("regression", 0)):
        whole, paused = (
            load_file(tmp_path / run / task / "model.safetensors") for run in ("whole", "paused")
        )
        torch.testing.assert_close(whole, paused, atol=1e-5, rtol=0)
        _, query = make_tables(con, 150, 100, columns=3, classes=classes)
        found = predict(con, model=str(tmp_path / "whole")).reshape(100, -1)[:, -1]
        assert np.corrcoef(found, query["label"].rank())[0, 1] > 0.5


def test_the_norms_own_gradient_is_the_true_one():
    torch.manual_seed(0)
    x, gain = torch.randn(3, 5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    pull = torch.randn(3, 5, 8)
    expected = torch.autograd.grad(torch.rms_norm(x, [8], gain, 1e-6), (x, gain), pull)
    torch.testing.assert_close(torch.autograd.grad(rms_norm(x, gain), (x, gain), pull), expected)
