"""Runs the network in this process. torch is imported only once a context is encoded."""

from __future__ import annotations

from dataclasses import dataclass

from tabfm_sql.models.openmp import import_torch
from tabfm_sql.models.tabfm.backend import MemberInputs, Scorer
from tabfm_sql.models.tabfm.checkpoint import Checkpoint


@dataclass(frozen=True)
class LocalBackend:
    def encode(self, checkpoint: Checkpoint, precision: str, context: MemberInputs) -> Scorer:
        import_torch()
        from tabfm_sql.models.tabfm.encoded import EncodedContext

        return EncodedContext(checkpoint, precision, context)
