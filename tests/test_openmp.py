"""macOS's rule for OpenMP, tried on Linux with a mock of macOS's list of loaded libraries."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads what libgomp prints")

PROGRAM = """
import ctypes, sys
from types import SimpleNamespace as Mock
{first}
import tabfm_sql
from tabfm_sql.models import openmp
from tabfm_sql.models.auto import boosting

def runtime(path, **symbols):
    # Here torch and the trees all use this one, so a limit on any of them shows.
    limit = lambda threads: ctypes.CDLL("libgomp.so.1").omp_set_num_threads(threads)
    return Mock(filepath=path, dynlib=Mock(**symbols), set_num_threads=limit)

def loaded(user_api):
    found = [runtime("/sklearn/.dylibs/libomp.dylib", __kmp_suspend_64=True)]
    for name, module in list(sys.modules.items()):
        if name == "torch":
            found.append(runtime(module.__path__[0] + "/lib/libomp.dylib"))
        elif name == "lightgbm":
            found.append(runtime("/opt/homebrew/opt/libomp/lib/libomp.dylib"))
    return Mock(lib_controllers=found)

openmp.IS_MACOS, openmp.ThreadpoolController = {is_macos}, lambda: Mock(select=loaded)
boosting.THREADED_CELLS = 0
table = "SELECT range % 11 AS x, range % 7 AS z, range % 11 + range % 7 > 8 AS label FROM range(60)"
for model in {models}:
    print("model", model, file=sys.stderr, flush=True)
    tabfm_sql.connect().execute("FROM AI_PREDICT(?, ?, ?)", [model, table, table]).fetchall()
"""
ENVIRONMENT = {
    "OMP_NUM_THREADS": "2",
    "OMP_WAIT_POLICY": "passive",
    "OMP_DISPLAY_AFFINITY": "true",  # each thread of a new team prints the format below
    "OMP_AFFINITY_FORMAT": "team of %N",
}


def run(models, is_macos=True, first=""):
    """The models that started OpenMP threads in a new process, and all that it printed."""
    command = [sys.executable, "-c", PROGRAM.format(first=first, is_macos=is_macos, models=models)]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    parts = ("\n" + done.stderr).split("\nmodel ")[1:]
    return [part.split()[0] for part in parts if "team of 2" in part], done.stderr


def test_on_macos_torch_is_loaded_first_and_the_trees_start_no_threads():
    threaded, printed = run(["lightgbm", "xgboost", "tabfm-mini"])
    assert not {"lightgbm", "xgboost"} & {*threaded} and "one CPU thread" not in printed


def test_on_macos_nothing_starts_threads_if_another_runtime_came_before_torch():
    threaded, printed = run(["auto"], first="import lightgbm")
    assert threaded == [] and printed.count("import torch before lightgbm") == 1


def test_elsewhere_the_trees_start_threads():
    assert run(["lightgbm"], is_macos=False)[0] == ["lightgbm"]
