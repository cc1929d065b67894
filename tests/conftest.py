import logging
import signal

import huggingface_hub.constants
import pytest
from helpers import SMALL, random_checkpoint

import tabfm_sql
from tabfm_sql import settings
from tabfm_sql.models.registry import NAMED
from tabfm_sql.runtime.cache import clear_caches

# A shell starts a background job with Ctrl-C ignored, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the settings, or the licences and downloads, of the user or of another test."""
    settings.reset()
    for name in ("ACCEPT_LICENSE", "CACHE_SIZE", "CLUSTER", "WORKERS"):
        monkeypatch.delenv(f"TABFM_SQL_{name}", raising=False)
    monkeypatch.setenv("TABFM_SQL_DEVICE", "cpu")  # test_gpu.py has the tests for a GPU
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setenv("TABFM_SQL_HOME", str(tmp_path / "tabfm-sql-home"))


@pytest.fixture(autouse=True)
def _forget_registered_models():
    before = set(NAMED)
    yield
    for name in set(NAMED) - before:
        del NAMED[name]


@pytest.fixture
def con():
    with tabfm_sql.connect() as con:
        yield con


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A folder of random weights, with several blocks in every stage."""
    return str(random_checkpoint(tmp_path_factory.mktemp("random"), SMALL))


@pytest.fixture
def quick_models():
    """'ridge' and 'tree', for tests that need some model of numbers and fit it many times."""
    from sklearn.linear_model import Ridge
    from sklearn.tree import DecisionTreeRegressor

    tabfm_sql.register_model("ridge", regressor=Ridge(30))
    tabfm_sql.register_model("tree", regressor=DecisionTreeRegressor(max_depth=2))


@pytest.fixture
def empty_cache():
    """Empties the process's caches now, and again whenever it is called."""
    clear_caches()
    return clear_caches


@pytest.fixture
def at_stage(caplog):
    """`at_stage(name, action)` has the action done, on the working thread, at that stage."""
    actions, log = {}, logging.getLogger("tabfm_sql")

    def act(record):
        actions.get(record.getMessage(), bool)()
        return True

    caplog.set_level(logging.DEBUG, "tabfm_sql")
    log.addFilter(act)
    yield actions.__setitem__
    log.removeFilter(act)
