"""Runs the TabFM network on a Ray cluster. Everything around the network stays in the caller.

`connection` joins the cluster, `worker_group` finds or starts its workers, `remote` splits a
context and its query rows among them, and `worker` is what runs there. Each needs Ray.
"""

from __future__ import annotations

from dataclasses import dataclass

from tabfm_sql.models.tabfm.backend import MemberInputs, Scorer
from tabfm_sql.models.tabfm.checkpoint import Checkpoint


@dataclass(frozen=True)
class ClusterBackend:
    address: str

    def encode(self, checkpoint: Checkpoint, precision: str, context: MemberInputs) -> Scorer:
        from tabfm_sql.cluster.remote import RemoteContext

        return RemoteContext(checkpoint, precision, context)


def release() -> None:
    """Ends the cluster's workers, which frees their GPUs and drops the contexts that they hold."""
    from tabfm_sql.cluster.worker_group import stop_workers

    stop_workers()
