"""Settings of the whole process, from keyword arguments or TABFM_SQL_* variables."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tabfm_sql.errors import ArgumentError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_given: dict[str, str] = {}


def configure(
    device: str | None = None, cache_size: str | int | None = None, cluster: str | None = None
) -> None:
    """Override the variables of the same names. None leaves a setting as it is."""
    if device is not None:
        _given["device"] = _parse_device(device)
    if cache_size is not None:
        _given["cache_size"] = str(_parse_size(str(cache_size)))
    if cluster is not None:
        _given["cluster"] = _parse_cluster(cluster.strip())


def reset() -> None:
    """Forgets what `configure` was given."""
    _given.clear()


def device() -> str:
    """'auto', 'cpu', 'cuda' or 'cuda:N'."""
    return _parse_device(_read("device") or "auto")


def cache_size() -> int | None:
    """The bytes that the caches may take, or None to size the cache from the machine."""
    text = _read("cache_size")
    return _parse_size(text) if text else None


def cluster() -> str | None:
    """The address of the Ray cluster that runs the network, or None for this machine."""
    return _parse_cluster(_read("cluster")) or None


def workers() -> int | None:
    """The most workers of the cluster to use."""
    text = _read("workers")
    if text and not re.fullmatch("[1-9][0-9]*", text):
        raise ArgumentError(f"TABFM_SQL_WORKERS must be a positive whole number, not {text!r}.")
    return int(text) if text else None


def accepted_licenses() -> set[str]:
    """From a list such as 'tabfm,tabpfn'. A plain yes is about TabFM's alone."""
    names = re.split(r"[,\s]+", _read("accept_license").lower())
    return {"tabfm" if name in ("1", "true", "yes") else name for name in names}


def home() -> Path:
    """Where licence acceptances are kept, and a cluster's nodes keep the weights that they get."""
    return Path(_read("home") or "~/.cache/tabfm-sql").expanduser()


def _read(name: str) -> str:
    return _given.get(name, os.environ.get(f"TABFM_SQL_{name.upper()}", "").strip())


def _parse_device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text.lower()):
        raise ArgumentError(
            f"device (TABFM_SQL_DEVICE) must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {text!r}."
        )
    return text.lower()


def _parse_cluster(text: str) -> str:
    match = re.fullmatch(r"|auto|(?:ray://)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", text)
    if not match or not 0 < int(match[1] or 1) < 2**16:
        raise ArgumentError(
            "cluster (TABFM_SQL_CLUSTER) must be a Ray address, such as 'ray://head:10001', "
            f"'head:6379' or 'auto', not {text!r}."
        )
    return text


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmg]i?)?b?", text.lower())
    if not match:
        raise ArgumentError(
            f"cache_size (TABFM_SQL_CACHE_SIZE) must be a size such as '4GB', not {text!r}."
        )
    return int(float(match[1]) * _UNITS[match[2] or ""])
