"""This process's one connection to Ray. No wait here outlasts an interrupt, or a lost cluster."""

from __future__ import annotations

import logging
import math
import os
import socket
import sys
import time
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from tabfm_sql import settings
from tabfm_sql.cluster.environment import KEEP_LOOPBACK
from tabfm_sql.errors import TabFMError
from tabfm_sql.runtime.cancellation import POLL_SECONDS, check_cancelled
from tabfm_sql.runtime.environment import default_variables
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.runtime.progress import set_stage

ANSWER_SECONDS = 4  # that a live cluster may take to answer
CHECK_SECONDS = 2  # between checks that it is still there, while we wait for it
# How every gRPC connection starts, and the fourth byte of the server's answer.
_GREETING, _SETTINGS_FRAME = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"

_VARIABLES = KEEP_LOOPBACK | {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call without a connection starts a cluster right here
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # the signals are the host program's
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the current folder
    # Ray would try to connect for minutes.
    "RAY_gcs_server_port_wait_time_s": "1",
    "RAY_py_gcs_connect_timeout_s": str(ANSWER_SECONDS),
    "RAY_gcs_server_request_timeout_seconds": str(ANSWER_SECONDS),
    "RAY_CLIENT_RECONNECT_GRACE_PERIOD": str(ANSWER_SECONDS),
    # Ray would end this process a minute after the cluster has stopped.
    "RAY_gcs_rpc_server_reconnect_timeout_s": str(10**6),
}


class ClusterError(TabFMError):
    """The cluster cannot be reached, or cannot do the work."""


try:
    with default_variables(_VARIABLES):
        import ray
except ModuleNotFoundError as error:
    raise ClusterError(
        'A cluster is set (TABFM_SQL_CLUSTER), which needs Ray: pip install "tabfm-sql[ray]".'
    ) from error


class RayConnection:
    def __init__(self, address: str, before: RayConnection | None) -> None:
        self.address, self.lost = address, False
        self._head = None if address == "auto" else address
        self.check()
        if before and before._is_ours:
            before.lost, before._is_ours = True, False
            ray.shutdown()
        self._is_ours: bool = not ray.is_initialized()
        if self._is_ours:
            self._join()
        elif address != "auto" and not _is_joined_at(address):
            raise self.refusal(
                "is not the one that this process has joined with ray.init",
                "Call ray.shutdown() first, or set cluster to 'auto'",
            )
        if self._head is None and not ray.util.client.ray.is_connected():
            self._head = ray.get_runtime_context().gcs_address

    def serves(self, address: str) -> bool:
        return address == self.address and not self.lost and ray.is_initialized()

    def check(self) -> None:
        """Refuses unless the head answers. Ray's own calls would wait for it without end."""
        if self._head and (silence := _why_unreachable(self._head)):
            self.lost = True
            raise self.refusal(
                f"cannot be reached ({silence})",
                "Start it, or unset cluster (TABFM_SQL_CLUSTER) to predict on this machine",
            )

    def next_ended(self, tasks: Collection[Future], seconds: float = math.inf) -> Future | None:
        """None once the time is up."""
        started = checked = time.monotonic()
        while time.monotonic() - started < seconds:
            ended = wait(tasks, POLL_SECONDS, FIRST_COMPLETED).done
            check_cancelled()
            if ended:
                return ended.pop()
            if time.monotonic() - checked > CHECK_SECONDS:
                self.check()
                checked = time.monotonic()
        return None

    def refusal(self, cause: str, fix: str) -> ClusterError:
        return ClusterError(f"The Ray cluster at '{self.address}' {cause}. {fix}.")

    def _join(self) -> None:
        set_stage("joining the cluster")
        try:
            with default_variables(_VARIABLES):
                ray.init(self.address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:  # Ray's, gRPC's and the socket's share no base
            ray.shutdown()
            raise self.refusal(
                f"could not be joined: {brief(error)}",
                "Write host:6379 on one of its nodes and ray://host:10001 elsewhere, and use its "
                "token and its versions of Ray and Python",
            ) from error
        if not ray.util.client.ray.is_connected():
            _silence_ray()


def brief(error: BaseException) -> str:
    """The gist of one of Ray's messages, which may hold a whole traceback."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    is_traceback = any(line.lstrip().startswith("File ") for line in lines)
    return (lines[-1] if is_traceback else " ".join(lines))[:600].rstrip(".")


def _why_unreachable(address: str) -> str | None:
    head = urlsplit(f"//{address.removeprefix('ray://')}")
    try:
        with socket.create_connection((head.hostname, head.port or 0), ANSWER_SECONDS) as probe:
            probe.sendall(_GREETING)
            answer = probe.recv(4)
    except OSError as error:
        return error.strerror or str(error)
    is_encrypted = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
    return None if is_encrypted or answer[3:] == _SETTINGS_FRAME else "another program has its port"


def _silence_ray() -> None:
    """Ends two habits of Ray's, for which it has no setting.

    One thread prints its notices amid a query's output, and spins once the cluster has stopped.
    And an uncaught exception is sent to the cluster first, however long that takes.
    """
    internals: Any = ray._private.worker
    with suppress(AttributeError):  # these names are private, and another Ray may lack them
        internals.global_worker.threads_stopped.set()
        internals.global_worker.gcs_error_subscriber.close()
        if sys.excepthook is internals.custom_excepthook:
            sys.excepthook = internals.normal_excepthook


def _is_joined_at(address: str) -> bool:
    if address.startswith("ray://") or ray.util.client.ray.is_connected():
        return False
    joined, wanted = (urlsplit(f"//{a}") for a in (ray.get_runtime_context().gcs_address, address))
    hosts = ("127.0.0.1", socket.gethostbyname(joined.hostname or ""))
    return joined.port == wanted.port and socket.gethostbyname(wanted.hostname or "") in hosts


_current: RayConnection | None = None
_joining = ProcessLock()


def connection() -> RayConnection:
    """To the cluster of the settings. One that was lost, or is no longer set, is left first."""
    global _current
    address = settings.cluster()
    if address is None:
        raise ClusterError("No cluster is set. Pass cluster=, or set TABFM_SQL_CLUSTER.")
    with _joining:
        if _current is None or not _current.serves(address):
            _current = RayConnection(address, _current)
        return _current
