"""A context that the cluster's workers hold, split over members and query rows."""

from __future__ import annotations

import threading
import time
import uuid
from typing import Any, NamedTuple

import numpy as np

from tabfm_sql.cluster import weights
from tabfm_sql.cluster.connection import brief, connection, ray
from tabfm_sql.cluster.worker import EncodeRequest
from tabfm_sql.cluster.worker_group import WorkerGroup, worker_group
from tabfm_sql.errors import TabFMError
from tabfm_sql.models.tabfm.backend import MemberInputs
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.runtime.cancellation import POLL_SECONDS, check_cancelled
from tabfm_sql.runtime.progress import log, set_stage

MIN_ROWS = 128  # that make it worth another worker's while to encode the same members
# Before each try. Ray takes a moment to learn of a death, and half a minute for a whole node's.
PAUSES = (0, 0.1, 1, 5, 30)


class _Share(NamedTuple):
    members: slice
    context: EncodeRequest
    sha256: str


class RemoteContext:
    """Keeps the inputs, for a worker that is new or has dropped them from its cache."""

    def __init__(self, checkpoint: Checkpoint, precision: str, inputs: MemberInputs) -> None:
        task = "classification" if checkpoint.config.is_classifier else "regression"
        self._checkpoint = checkpoint
        self._whole = EncodeRequest(weights.name_of(checkpoint), task, precision, inputs)
        self._lock = threading.Lock()
        self._split: _Split | None = None

    @property
    def native_bytes(self) -> int:
        """The copy in Ray's object store, which lives as long as this does."""
        return sum(part.nbytes for part in self._whole.inputs)

    def score(self, x: np.ndarray) -> np.ndarray:
        """A batch counts only once all of it is back, so doing it again doubles nothing."""
        for pause in PAUSES:
            _sleep(pause)
            workers = None
            try:
                workers = worker_group()
                workers.share_weights(self._checkpoint)
                set_stage("predicting on the cluster")
                return self._split_among(workers).score(x)
            except (ray.exceptions.RayError, ConnectionError) as error:
                failure = error
                if workers:
                    workers.is_stale = True
                    workers.cluster.check()
                    workers.cluster.lost |= isinstance(error, ConnectionError)
            if isinstance(cause := getattr(failure, "cause", None), TabFMError):
                raise type(cause)(f"On the cluster: {cause}")
            if cause or getattr(failure, "actor_init_failed", False):  # it would fail again
                break
            log.info("The cluster failed a batch, which is done again: %s", failure)
        raise connection().refusal(
            f"could not do the work: {brief(failure)}",
            "Each of its nodes needs tabfm-sql, and memory for the weights and the context",
        ) from failure

    def _split_among(self, workers: WorkerGroup) -> _Split:
        with self._lock:
            if self._split is None or self._split.group is not workers:
                self._split = _Split(self._whole, workers)
            return self._split


class _Split:
    """Members are shared out. With workers to spare, several hold a share and divide its rows.

    Who holds what follows from the contents alone, so another process finds the same workers warm.
    """

    def __init__(self, whole: EncodeRequest, workers: WorkerGroup) -> None:
        self.group = workers
        count = len(whole.inputs.x)
        self._shares = []
        for members in _parts(count, min(count, len(workers.workers))):
            context = whole._replace(inputs=MemberInputs(*(part[members] for part in whole.inputs)))
            self._shares.append(_Share(members, context, context.sha256()))
        first = int(self._shares[0].sha256, 16) % len(workers.workers)
        self._workers = workers.workers[first:] + workers.workers[:first]
        self._lock = threading.Lock()
        self._sent: dict[str, Any] = {}

    def score(self, x: np.ndarray) -> np.ndarray:
        copies = min(len(self._workers) // len(self._shares), max(x.shape[1] // MIN_ROWS, 1))
        pieces = [(share, rows) for rows in _parts(x.shape[1], copies) for share in self._shares]
        ticket = uuid.uuid4().hex

        def ask(place: int, *context: Any) -> Any:
            share, rows = pieces[place]
            score = self._workers[place].score
            return score.remote(ticket, share.sha256, x[share.members, rows], *context).future()

        asked = {ask(place): place for place in range(len(pieces))}
        found = {}
        try:
            while asked and (ended := self.group.cluster.next_ended(asked)):
                place = asked.pop(ended)
                found[place] = ended.result()
                if found[place] is None:
                    asked[ask(place, self._on_the_cluster(pieces[place][0]))] = place
        finally:
            for place in () if self.group.cluster.lost else asked.values():
                self._workers[place].stop.remote(ticket)
        scores = np.empty((*x.shape[:2], found[0].shape[2]), np.float32)
        for place, (share, rows) in enumerate(pieces):
            scores[share.members, rows] = found[place]
        return scores

    def _on_the_cluster(self, share: _Share) -> Any:
        with self._lock:
            if share.sha256 not in self._sent:
                self._sent[share.sha256] = ray.put(share.context)
            return self._sent[share.sha256]


def _parts(total: int, count: int) -> list[slice]:
    return [slice(total * i // count, total * (i + 1) // count) for i in range(count)]


def _sleep(seconds: float) -> None:
    for _ in range(round(seconds / POLL_SECONDS)):
        check_cancelled()
        time.sleep(POLL_SECONDS)
