"""What is decided about a GPU before any kernel runs, with mocks in place of torch.cuda."""

from types import SimpleNamespace

import pytest
import torch
from helpers import call, make_tables, predict, refused

from tabfm_sql.models.tabfm import loading
from tabfm_sql.models.tabfm.blocks import KeysValues
from tabfm_sql.models.tabfm.cuda_graph import CudaGraph
from tabfm_sql.models.tabfm.network import Memory

pytestmark = pytest.mark.usefixtures("empty_cache")
PYPI = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def gpu(monkeypatch):
    def install(capability, built=PYPI, name="GPU"):
        monkeypatch.setenv("TABFM_SQL_DEVICE", "auto")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)

    return install


@pytest.mark.parametrize(
    ("capability", "built", "device"),
    [
        ((7, 0), PYPI, "cpu"),
        ((6, 1), PYPI, "cpu"),
        ((7, 5), PYPI, "cuda"),
        ((8, 9), PYPI, "cuda"),
        ((13, 0), PYPI, "cuda"),
        ((12, 0), ["sm_70", "sm_90a"], "cpu"),
        ((9, 0), ["sm_70", "sm_90a"], "cuda"),
        ((9, 4), ["gfx90a", "gfx942"], "cuda"),
    ],
)
def test_a_gpu_is_chosen_only_if_torch_has_kernels_for_it(gpu, capability, built, device):
    gpu(capability, built)
    assert loading.choose_device().type == device


def test_an_old_gpu_is_passed_over_with_one_notice_unless_it_is_named(
    con, gpu, caplog, monkeypatch
):
    gpu((7, 0), name="Tesla V100")
    make_tables(con)
    assert len(predict(con)) == len(predict(con, seed=1)) == 20
    assert caplog.text.count("has no kernels for the Tesla V100") == 1
    monkeypatch.setenv("TABFM_SQL_DEVICE", "cuda")
    refused(
        con, call("AI_PREDICT", "tabfm-mini", "context", "query", seed=2), "no kernels", "'cpu'"
    )


def test_room_is_sought_on_a_gpu_even_for_a_small_context(con, gpu, random_model, monkeypatch):
    gpu((9, 0))
    monkeypatch.setattr(loading, "free_bytes", lambda device: 10**6)  # enough for the weights
    make_tables(con, 300)
    refused(con, call("AI_PREDICT", random_model, "context", "query"), "300 rows", "CUDA memory")


@pytest.mark.parametrize(("device", "is_non_blocking"), [("cpu", False), ("cuda", True)])
def test_a_spilled_context_is_copied_in_the_way_that_pins_no_memory(device, is_non_blocking):
    tensor = SimpleNamespace(to=lambda device, non_blocking=False: non_blocking)
    moved = Memory(tensor, {"block": KeysValues(tensor, tensor)}).to(torch.device(device))
    assert list(moved.seen["block"]) == [is_non_blocking] * 2


def test_each_gpu_records_on_a_stream_of_its_own(monkeypatch):
    streams = []

    def graph(graph, pool, stream, **_):
        streams.append(stream)
        return torch.no_grad()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", object)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda gpu: SimpleNamespace(gpu=gpu))
    for index in (100, 101, 100):  # no real GPU has these numbers, so none inherits a mock
        current = SimpleNamespace(device=torch.device("cuda", index))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda current=current: current)
        CudaGraph(lambda: None, current.device)()
    assert [stream.gpu for stream in streams] == [100, 101, 100] and streams[0] is streams[2]
