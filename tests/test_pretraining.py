"""The prior and the training command."""

import numpy as np
import pytest
import torch
from helpers import SMALL, make_tables, predict
from safetensors.torch import load_file

from tabfm_sql.models.tabfm.config import Config
from tabfm_sql.models.tabfm.network import TabFM
from tabfm_sql.models.tabfm.ops import rms_norm
from tabfm_sql.pretraining import batches, learner, train
from tabfm_sql.pretraining.prior import sample_tables

ONE_BLOCK_EACH = {"col_num_blocks": 1, "row_num_blocks": 1, "icl_num_blocks": 1}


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


def test_a_network_learns_from_a_random_start_to_read_its_context(monkeypatch):
    """Each table's label is its column or the opposite, which only its context rows can tell."""

    def random_network(classify):
        network = TabFM(Config(**SMALL | ONE_BLOCK_EACH, is_classifier=classify))
        for name, weight in network.state_dict().items():
            if "fourier" in name or name.endswith(("ind_vectors", "cls_tokens")):
                weight.normal_(std=0.3)
        return network

    def batch():
        x = rng.normal(1, size=(12, 24, 1)).astype(np.float32)
        labels = x * rng.choice(np.float32([-1, 1]), (12, 1, 1))
        return batches.Batch(x, labels[:, :16, 0].copy(), labels[:, 16:], np.zeros((12, 1), bool))

    @torch.no_grad()
    def squared_error():
        x, shown, asked, is_category = map(torch.as_tensor, unseen)
        network = pupil.networks["regression"]
        found = network.score(x[:, 16:], network.encode(x[:, :16], shown, is_category))
        return float((found - asked).square().mean() / asked.square().mean())

    monkeypatch.setattr(learner, "initial_network", random_network)
    monkeypatch.setattr(learner, "LANES", [{}])
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    pupil, unseen = learner.Learner(torch.device("cpu")), batch()
    assert squared_error() > 0.8  # without the context, 1 is the least
    for step in range(120):
        pupil.learn([batch()], ["regression"], 2.5e-3 * min(3, (120 - step) / 30))
    assert squared_error() < 0.2


def test_the_norms_own_gradient_is_the_true_one():
    torch.manual_seed(0)
    x, gain = torch.randn(3, 5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    pull = torch.randn(3, 5, 8)
    expected = torch.autograd.grad(torch.rms_norm(x, [8], gain, 1e-6), (x, gain), pull)
    torch.testing.assert_close(torch.autograd.grad(rms_norm(x, gain), (x, gain), pull), expected)
