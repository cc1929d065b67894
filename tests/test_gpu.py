"""On a GPU, SQL gives what it gives on the CPU: also when memory or fp16's range runs out."""

import numpy as np
import pytest
import torch
from helpers import SMALL, make_tables, predict, random_checkpoint
from safetensors.torch import load_file, save_file

from tabfm_sql.models.tabfm import encoded, loading, ops
from tabfm_sql.models.tabfm.network import Memory

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _on_gpu(_own_settings, monkeypatch):
    monkeypatch.setenv("TABFM_SQL_DEVICE", "cuda")


@pytest.fixture
def on_cpu(con, monkeypatch, empty_cache):
    def run(**options):
        with monkeypatch.context() as patch:
            patch.setenv("TABFM_SQL_DEVICE", "cpu")
            return predict(con, precision="fp32", **options)

    return run


@pytest.mark.parametrize(("classes", "rows", "columns"), [(3, 300, 6), (0, 40, 140)])
@pytest.mark.parametrize(("precision", "within"), [("fp32", 1e-4), ("auto", 0.01), ("bf16", 0.05)])
def test_the_gpu_agrees_with_the_cpu(con, on_cpu, classes, rows, columns, precision, within):
    context, _ = make_tables(con, rows, 150, columns, classes)
    unit = 1 if classes else context["label"].std()
    np.testing.assert_allclose(predict(con, precision=precision), on_cpu(), atol=within * unit)


def test_without_triton(con, on_cpu, monkeypatch):
    monkeypatch.setattr(ops, "triton_kernels", lambda: None)
    make_tables(con)
    np.testing.assert_allclose(predict(con), on_cpu(), atol=0.01)


def test_replayed_passes_answer_for_their_own_rows_and_context(con, on_cpu):
    for seed in range(2):
        make_tables(con, seed=seed)
        expected = on_cpu()
        for row in range(5):
            found = predict(con, query=f"FROM query LIMIT 2 OFFSET {row}")
            np.testing.assert_allclose(found, expected[row : row + 2], atol=0.01)
        for _ in range(3):
            np.testing.assert_allclose(predict(con), expected, atol=0.01)
        (recordings,) = encoded.RECORDED.values()
        assert sorted(recordings) == [16, 32] and all(recordings.values())


def test_weights_that_overflow_fp16(con, on_cpu, tmp_path):
    path = random_checkpoint(tmp_path, SMALL) / "classification" / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    weights["icl_predictor.tf_icl.blocks.0.linear1.weight"] *= 1e6
    save_file(weights, path)
    make_tables(con)
    model = str(tmp_path)
    np.testing.assert_allclose(predict(con, model=model), on_cpu(model=model), atol=0.05)


def test_running_out_of_memory_leads_to_smaller_tiles(con, empty_cache):
    make_tables(con, 2000, 2000, 60)
    expected = predict(con, n_ensembles=8)
    empty_cache()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 3e8
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        np.testing.assert_allclose(predict(con, n_ensembles=8), expected, atol=0.005)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_members_that_do_not_fit_wait_in_ram(con, empty_cache, monkeypatch):
    make_tables(con, 2000, 50)
    expected = predict(con)
    empty_cache()
    moves, move = [], Memory.to
    monkeypatch.setattr(encoded, "free_bytes", lambda device: 0)
    monkeypatch.setattr(loading, "free_bytes", lambda device: 5 * 10**7)
    monkeypatch.setattr(Memory, "to", lambda held, to: moves.append(to.type) or move(held, to))
    np.testing.assert_allclose(predict(con), expected, atol=0.005)
    assert moves == ["cpu"] * 4 + ["cuda"] * 4
