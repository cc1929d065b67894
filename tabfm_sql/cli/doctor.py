"""`tabfm-sql doctor`: reports the set-up, and checks that predictions come out as they should."""

from __future__ import annotations

import platform
from importlib.metadata import version

import duckdb

import tabfm_sql
from tabfm_sql import settings
from tabfm_sql.demo import PENGUINS
from tabfm_sql.errors import CheckpointError
from tabfm_sql.models.registry import TABFM_1_0
from tabfm_sql.models.tabfm.loading import choose_device, free_bytes
from tabfm_sql.models.tabfm.precision import NARROW_AUTO_FROM_ROW_DIM, operand_dtype
from tabfm_sql.names import quote_text
from tabfm_sql.runtime import memory
from tabfm_sql.runtime.cache import cache_size

# The two examples in Google's README, and what a third party recorded for them with TabFM 1.0:
# context, query, output, values, and the tolerance as an absolute and a relative part.
RECORDED = {
    "classification": (
        "FROM (VALUES (25, 'engineer', 80000, 'low_risk'), (45, 'manager', 120000, 'high_risk'), "
        "(35, 'engineer', 90000, 'low_risk'), (50, 'manager', 130000, 'high_risk')) "
        "t(age, job, income, label)",
        "FROM (VALUES (30, 'engineer', 85000), (48, 'manager', 125000)) t(age, job, income)",
        "predicted_label_probs['high_risk']",
        (0.1402, 0.8500),
        (0.03, 0.0),
    ),
    "regression": (
        "FROM (VALUES (1200, 'A', 250000), (2500, 'B', 550000), (1500, 'A', 310000), "
        "(3000, 'C', 620000)) t(sqft, neighborhood, label)",
        "FROM (VALUES (1800, 'A'), (2800, 'B')) t(sqft, neighborhood)",
        "predicted_label",
        (349_940, 581_668),
        (0.0, 0.02),
    ),
}


def run_doctor() -> bool:
    """Whether every check passed."""
    print(f"tabfm-sql {tabfm_sql.__version__}, Python {platform.python_version()}", end=", ")
    print(", ".join(f"{name} {version(name)}" for name in ("duckdb", "torch", "pyarrow")))
    device = choose_device()
    print(f"Device: {device}, {memory.show_bytes(free_bytes(device))} free", end="; ")
    products = operand_dtype("auto", device, NARROW_AUTO_FROM_ROW_DIM)
    print(f"large models use {str(products).removeprefix('torch.')} products by default")
    print(f"Cache for fitted models: {memory.show_bytes(cache_size())}")
    if settings.cluster() and not _check_cluster():
        return False
    with tabfm_sql.connect() as con:
        print(con.sql("SELECT name, commercial_use, size_bytes, downloaded FROM AI_MODELS()"))
        return all([_check_mini(con), *(_check_recorded(con, task) for task in RECORDED)])


def _check_cluster() -> bool:
    try:
        from tabfm_sql.cluster.worker_group import worker_group  # needs Ray

        workers = worker_group().statuses()
    except Exception as error:  # ours, or Ray's for a worker that cannot start
        return _report(False, str(error))
    where = f"{len(workers)} {workers[0]['device']} worker(s) at {settings.cluster()}"
    return _report(True, f"The network runs on {where}")


def _check_mini(con: duckdb.DuckDBPyConnection) -> bool:
    sides = [f"FROM {quote_text(str(PENGUINS))} WHERE id % 2 = {side}" for side in (0, 1)]
    [(share,)] = con.execute(
        "SELECT avg((predicted_species = species)::INT) "
        "FROM AI_PREDICT('tabfm-mini', ?, ?, label_col := 'species')",
        sides,
    ).fetchall()
    return _report(share > 0.95, f"tabfm-mini names the species of {share:.0%} of the penguins")


def _check_recorded(con: duckdb.DuckDBPyConnection, task: str) -> bool:
    name = f"{TABFM_1_0.name} {task}"
    if TABFM_1_0.source.local(task) is None:
        print(f"skipped  {name}: not downloaded")
        return True
    try:
        TABFM_1_0.version(task)
    except CheckpointError:
        print(f"skipped  {name}: licence not accepted")
        return True
    context, query, output, recorded, (absolute, relative) = RECORDED[task]
    sql = f"SELECT {output} FROM AI_PREDICT(?, ?, ?, task := ?, n_ensembles := 32)"
    found = [row[0] for row in con.execute(sql, [TABFM_1_0.name, context, query, task]).fetchall()]
    agrees = all(
        abs(f - r) <= absolute + relative * r for f, r in zip(found, recorded, strict=True)
    )
    shown = [", ".join(f"{value:.6g}" for value in values) for values in (found, recorded)]
    return _report(agrees, f"{name} gives {shown[0]}; recorded: {shown[1]}")


def _report(passed: bool, what: str) -> bool:
    print(f"{'ok' if passed else 'FAILED':8} {what}")
    return passed
