"""How long torch's threads stay awake between operations, which its first import fixes."""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module

# Enough to bridge the gap between two operations. With OpenMP's default of 300,000, a thread that
# shares its core with another program holds the rest up for milliseconds at each operation.
SPINS = "3000"


@cache
def limit_spinning() -> None:
    """Leaves the environment as it was, and any choice that the user made there."""
    if {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
        return
    os.environ["GOMP_SPINCOUNT"] = SPINS
    try:
        import_module("torch")
    finally:
        os.environ.pop("GOMP_SPINCOUNT", None)
