"""Checkpoint folders: Google's layout loads, and a damaged one is refused by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SMALL, call, make_tables, predict, random_checkpoint, refused
from safetensors.torch import load_file, save_file
from tabfm.src.pytorch.model import TabFM as GoogleTabFM

from tabfm_sql.models.registry import MINI, NAMED
from tabfm_sql.models.tabfm import loading, precision
from tabfm_sql.models.tabfm.config import Config
from tabfm_sql.models.tabfm.network import TabFM
from testkit.reference import SHAPES, STORED_AS, load_reference, reference_predict


@pytest.fixture
def folder(con, random_model, tmp_path):
    make_tables(con)
    return shutil.copytree(random_model, tmp_path / "it's a model")


def edit_config(folder, **changes):
    path = folder / "classification" / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({name: v for name, v in config.items() if v is not None}))


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_the_network_has_the_names_shapes_and_size_of_googles_checkpoints(version, task):
    config = SHAPES[version] | {"is_classifier": task == "classification"}
    with torch.device("meta"):
        ours, theirs = TabFM(Config(**config)).state_dict(), GoogleTabFM(**config).state_dict()
    assert {name: t.shape for name, t in ours.items()} == {n: t.shape for n, t in theirs.items()}
    stored = sum(t.numel() for t in ours.values()) * getattr(torch, STORED_AS[version]).itemsize
    header = NAMED[f"tabfm-{version}"].source.sizes[task] - stored
    assert 100 * len(ours) < header < 150 * len(ours)


def test_one_tasks_folder_and_the_older_config_load(con, folder):
    expected = predict(con, model=str(folder))
    edit_config(folder, is_classifier=None, task="classification", model_type="tabfm", version="1")
    np.testing.assert_array_equal(predict(con, model=str(folder / "classification")), expected)


def test_weights_stay_resident_until_their_file_changes(con, folder):
    def networks():
        return [n for p, n in loading.RESIDENT.items() if folder in p.checkpoint.weights.parents]

    before, [network] = predict(con, model=str(folder)), networks()
    predict(con, model=str(folder), seed=1)
    assert networks() == [network]
    path = folder / "classification" / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    weights["icl_predictor.decoder.layers.1.weight"] *= -1
    save_file(weights, path)
    assert np.abs(predict(con, model=str(folder)) - before).max() > 0.01
    assert len(networks()) == 1


def test_weights_too_large_to_copy_are_used_from_the_file(con, folder, random_model, monkeypatch):
    expected = predict(con, model=random_model)
    monkeypatch.setattr(loading, "MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(precision, "SMALL_WEIGHT", 0)  # so that oneDNN reads them, as large ones
    np.testing.assert_allclose(predict(con, model=str(folder)), expected, atol=1e-5)


def test_weights_stored_in_bf16_load(con, tmp_path):
    random_checkpoint(tmp_path, SMALL, ["classification"], "bfloat16")
    expected = reference_predict(
        load_reference(tmp_path, "classification", "float32"), *make_tables(con), members=4
    )
    np.testing.assert_allclose(predict(con, model=str(tmp_path)), expected, atol=1e-4)


def test_bf16_has_at_most_half_the_error_of_googles_bf16(con):
    tables = make_tables(con, context=100, query=100)
    exact = predict(con, precision="fp32", n_ensembles=1)
    ours = np.abs(predict(con, precision="bf16", n_ensembles=1) - exact).mean()
    network = load_reference(MINI.source.root, "classification", "bfloat16")
    assert 0 < ours <= np.abs(reference_predict(network, *tables, members=1) - exact).mean() / 2
    np.testing.assert_array_equal(predict(con, n_ensembles=1), exact)  # too narrow to gain by it


@pytest.mark.parametrize("stored", ["bfloat16", "float32"])
def test_bf16_has_no_more_than_googles_error_with_every_block_narrowed(con, tmp_path, stored):
    random_checkpoint(tmp_path, SMALL | {"embed_dim": 128}, ["classification"], stored)
    tables = make_tables(con, context=40, query=40)
    exact, narrow = (predict(con, model=str(tmp_path), precision=p) for p in ("fp32", "bf16"))
    rough = reference_predict(load_reference(tmp_path, "classification", "bfloat16"), *tables, 4)
    assert 0 < np.abs(narrow - exact).mean() <= np.abs(rough - exact).mean()


def truncate(folder):
    path = folder / "classification" / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def swap_tasks(folder):
    shutil.rmtree(folder / "classification")
    (folder / "regression").rename(folder / "classification")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (truncate, ["model.safetensors", "cut short"]),
        (swap_tasks, ["config.json", "for regression"]),
        (lambda f: shutil.rmtree(f / "classification"), ["classification/model.safetensors"]),
        (lambda f: (f / "classification" / "config.json").unlink(), ["config.json"]),
        (lambda f: (f / "classification" / "config.json").write_text("{"), ["config.json"]),
        (lambda f: edit_config(f, icl_num_blocks=4), ["does not match", "blocks.3"]),
        (lambda f: edit_config(f, col_nhead=0), ["col_nhead"]),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(con, folder, damage, words):
    damage(folder)
    refused(con, call("AI_PREDICT", str(folder), "context", "query"), str(folder), *words)


def test_a_pickle_is_never_loaded(con, folder):
    Path(folder / "classification" / "model.safetensors").rename(folder / "pytorch_model.bin")
    refused(con, call("AI_PREDICT", str(folder), "context", "query"), "model.safetensors")


def test_without_external_access_no_folder_is_read_and_nothing_downloaded(con, folder, monkeypatch):
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "1")
    con.execute("SET enable_external_access = false")
    for model in (str(folder), "hf://owner/repo", "tabfm"):
        refused(con, call("AI_PREDICT", model, "context", "query"), "enable_external_access")
    assert len(predict(con)) == 20
