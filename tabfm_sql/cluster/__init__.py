"""Runs the TabFM network on a Ray cluster. Everything around the network stays in the caller.

`connection` joins the cluster, `team` finds or starts its workers, `remote` splits a context and
its query rows among them, and `worker` is what runs there.
"""


def release() -> None:
    """Ends the cluster's workers, which frees their GPUs and drops the contexts that they hold."""
    from tabfm_sql.cluster.team import dismiss

    dismiss()
