"""'chronos-2' beside its own package: on small random weights, and on the real ones if pulled."""

import sys
from pathlib import Path

import numpy as np
import pytest
from forecasts import forecast, series_call, store_daily, weekly_sales
from helpers import refused
from huggingface_hub import constants

from tabfm_sql.models.adapters.chronos import CHRONOS

REAL = CHRONOS.source.cached("model.safetensors")
REAL_CACHE = constants.HF_HUB_CACHE
LEVELS = [tenths / 10 for tenths in range(1, 10)]


@pytest.fixture
def random_weights():
    """Where a download would have put them. No branch points there, so only a pin finds them."""
    import torch
    from chronos import Chronos2Model
    from chronos.chronos2 import Chronos2CoreConfig

    patches = dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 8)
    config = Chronos2CoreConfig(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    config.initializer_factor, config.chronos_pipeline_class = 1.0, "Chronos2Pipeline"
    config.chronos_config = {"context_length": 256, "quantiles": LEVELS, **patches}
    config.chronos_config["use_reg_token"] = True
    repo = Path(constants.HF_HUB_CACHE, "models--amazon--chronos-2")
    folder = repo / "snapshots" / CHRONOS.source.revision
    torch.manual_seed(0)
    Chronos2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture
def real_weights(monkeypatch):
    if not REAL:
        pytest.skip("run `tabfm-sql pull chronos-2` first")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", REAL_CACHE)
    return REAL.parent


@pytest.mark.parametrize("weights", ["random_weights", "real_weights"])
def test_forecasts_with_covariates_are_those_of_the_package(con, request, weights):
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained(str(request.getfixturevalue(weights)))
    rng = np.random.default_rng(0)
    price, offer = rng.uniform(2, 3, (2, 47)), rng.choice(["none", "leaflet", "tv"], (2, 47))
    y = weekly_sales(2, 47) / price * (1 + (offer == "tv")) - 5000
    y[0, 20] = np.nan
    store_daily(con, "whole", y=y, price=price, offer=offer)
    con.execute("""
        CREATE TABLE history AS FROM whole WHERE t < '2024-02-10' AND dayofyear(t) > 9 * id;
        CREATE TABLE plan AS SELECT * EXCLUDE (y) FROM whole WHERE t >= '2024-02-10'""")
    history, plan = con.table("history").df(), con.table("plan").df()
    for covariates in (True, False):
        options = {"future": "plan"} if covariates else {}
        found = forecast(con, model="chronos-2", series_by="id", horizon=7, **options)
        given = (history, plan) if covariates else (history[["id", "t", "y"]], None)
        expected = pipeline.predict_df(*given, "id", "t", "y", 7, LEVELS)
        mean = expected["predictions"]
        ours = [found[f"predicted_y{part}"] for part in ("", "_lower", "_upper")]
        theirs = [mean, np.minimum(expected["0.1"], mean), np.maximum(expected["0.9"], mean)]
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.std(y[1]))


def test_it_predicts_no_tables_and_names_its_extra(con, monkeypatch):
    store_daily(con, y=weekly_sales(1, 20))
    refused(con, "AI_PREDICT('chronos-2', history, history, label_col := 'y')", "AI_FORECAST")
    monkeypatch.setitem(sys.modules, "chronos", None)
    refused(con, series_call(model="chronos-2"), "tabfm-sql[chronos]")
