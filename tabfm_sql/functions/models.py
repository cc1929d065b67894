"""The UDF behind AI_MODELS."""

from __future__ import annotations

import sys

import pyarrow as pa

from tabfm_sql.models.registry import NAMED
from tabfm_sql.models.tabfm.sources import TASKS, WEIGHTS, HubRepo


def models(_: pa.Array) -> list[tuple[object, ...]]:
    # Until torch is imported nothing is loaded, and a listing is no reason to import it.
    loading = sys.modules.get("tabfm_sql.models.tabfm.loading")
    devices = {
        p.checkpoint.weights.parent: str(p.device) for p in list(getattr(loading, "RESIDENT", ()))
    }
    table: list[tuple[object, ...]] = []
    for name, model in NAMED.items():
        source = model.source
        folders = [source.local(task) for task in TASKS]
        if isinstance(source, HubRepo):
            size = sum(source.sizes.values())
        else:
            size = sum((folder / WEIGHTS).stat().st_size for folder in folders if folder)
        device = next((devices[folder] for folder in folders if folder in devices), None)
        commercial = not (isinstance(source, HubRepo) and source.restricted_as)
        table.append(
            (
                name,
                model.license,
                commercial,
                size,
                model.max_context,
                all(folders),
                bool(device),
                device,
            )
        )
    return table
