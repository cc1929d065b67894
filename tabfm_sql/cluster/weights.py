"""A checkpoint's way to the nodes, which keep it on disk under the hash of its contents."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from filelock import FileLock

from tabfm_sql import settings
from tabfm_sql.errors import CheckpointError
from tabfm_sql.models.tabfm.checkpoint import Checkpoint
from tabfm_sql.models.tabfm.sources import CONFIG, WEIGHTS
from tabfm_sql.runtime.files import atomic_write

PIECE_BYTES = 1 << 26


def pieces(checkpoint: Checkpoint) -> Iterator[bytes]:
    """The config, then the weights bit by bit."""
    yield checkpoint.weights.with_name(CONFIG).read_bytes()
    with checkpoint.weights.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield piece


@cache
def name_of(checkpoint: Checkpoint) -> str:
    digest = hashlib.sha256()
    for piece in pieces(checkpoint):
        digest.update(piece)
    return digest.hexdigest()


def folder_of(name: str) -> Path:
    return settings.home() / "cluster" / name


def is_kept(name: str) -> bool:
    return (folder_of(name) / WEIGHTS).exists()


def keep(name: str, received: Iterable[bytes]) -> None:
    """Writes what `pieces` gave, unless another worker of this node has."""
    folder, rest = folder_of(name), iter(received)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if is_kept(name):
            return
        (folder / CONFIG).write_bytes(config := next(rest))
        digest = hashlib.sha256(config)
        with atomic_write(folder / WEIGHTS) as partial, partial.open("wb") as file:
            for piece in rest:
                digest.update(piece)
                file.write(piece)
            if digest.hexdigest() != name:
                raise CheckpointError(
                    "The checkpoint changed on its way to the cluster. Try again."
                )
