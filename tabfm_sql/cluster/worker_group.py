"""The cluster's workers: named actors that outlive their callers, and are started where missing."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

from tabfm_sql import settings
from tabfm_sql.cluster import weights
from tabfm_sql.cluster.connection import RayConnection, connection, ray
from tabfm_sql.cluster.worker import Worker
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.runtime.progress import notify, set_stage
from tabfm_sql.runtime.sizes import Shared
from tabfm_sql.version import __version__

NAMESPACE = "tabfm-sql"
MAX_ON_A_NODE = 8  # of CPU workers, each of which holds the weights
CALLS_AT_ONCE = 64  # they take turns at the network, but `status` and `stop` must get through
# How long workers may take to start: the first, and each one after the one before it.
FIRST_SECONDS, NEXT_SECONDS = 60, 10


class WorkerGroup(Shared):
    def __init__(self, cluster: RayConnection, device: str, most: int | None) -> None:
        self.cluster, self.is_stale = cluster, False
        self._chosen = (cluster, device, most)
        self._have: set[str] = set()  # names of weights
        self._sending = threading.Lock()
        set_stage("starting the cluster's workers")
        cluster.check()
        self.workers = self._running(_find_or_start(cluster, device, most))

    def serves(self, *chosen: object) -> bool:
        return not self.is_stale and chosen == self._chosen

    def results(self, tasks: Sequence[Any]) -> list[Any]:
        """Raises at the first task that fails."""
        futures = [task.future() for task in tasks]
        left = set(futures)
        while left and (ended := self.cluster.next_ended(left)):
            ended.result()
            left.remove(ended)
        return [future.result() for future in futures]

    def statuses(self) -> list[dict[str, Any]]:
        return self.results([worker.status.remote() for worker in self.workers])

    def share_weights(self, checkpoint: Checkpoint) -> None:
        name = weights.name_of(checkpoint)
        with self._sending:
            if name in self._have:
                return
            has = self.results([worker.has_weights.remote(name) for worker in self.workers])
            if lacking := [w for w, kept in zip(self.workers, has, strict=True) if not kept]:
                set_stage("sending the weights to the cluster")
                pieces = []
                for piece in weights.pieces(checkpoint):
                    check_cancelled()
                    pieces.append(ray.put(piece))
                self.results([worker.keep_weights.remote(name, pieces) for worker in lacking])
            self._have.add(name)

    def _running(self, workers: list[Any]) -> list[Any]:
        """Leaves out those that Ray has no room for, since other jobs hold it."""
        asked = {worker.status.remote().future(): worker for worker in workers}
        left = list(asked)
        while left:
            seconds = FIRST_SECONDS if len(left) == len(asked) else NEXT_SECONDS
            if not (ended := self.cluster.next_ended(left, seconds)):
                break
            left.remove(ended)
            if (theirs := ended.result()["version"]) != __version__:
                raise self.cluster.refusal(
                    f"runs tabfm-sql {theirs}, and this is {__version__}",
                    "Install the same version on its nodes, then call tabfm_sql.cluster.release()",
                )
        if len(left) == len(asked):
            raise self.cluster.refusal(
                f"started no worker in {FIRST_SECONDS} seconds",
                "`ray status` shows whether other jobs hold its GPUs or CPUs",
            )
        if left:
            notify(f"the cluster has no room for {len(left)} of {len(asked)} workers.")
        return [worker for task, worker in asked.items() if task not in left]


def _find_or_start(cluster: RayConnection, device: str, most: int | None) -> list[Any]:
    """One worker for each GPU, or else for each share of the CPUs."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus, cpus = ([int(node.get(kind, 0)) for node in nodes] for kind in ("GPU", "CPU"))
    if device == "auto":
        device = "cuda" if any(gpus) else "cpu"
    if device == "cpu":
        threads = math.ceil(max([1, *cpus]) / MAX_ON_A_NODE)
        room, needs = [count // threads for count in cpus], {"num_cpus": threads}
    else:
        device, room, needs = "cuda", gpus, {"num_cpus": 0, "num_gpus": 1}
    if not any(room):
        raise cluster.refusal(
            f"has no {'CPU' if device == 'cpu' else 'GPU'}",
            "Add a node that has one, or set device (TABFM_SQL_DEVICE) to 'auto'",
        )
    # Those that exist come first: after a node is lost, the others still hold all that is left.
    existing = sorted(name for name in _names() if name.startswith(device))
    new = (name for n in itertools.count() if (name := f"{device}-{n:04}") not in existing)
    names = itertools.islice(itertools.chain(existing, new), min(sum(room), most or sum(room)))
    actor: Any = ray.remote(Worker)
    kept = {"namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
    return [
        actor.options(name=name, max_concurrency=CALLS_AT_ONCE, **kept, **needs).remote(
            device, 1 / max(room)
        )
        for name in sorted(names)
    ]


def _names() -> list[str]:
    actors: Any = ray.util.list_named_actors(all_namespaces=True)
    return [actor["name"] for actor in actors if actor["namespace"] == NAMESPACE]


_current: WorkerGroup | None = None
_forming = ProcessLock()


def worker_group() -> WorkerGroup:
    """The one that the settings ask for."""
    global _current
    with _forming:
        chosen = (connection(), settings.device(), settings.workers())
        if _current is None or not _current.serves(*chosen):
            _current = WorkerGroup(*chosen)
        return _current


def stop_workers() -> None:
    global _current
    with _forming:
        connection().check()
        for name in _names():
            ray.kill(ray.get_actor(name, NAMESPACE))
        _current = None
