"""The actor: it holds weights and encoded contexts on one GPU, or on a share of a node's CPUs."""

from __future__ import annotations

import hashlib
import os
from typing import Any, NamedTuple

import numpy as np
import ray

from tabfm_sql import settings
from tabfm_sql.cluster import weights
from tabfm_sql.models.tabfm.backend import MemberInputs, Scorer
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.local_backend import LocalBackend
from tabfm_sql.runtime.cache import PREDICTORS, cache_size
from tabfm_sql.runtime.cancellation import interrupt, work_for
from tabfm_sql.runtime.watch import watched
from tabfm_sql.version import __version__


class EncodeRequest(NamedTuple):
    """All that is needed to encode a context for some members."""

    weights: str  # see weights.name_of
    task: str
    precision: str
    inputs: MemberInputs

    def sha256(self) -> str:
        layout = [(part.dtype.str, part.shape) for part in self.inputs]
        digest = hashlib.sha256(repr((*self[:3], layout)).encode())
        for part in self.inputs:
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()


class _NotHeldError(Exception):
    pass


class Worker:
    """No method lists the contexts or returns their rows, and only its hash leads to one."""

    def __init__(self, device: str, share_of_node: float) -> None:
        budget = int(cache_size() * share_of_node) if settings.cache_size() is None else None
        settings.configure(device, budget)
        self._tickets: set[str] = set()

    def status(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "device": settings.device(),
            "pid": os.getpid(),
            "contexts_encoded": PREDICTORS.builds,
            "calls_running": len(self._tickets),
        }

    def has_weights(self, name: str) -> bool:
        return weights.is_kept(name)

    def keep_weights(self, name: str, pieces: list[Any]) -> None:
        weights.keep(name, map(ray.get, pieces))

    def score(
        self, ticket: str, sha256: str, x: np.ndarray, context: EncodeRequest | None = None
    ) -> np.ndarray | None:
        """`Scorer.score` for the context with that hash. None if it is neither held nor given."""

        def work() -> Any:
            work_for(ticket)
            # The hash of a context that is given is never taken on trust.
            key = context.sha256() if context else sha256
            try:
                encoded = PREDICTORS.get(key, lambda: _encode(context))
            except _NotHeldError:
                return None
            return encoded.score(x.copy())

        self._tickets.add(ticket)
        try:
            scores: np.ndarray | None = watched(work)
        finally:
            self._tickets.discard(ticket)
        return scores

    def stop(self, ticket: str) -> None:
        interrupt(ticket)


def _encode(context: EncodeRequest | None) -> Scorer:
    if context is None:
        raise _NotHeldError
    checkpoint = Checkpoint.open(weights.folder_of(context.weights), context.task)
    # Ray's arrays are read-only, which torch does not allow for.
    inputs = MemberInputs(*(part.copy() for part in context.inputs))
    return LocalBackend().encode(checkpoint, context.precision, inputs)
