"""TabPFN, TabICL and Kumo-Tabular, on small random checkpoints that their own packages make."""

import os
import socket
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import call, make_tables, predict, refused
from huggingface_hub import constants
from test_hub import hub  # noqa: F401

from tabfm_sql import cli
from tabfm_sql.models.adapters.packaged import KUMO, KUMO_SMALL, TABICL, TABPFN
from testkit.calls import store

pytestmark = pytest.mark.usefixtures("empty_cache")
EXACT = {"n_ensembles": 2, "precision": "fp32"}
TINY_KUMO = {
    "cell_channels": 32,
    "icl_channels": 128,
    "num_embedding_layers": 1,
    "num_icl_layers": 2,
    "num_inducing_points": 4,
}


def randomised(network):
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    return network.state_dict()


def write_tabicl(folder):
    from tabicl._model.tabicl import TabICL

    for file, classes in ((TABICL.classifier, 10), (TABICL.regressor, 0)):
        config = {"max_classes": classes, "num_quantiles": 9, "embed_dim": 16, "col_num_inds": 4}
        for stage in ("col", "row", "icl"):
            config |= {f"{stage}_num_blocks": 1, f"{stage}_nhead": 2}
        torch.save({"config": config, "state_dict": randomised(TabICL(**config))}, folder / file)


def write_tabpfn(folder, classes=10):
    from tabpfn.architectures.tabpfn_v3_5 import TabPFNV3p5Config, get_architecture
    from tabpfn.checkpoint import save_as_safetensors
    from tabpfn.inference_config import InferenceConfig
    from tabpfn.preprocessing import PreprocessorConfig

    sizes = {"embed_dim": 16, "nlayers": 1, "icl_num_heads": 2, "feat_agg_num_cls_tokens": 2}
    for stage in ("dist_embed", "feat_agg"):
        sizes |= {f"{stage}_num_blocks": 1, f"{stage}_num_heads": 2}
    config = TabPFNV3p5Config(max_num_classes=classes, num_buckets=50, **sizes)
    steps = [PreprocessorConfig("none", categorical_name="ordinal")]
    checkpoint = {
        "architecture_name": "tabpfn_v3_5",
        "config": asdict(config),
        "inference_config": asdict(
            InferenceConfig(PREPROCESS_TRANSFORMS=steps, MAX_NUMBER_OF_CLASSES=classes)
        ),
        "state_dict": randomised(get_architecture(config)),
    }
    save_as_safetensors(checkpoint, folder / TABPFN.classifier)


def write_kumo(folder, model, size):
    """With the tensors' names in the published files, which the package changes as it loads."""
    from sdm.models import KumoTabular

    networks = KumoTabular(size=size, pretrained=False).models
    (folder / size).mkdir()
    for task, file in (("classification", model.classifier), ("regression", model.regressor)):
        state = randomised(networks[task])
        old = {key.replace(".query_scaling.", ".sdpa.query_scaling."): state[key] for key in state}
        torch.save(old, folder / file)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    from sdm.models.kumo.tabular.model import MODEL_KWARGS

    folder = tmp_path_factory.mktemp("packaged")
    with torch.random.fork_rng(), pytest.MonkeyPatch.context() as patch:
        torch.manual_seed(0)
        write_tabicl(folder)
        write_tabpfn(folder)
        for model, size in ((KUMO, "large"), (KUMO_SMALL, "small")):
            patch.setitem(MODEL_KWARGS, size, MODEL_KWARGS[size] | TINY_KUMO)
            write_kumo(folder, model, size)
        yield folder


@pytest.fixture
def prior_labs(monkeypatch):
    """Stands in for the package's question to Prior Labs, whether the licence was accepted."""
    from tabpfn import browser_auth
    from tabpfn.errors import TabPFNLicenseError

    account = SimpleNamespace(has_accepted=True, may_prompt=[])

    def ask(hf_repo_id):
        account.may_prompt.append("TABPFN_NO_BROWSER" not in os.environ)
        if not account.has_accepted:
            raise TabPFNLicenseError

    monkeypatch.delenv("TABPFN_NO_BROWSER", raising=False)
    monkeypatch.setattr(browser_auth, "ensure_license_accepted", ask)
    return account


@pytest.fixture
def served(hub, checkpoints, prior_labs):  # noqa: F811
    hub.folder = checkpoints
    return hub


def test_only_tabpfn_asks_for_acceptance(con, served):
    listed = "SELECT name, commercial_use, downloaded FROM AI_MODELS() WHERE name ~ 'tab(pfn|icl)'"
    assert con.sql(listed).fetchall() == [("tabpfn", False, False), ("tabicl", True, False)]
    refused(con, "AI_PREDICT('tabpfn', context, query)", "pull tabpfn --accept-license")
    assert cli.main(["pull", "tabpfn"]) == 1 and served.requests == []
    assert cli.main(["pull", "tabpfn", "--accept-license"]) == cli.main(["pull", "tabicl"]) == 0
    assert [downloaded for *_, downloaded in con.sql(listed).fetchall()] == [True, True]


def test_accepting_google_s_licence_does_not_accept_tabpfn_s(con, served, monkeypatch):
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "1")
    refused(con, "AI_PREDICT('tabpfn', context, query)", "TABFM_SQL_ACCEPT_LICENSE=tabpfn")


def test_tabpfn_is_not_fetched_until_its_own_package_agrees(con, served, prior_labs, capsys):
    prior_labs.has_accepted = False
    assert cli.main(["pull", "tabpfn", "--accept-license"]) == 1
    assert "TABPFN_TOKEN" in capsys.readouterr().err
    refused(con, "AI_PREDICT('tabpfn', context, query)", "TABPFN_TOKEN", "`tabfm-sql pull tabpfn`")
    assert served.requests == [] and prior_labs.may_prompt == [True, False]


def test_tabpfn_gets_as_many_classes_as_its_checkpoint_takes_and_categories_as_such(
    con, served, monkeypatch, tmp_path
):
    from tabpfn import TabPFNClassifier

    served.folder = tmp_path
    write_tabpfn(tmp_path, classes=16)
    cli.main(["pull", "tabpfn", "--accept-license"])
    fitted, fit = [], TabPFNClassifier.fit
    monkeypatch.setattr(TabPFNClassifier, "fit", lambda *given: fitted.append(fit(*given)))
    table = (
        "SELECT 'shop ' || range % 41 AS shop, sin(range) AS x, 'c' || hash(range) % 12 AS label "
        "FROM range(205)"
    )
    sql = call("AI_PREDICT", "tabpfn", table, table, n_ensembles=1)
    assert con.sql(f"SELECT max(cardinality(predicted_label_probs)) FROM {sql}").fetchall() == [
        (12,)
    ]
    kinds = sorted(each.modality.name for each in fitted[-1].inferred_feature_schema_.features)
    assert {each.n_classes_ for each in fitted} == {12} and kinds == ["CATEGORICAL", "NUMERICAL"]


@pytest.mark.parametrize("classes", [0, 12])
@pytest.mark.parametrize("model", ["tabpfn", "tabicl", "kumo", "kumo-small"])
def test_once_pulled_they_predict_each_row_alone_with_no_connection_or_file(
    con, served, model, classes, monkeypatch, tmp_path
):
    cli.main(["pull", model, "--accept-license"])
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    monkeypatch.chdir(folder := tmp_path)
    before = [*folder.iterdir()]
    make_tables(con, classes=classes)
    found = predict(con, model=model, **EXACT)
    assert found.shape == ((20, classes) if classes else (20,)) and found.std(0).min() > 0
    alone = predict(con, "FROM context ORDER BY x2", "FROM query LIMIT 1", model, **EXACT)
    np.testing.assert_allclose(alone, found[:1], rtol=1e-4, atol=1e-4)
    sql = call("AI_PREDICT", model, "context", "query", provenance=True, **EXACT)
    [(record,), *_] = con.sql(f"SELECT predicted_label_provenance FROM {sql}").fetchall()
    assert len(record["weights_sha256"]) == 64
    assert connections == [] and [*folder.iterdir()] == before


@pytest.mark.parametrize("model", ["tabpfn", "tabicl", "kumo"])
def test_faults_are_refused_with_the_command_to_run(con, served, model, monkeypatch, capsys):
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "tabfm, tabpfn")
    sql = call("AI_PREDICT", model, "context", "query")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        refused(con, sql, f"`tabfm-sql pull {model}`")
    cli.main(["pull", model, "--task", "classification"])
    with open(capsys.readouterr().out.strip(), "r+b") as file:
        file.truncate(9000)
    refused(con, sql, "damaged", f"pull {model} --again")
    assert cli.main(["pull", model, "--again"]) == 0
    monkeypatch.setattr("tabfm_sql.runtime.extras.find_spec", lambda _: None)
    refused(con, sql, f"pip install 'tabfm-sql[{model}]'")


@pytest.mark.parametrize("classes", [0, 3, 12])
def test_kumo_gives_what_its_package_gives_for_a_data_frame(con, served, classes, monkeypatch):
    import sdm

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(9, 3, 70), "shop": rng.choice([*"abcd"], 70)})
    table.loc[[5, 66], "x"], table.loc[67, "shop"] = np.nan, "new"
    table["label"] = [f"c{10 + at % classes}" for at in range(70)] if classes else rng.random(70)
    context, query = table[:60], table[60:]
    store(con, context=context, query=query)
    found = predict(con, model="kumo-small", seed=7, **EXACT)

    def tensor(frame):
        return sdm.TableTensor.from_pandas(frame, sdm.infer_stypes(frame))

    task = "classification" if classes else "regression"
    file = KUMO_SMALL.paths[task]
    monkeypatch.setattr("sdm.models.kumo.tabular.model.download_checkpoint", lambda **_: file)
    sides = context[["x", "shop"]], context[["label"]], query[["x", "shop"]]
    expected = sdm.models.KumoTabular(task, "small")(
        *map(tensor, sides), num_estimators=2, generator=torch.Generator().manual_seed(7)
    ).to_pandas()
    expected = expected.sort_index(axis=1) if classes else expected.mean(axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_kumo_refuses_a_context_that_will_not_fit(con, served, monkeypatch):
    monkeypatch.setattr("tabfm_sql.models.adapters.kumo.free_bytes", lambda _: 10**5)
    refused(con, "AI_PREDICT('kumo', context, query)", "80 rows", "memory", "Lower max_context")


def test_xgboost_is_named_only_to_those_who_have_none(con, monkeypatch):
    make_tables(con)
    monkeypatch.setattr("tabfm_sql.runtime.extras.find_spec", lambda _: None)
    refused(con, "AI_PREDICT('xgboost', context, query)", "pip install 'xgboost")


def test_replaced_weights_leave_no_stale_prediction(con, served):
    cli.main(["pull", "tabicl"])
    make_tables(con)
    before = predict(con, model="tabicl", **EXACT)
    write_tabicl(TABICL.paths["classification"].parent)
    assert np.abs(predict(con, model="tabicl", **EXACT) - before).max() > 1e-3
