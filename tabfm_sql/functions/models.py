"""The UDF behind AI_MODELS."""

from __future__ import annotations

import sys

import pyarrow as pa

from tabfm_sql.models.auto.model import Auto
from tabfm_sql.models.base import Model
from tabfm_sql.models.packaged import PackagedModel
from tabfm_sql.models.registry import NAMED
from tabfm_sql.models.tabfm.model import TabFMModel
from tabfm_sql.models.tabfm.sources import TASKS, WEIGHTS, HubRepo
from tabfm_sql.models.trained import TrainedModel, is_installed

State = dict[str, object]  # a column that it lacks is NULL


def models(_: pa.Array) -> list[State]:
    return [
        {"name": name, "license": model.license, "max_context": model.max_context} | _state(model)
        for name, model in list(NAMED.items())
    ]


def _state(model: Model) -> State:
    match model:
        case TabFMModel():
            return _of_checkpoint(model) | {"installed": True}
        case Auto():
            return _state(model.network)
        case PackagedModel():
            files = {path if path.exists() else None for path in model.paths.values()}
            return {
                "commercial_use": not model.source.restricted_as,
                "size_bytes": sum(file.stat().st_size for file in files if file) or None,
                "downloaded": all(files),
                "installed": is_installed(model.name),
            }
        case TrainedModel():
            return {"commercial_use": True, "installed": is_installed(model.package)}
    return {"installed": True}


def _of_checkpoint(model: TabFMModel) -> State:
    # Until torch is imported nothing is loaded, and a listing is no reason to import it.
    loading = sys.modules.get("tabfm_sql.models.tabfm.loading")
    devices = {
        p.checkpoint.weights.parent: str(p.device) for p in list(getattr(loading, "RESIDENT", ()))
    }
    source = model.source
    folders = [source.local(task) for task in TASKS]
    if isinstance(source, HubRepo):
        size = sum(source.sizes.values())
    else:
        size = sum((folder / WEIGHTS).stat().st_size for folder in folders if folder)
    device = next((devices[folder] for folder in folders if folder in devices), None)
    return {
        "commercial_use": not (isinstance(source, HubRepo) and source.restricted_as),
        "size_bytes": size,
        "downloaded": all(folders),
        "loaded": bool(device),
        "device": device,
    }
