import pytest
from helpers import SMALL, random_checkpoint

import tabfm_sql
from tabfm_sql import settings


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the settings, or the accepted licences, of the user or of another test."""
    monkeypatch.setattr(settings, "_given", {})
    for name in ("ACCEPT_LICENSE", "CACHE_SIZE", "DEVICE"):
        monkeypatch.delenv(f"TABFM_SQL_{name}", raising=False)
    monkeypatch.setenv("TABFM_SQL_HOME", str(tmp_path / "tabfm-sql-home"))


@pytest.fixture
def con():
    with tabfm_sql.connect() as con:
        yield con


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A folder of random weights, with several blocks in every stage."""
    return str(random_checkpoint(tmp_path_factory.mktemp("random"), SMALL))
