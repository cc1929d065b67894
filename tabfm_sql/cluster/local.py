"""A throwaway Ray cluster on this machine, which listens on loopback and contacts nothing else."""

from __future__ import annotations

import os
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tabfm_sql.cluster.environment import KEEP_LOOPBACK
from tabfm_sql.runtime.environment import default_variables

_TOKEN = secrets.token_hex(32)  # Ray reads a process's token only once
_OPTIONS = [
    *("--head", "--block", "--node-ip-address=127.0.0.1", "--include-dashboard=false"),
    *("--disable-usage-stats", "--no-monitor", f"--object-store-memory={2**30}"),
    *("--port=0", "--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
    '--resources={"TPU": 0}',  # Ray would ask Google's metadata service about one that it found
]


class Addresses(NamedTuple):
    head: str  # host:port
    client: str  # ray://host:port


@contextmanager
def local_cluster(cpus: int, gpus: int = 0) -> Iterator[Addresses]:
    """Within the block, this process and those that it starts have the cluster's token."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        client_port = free.getsockname()[1]
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
    with (
        tempfile.TemporaryDirectory(prefix="ray") as name,
        default_variables(token | KEEP_LOOPBACK),
    ):
        home = Path(name)
        # Even with usage reports off, Ray asks the clouds' metadata services where it is unless it
        # finds this file, and sends one report to say that they are off unless that is no URL.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": name, "TABFM_SQL_HOME": name, "RAY_USAGE_STATS_REPORT_URL": "off"}
        own["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # with it, the server for ray:// often crashes
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", *_OPTIONS]
        command += [f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--temp-dir={name}"]
        command += [f"--ray-client-server-port={client_port}"]
        with (home / "log").open("w") as log:
            head = psutil.Popen(command, env=os.environ | own, stdout=log, stderr=log)
        try:
            address = home / "ray_current_cluster"
            while not (address.exists() and address.read_text() and _listens(client_port)):
                if head.poll() is not None:
                    raise RuntimeError(f"Ray did not start:\n{(home / 'log').read_text()}")
                time.sleep(0.1)
            yield Addresses(address.read_text(), f"ray://127.0.0.1:{client_port}")
        finally:
            processes = [head, *head.children(recursive=True)] if head.poll() is None else []
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
