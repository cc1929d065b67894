"""The hash of a file of weights, which provenance records."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from functools import cache
from pathlib import Path


@cache
def file_sha256(path: Path, stamp: Hashable) -> str:
    """The file is read again only for another ``stamp``."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
