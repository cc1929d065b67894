"""Ray takes much of its configuration only from variables, some of them as it is imported."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Without this, Ray turns a loopback address into the machine's own, which it finds by opening a
# socket to a public DNS server.
KEEP_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def defaults(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets, for the block only, those of the variables that the user has not set."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
