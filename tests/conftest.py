import signal

import huggingface_hub.constants
import pytest
from helpers import SMALL, random_checkpoint

import tabfm_sql
from benchmarks.harness import empty_caches
from tabfm_sql import settings

# A shell starts a background job with Ctrl-C ignored, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the settings, or the licences and downloads, of the user or of another test."""
    monkeypatch.setattr(settings, "_given", {})
    for name in ("ACCEPT_LICENSE", "CACHE_SIZE", "CLUSTER", "WORKERS"):
        monkeypatch.delenv(f"TABFM_SQL_{name}", raising=False)
    monkeypatch.setenv("TABFM_SQL_DEVICE", "cpu")  # test_gpu.py has the tests for a GPU
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setenv("TABFM_SQL_HOME", str(tmp_path / "tabfm-sql-home"))


@pytest.fixture
def con():
    with tabfm_sql.connect() as con:
        yield con


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A folder of random weights, with several blocks in every stage."""
    return str(random_checkpoint(tmp_path_factory.mktemp("random"), SMALL))


@pytest.fixture
def empty_cache():
    """Empties the process's caches now, and again whenever it is called."""
    empty_caches()
    return empty_caches
