"""Google's package as the yardstick, and random checkpoints that both it and we can load."""

from __future__ import annotations

import json
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

_BOTH = {
    "max_classes": 10,
    "col_num_blocks": 3,
    "col_nhead": 4,
    "col_num_inds": 256,
    "row_num_blocks": 3,
    "row_nhead": 8,
    "row_num_cls": 8,
    "icl_num_blocks": 24,
    "icl_nhead": 8,
    "ff_factor": 4,
    "feature_group_size": 3,
    "num_freq": 32,
}
SHAPES = {
    "1.1": _BOTH | {"embed_dim": 128, "decoder_hidden": 2048},
    "1.0": _BOTH | {"embed_dim": 256, "decoder_hidden": None},
}
STORED_AS = {"1.1": "bfloat16", "1.0": "float32"}


def random_checkpoint(
    folder: Path, shape: dict, tasks=("classification", "regression"), dtype: str = "float32"
) -> Path:
    """Random weights under the names and shapes that Google's own class has."""
    import torch
    from safetensors.torch import save_file
    from tabfm.src.pytorch.model import TabFM

    for task in tasks:
        if (folder / task / "config.json").exists():
            continue
        config = shape | {"is_classifier": task == "classification"}
        torch.manual_seed(0)
        weights = TabFM(**config).state_dict()
        for name, tensor in weights.items():
            # Google's class starts several of these at zero, which would make all rows alike.
            if "fourier" in name or name.endswith(("ind_vectors", "cls_tokens", "per_dim_scale")):
                tensor.normal_()
            elif name.endswith("rope.freqs"):
                tensor.mul_(torch.rand_like(tensor) + 0.5)
            elif tensor.ndim == 1 and name.endswith("weight"):
                tensor.uniform_(0.7, 1.3).mul_(0.3 if "post_" in name else 1)
            elif "in_linear" in name or "decoder" in name:
                tensor.mul_(3 if tensor.ndim == 2 else 0.3)
            elif "y_e" not in name:
                tensor.mul_(1.7 if tensor.ndim == 2 else 0.1)
        weights["cls_tokens"].mul_(0.2)
        (folder / task).mkdir(parents=True, exist_ok=True)
        stored = {name: tensor.to(getattr(torch, dtype)) for name, tensor in weights.items()}
        save_file(stored, folder / task / "model.safetensors")
        (folder / task / "config.json").write_text(json.dumps(config))
    return folder


def load_reference(folder: Path | str, task: str, dtype: str, device: str = "cpu"):
    import torch
    from tabfm import tabfm_v1_0_0_pytorch

    with redirect_stdout(None):
        return tabfm_v1_0_0_pytorch.load(
            task, str(folder), device=device, dtype=getattr(torch, dtype), use_cache=False
        )


def reference_predict(
    network,
    context: pd.DataFrame,
    query: pd.DataFrame,
    members: int,
    seed: int = 42,
    ensemble: bool = False,
) -> np.ndarray:
    """[rows, classes] probabilities in the classes' sorted order, or [rows] amounts."""
    from tabfm import TabFMClassifier, TabFMRegressor

    kind = TabFMClassifier if network.is_classifier else TabFMRegressor
    make = kind.ensemble if ensemble else kind
    model = make(network, n_estimators=members, random_state=seed, cat_encoder_mode="alphabetical")
    features = context.drop(columns="label")
    model.fit(features, context["label"].to_numpy())
    predict = model.predict_proba if network.is_classifier else model.predict
    return predict(query[features.columns])


def mixed_table(rows: int, columns: int, classes: int, seed: int = 0) -> pd.DataFrame:
    """Numbers, categories, dates and booleans with gaps. No classes means regression."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, columns))
    kinds = [
        lambda v: v * 12 + 40,
        lambda v: np.array(["north", "East", "south", "west"])[np.digitize(v, [-1, 0, 0.7])],
        lambda v: np.exp(v),
        lambda v: v > 0.8,
        lambda v: np.round(v * 3),
    ]
    table = pd.DataFrame({f"x{j}": kinds[j % len(kinds)](z[:, j]) for j in range(columns)})
    if columns > 5:
        table["x5"] = pd.Timestamp("2021-06-01") + pd.to_timedelta(np.round(z[:, 5] * 400), "D")
    for name in table.columns[table.dtypes != np.dtype(bool)]:
        table[name] = table[name].mask(rng.random(rows) < 0.06)
    signal = np.sin(z[:, 0] * 1.5) + z[:, 1:4].sum(1) * 0.6 + rng.normal(size=rows) * 0.2
    table["label"] = signal * 50 + 1000
    if classes:
        table["label"] = "class " + pd.qcut(table["label"], classes, labels=False).astype(str)
    return table
